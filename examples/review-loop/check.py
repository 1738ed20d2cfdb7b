"""The gate: work that fails here goes back to the builder without a review."""

import sys

from slug import slug

for title, expected in {"Hello World": "hello-world", "What, again?": "what-again"}.items():
    if (found := slug(title)) != expected:
        sys.exit(f"slug({title!r}) gave {found!r}, not {expected!r}")
print("2 titles pass")
