"""The git hooks that set-up installs in its private git folder. Each job gets them in its own, and nowhere else."""

import re
from pathlib import Path

from fleet.base.files import read_text
from fleet.repo.copies import Copier

_HOOKS, _SETTING = "hooks", "hooks-path"
_HOOKS_PATH = re.compile(r"^\thooksPath = .*[^\\\n]$", re.MULTILINE | re.IGNORECASE)  # as `git config` writes it
_CONFIG_LIMIT = 1 << 20


def save(git_dir: Path, cache: Path) -> None:
    """Save the hooks, and core.hooksPath. They are read as plain files, since no git may run on that folder."""
    Copier().copy(git_dir / _HOOKS, cache, _HOOKS)
    if lines := _HOOKS_PATH.findall(read_text(git_dir / "config", _CONFIG_LIMIT) or ""):
        (cache / _SETTING).write_text(f"[core]\n{lines[-1]}\n", encoding="utf-8")


def restore(cache: Path, git_dir: Path) -> None:
    Copier().copy(cache / _HOOKS, git_dir, _HOOKS)
    if setting := read_text(cache / _SETTING, _CONFIG_LIMIT):
        with open(git_dir / "config", "a", encoding="utf-8") as config:
            config.write(setting)
