import sys
from pathlib import Path

from fleet.runner.main import main

main(Path(sys.argv[1]))
