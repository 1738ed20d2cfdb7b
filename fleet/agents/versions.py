"""Which release of an agent CLI is installed, found without starting it, and what fleet needs of a release."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from fleet.agents.stream import Data
from fleet.base.files import read_text

Version = tuple[int, ...]

_OLDEST = {  # the first release that has all that fleet uses, and what goes wrong before it
    "claude": ((2, 1, 284), "older ones fail with some of its flags and settings"),
    "codex": ((0, 153, 0), "older ones do not record each request's usage, by which it counts cost and turns"),
}
_PACKAGES = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex"}
# Where their own installers and Homebrew put a release. A version manager's folders name Node's version instead.
_RELEASE_FOLDER = re.compile(r"/(?:claude/versions|standalone/releases|Caskroom/(?:claude-code|codex)[^/]*)/([^/]+)")
_ASK = """
since=$1 flag=$2 && shift 2
version=$("$1" --version </dev/null 2>/dev/null | grep -Eo '[0-9]+[.][0-9]+[.][0-9]+' | head -n 1)
first=$(printf '%s\\n' "$since" "${version:-$since}" | sort -t . -k 1,1n -k 2,2n -k 3,3n | head -n 1)
[ "$first" != "$since" ] || set -- "$@" "$flag"
exec "$@"
"""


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


def with_flag(argv: Sequence[str], flag: str, since: Version, environ: Mapping[str, str]) -> list[str]:
    """Return a CLI's command with a flag at its end, unless the release is from before that flag.

    If the files name no version, the command itself first asks for it: inside the job's sandbox, like all else of it.
    """
    version, found = installed_version(argv[0], environ), shutil.which(argv[0], path=environ.get("PATH")) or ""
    # A sandbox follows a link in /usr/bin only for the job's own program. A system's package is taken to be recent.
    if version or (os.path.islink(found) and os.path.dirname(found) in ("/usr/bin", "/bin")):
        return [*argv, flag] if (version or since) >= since else list(argv)
    return ["/bin/sh", "-c", _ASK, "sh", _dotted(since), flag, *argv]


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
