"""Install the skills that teach an agent to use fleet. A skill is one file, SKILL.md, in a folder of its name."""

import itertools
import os
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import read_text, write_atomic

_FOLDERS = {"claude": ".claude", **dict.fromkeys(("codex", "pi", "gemini", "opencode"), ".agents")}
_RECEIPT = ".installed-by-fleet"  # the hash of what fleet last wrote: a file that still has it was not edited
_LIMIT = 2**20


class InstallResult(NamedTuple):
    """What installing one skill did, and where the user's own version went if it was replaced."""

    action: Literal["installed", "updated", "up to date", "kept", "replaced"]
    backup: Path | None = None


def bundled() -> list[Path]:
    """Return the skills that come with fleet. The wheel has them beside this file; a checkout has them at its top."""
    here = Path(__file__).parent
    folder = here / "bundled" if (here / "bundled").is_dir() else here.parents[1] / "skills"
    return sorted(folder.glob("*/SKILL.md"))


def destinations(agents: Iterable[str], project: Path | None, env: Mapping[str, str]) -> dict[Path, list[str]]:
    """Map each folder in which these agents (by default, all) look for skills to the agents that look there."""
    found: dict[Path, list[str]] = {}
    for agent in dict.fromkeys(name.strip().lower() for name in agents) or _FOLDERS:
        if agent not in _FOLDERS:
            raise FleetError(f"Fleet installs skills for {', '.join(_FOLDERS)}, and not for {agent!r}.")
        folder = (project or Path.home()) / _FOLDERS[agent]
        if agent == "claude" and not project and env.get("CLAUDE_CONFIG_DIR"):
            folder = Path(env["CLAUDE_CONFIG_DIR"])
        found.setdefault(folder / "skills", []).append(agent)
    return found


def install(source: Path, destination: Path, *, replace: bool) -> InstallResult:
    """Install or update one skill.

    A file that fleet did not write, or that was edited since, is left alone; with `replace`, it is renamed.
    """
    folder = destination / source.parent.name
    target, text = folder / source.name, source.read_text(encoding="utf-8")
    present = read_text(target, _LIMIT)
    if not os.path.lexists(target):
        result = InstallResult("installed")
    elif present == text:
        result = InstallResult("up to date")
    elif present is not None and _hash(present) == read_text(folder / _RECEIPT, _LIMIT):
        result = InstallResult("updated")
    elif replace:
        names = (folder / f"{source.name}.yours-{n}" for n in itertools.count(1))
        result = InstallResult("replaced", target.rename(next(name for name in names if not os.path.lexists(name))))
    else:
        return InstallResult("kept")
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(target, text)
    write_atomic(folder / _RECEIPT, _hash(text))
    return result


def _hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()
