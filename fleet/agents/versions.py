"""Which release of an agent CLI is installed, found without starting it, and what fleet needs of a release."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from fleet.agents.data import Data
from fleet.base.files import read_text

Version = tuple[int, ...]

_OLDEST = {  # the first release that has all that fleet uses, and what goes wrong before it
    "claude": ((2, 1, 284), "older ones fail with some of its flags and settings"),
    "codex": ((0, 153, 0), "older ones do not record each request's usage, by which it counts cost and turns"),
}
_PACKAGES = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex"}
# Where their own installers and Homebrew put a release. A version manager's folders name Node's version instead.
_RELEASE_FOLDER = re.compile(r"/(?:claude/versions|standalone/releases|Caskroom/(?:claude-code|codex)[^/]*)/([^/]+)")


def parse(text: str) -> Version | None:
    """Return the first version in a text, such as `codex-cli 0.177.3`."""
    found = re.search(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", text)
    return tuple(map(int, found.groups())) if found else None


def installed_version(program: str, environ: Mapping[str, str]) -> Version | None:
    """Return the version that a CLI's npm package or its folder names. A shim or a lone binary names none."""
    if program not in _PACKAGES or not (found := shutil.which(program, path=environ.get("PATH"))):
        return None
    path = Path(os.path.realpath(found))
    for folder in path.parents[:2]:
        package = Data.parse(read_text(folder / "package.json", 100_000) or "")
        if package["name"].text.startswith(_PACKAGES[program]):
            return parse(package["version"].text)
    return parse(release[1]) if (release := _RELEASE_FOLDER.search(str(path))) else None


def too_old(program: str, version: Version | None) -> str | None:
    """Return what is wrong with a release that is older than fleet needs."""
    oldest, why = _OLDEST.get(program, ((), ""))
    if version and version < oldest:
        return f"{program} {_dotted(version)} is too old: fleet needs {_dotted(oldest)} or later, since {why}"
    return None


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
