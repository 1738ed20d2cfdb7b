import gc
import os
import sys
from pathlib import Path

gc.disable()  # imports make no garbage, and a dependent job waits for them

from fleet.runner.main import main  # noqa: E402

gc.freeze()
gc.enable()
main(Path(sys.argv[1]))
os._exit(0)  # all is written; taking Python apart would only take time from the next job
