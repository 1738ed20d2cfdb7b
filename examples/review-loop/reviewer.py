"""A scripted stand-in for a reviewer: it tries one title that the gate does not."""

import sys

from slug import slug

sys.stdin.read()  # the prompt, which this script has no use for
if (found := slug("Crème brûlée")) == "creme-brulee":
    print("It handles the titles that I tried.\n\nverdict: lgtm")
else:
    print(f"Letters with accents are lost: 'Crème brûlée' gave {found!r}.\n\nverdict: iterate")
