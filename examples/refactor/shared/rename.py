"""A scripted worker: it renames `fmt` in one file."""

import os
import re
from pathlib import Path

file = Path("shop", os.environ.get("FLEET_ITEM", "money") + ".py")
text, count = re.subn(r"\bfmt\b", "format_cents", file.read_text())
file.write_text(text)
print(f"Replaced {count} in {file}.")
