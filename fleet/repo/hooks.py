"""The git hooks that set-up installs in its private git folder. Each job gets them in its own, and nowhere else."""

import json
import os
import re
from pathlib import Path

from fleet.base.files import read_text
from fleet.repo.copies import Copier

_HOOKS, _RECORD = "hooks", "hooks.json"
_HOOKS_PATH = re.compile(r"^\thooksPath = .*[^\\\n]$", re.MULTILINE | re.IGNORECASE)  # as `git config` writes it
_CONFIG_LIMIT = 1 << 20


def save(git_dir: Path, checkout: Path, cache: Path) -> None:
    """Save the hooks, and core.hooksPath. They are read as plain files, since no git may run on that folder."""
    Copier().copy(git_dir / _HOOKS, cache, _HOOKS)
    lines = _HOOKS_PATH.findall(read_text(git_dir / "config", _CONFIG_LIMIT) or "")
    config = f"[core]\n{lines[-1]}\n" if lines else ""
    (cache / _RECORD).write_text(json.dumps({"checkout": str(checkout), "config": config}))


def restore(cache: Path, checkout: Path, git_dir: Path) -> None:
    """Put them in a job's git folder. Without a sandbox a script may name set-up's checkout, and is given the job's."""
    if not (cache / _RECORD).exists():  # the caches of earlier releases have none
        return
    saved = json.loads((cache / _RECORD).read_bytes())
    Copier().copy(cache / _HOOKS, git_dir, _HOOKS)
    with open(git_dir / "config", "ab") as config:
        config.write(os.fsencode(saved["config"].replace(saved["checkout"], str(checkout))))
    for hook in (git_dir / _HOOKS).iterdir():
        if read_text(hook, 2) == "#!" and os.access(hook, os.W_OK):
            hook.write_bytes(hook.read_bytes().replace(os.fsencode(saved["checkout"]), os.fsencode(checkout)))
