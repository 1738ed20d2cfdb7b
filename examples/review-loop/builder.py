"""A scripted stand-in for an agent: it picks a version of slug.py by the feedback in its prompt."""

import sys
from pathlib import Path

SPACES = """\
def slug(title):
    return "-".join(title.lower().split())
"""

PUNCTUATION = """\
import re


def slug(title):
    return "-".join(re.findall("[a-z0-9]+", title.lower()))
"""

ACCENTS = """\
import re
import unicodedata


def slug(title):
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain.lower()))
"""

prompt = sys.stdin.read()
if "accents" in prompt:
    source, report = ACCENTS, "Accented letters now keep their base letter."
elif "failed the gate" in prompt:
    source, report = PUNCTUATION, "Punctuation is now dropped."
else:
    source, report = SPACES, "Words are joined by hyphens."
Path("slug.py").write_text(source)
print(report)
