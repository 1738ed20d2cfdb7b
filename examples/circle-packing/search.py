"""A scripted stand-in for an agent: each attempt changes one setting in pack.py."""

import os
import re
import sys
from pathlib import Path

EXPERIMENTS = [
    ("STEPS", 500),
    ("PRESSURE", 0.02),
    ("SEED", 1),
    ("STEPS", 2500),
    ("PRESSURE", 0.08),
]

sys.stdin.read()  # the prompt, which a script has no use for
attempt = int(os.environ["FLEET_ITERATION"])
name, value = EXPERIMENTS[attempt - 1] if attempt <= len(EXPERIMENTS) else ("SEED", attempt)
source = Path("pack.py")
source.write_text(re.sub(rf"(?m)^{name} = .*$", f"{name} = {value}", source.read_text()))
print(f"Set {name} to {value}")
