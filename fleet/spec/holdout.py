"""The files and folders that only `holdout_command` names, which no agent may see."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from fleet.base.layout import Layout
from fleet.spec import globs
from fleet.spec.paths import named_files, resolve
from fleet.spec.plan import Access, Command, Problem


class HoldoutFiles(NamedTuple):
    outside: tuple[Path, ...] = ()  # granted, or in shared/: hidden from the candidate's code too
    inside: tuple[Path, ...] = ()  # in the repository, where the eval may have a use for them


def holdout_files(problem: Problem, root: Path, top: Path, access: Access) -> HoldoutFiles:
    """With fleet.json, which holds the command itself. `top` is the repository's."""
    if not problem.holdout_command:
        return HoldoutFiles()
    layout, workdir = Layout(root), problem.workdir
    others = (problem.eval_command, problem.run_command, problem.check_command)
    needed = [workdir, *(path for command in others for path in _named(command, workdir))]
    only = [
        path for path in _named(problem.holdout_command, workdir) if not any(n.is_relative_to(path) for n in needed)
    ]
    visible = (layout.shared, *access.read, *access.write)
    outside = [path for path in only if any(map(path.is_relative_to, visible))]
    is_protected = globs.matcher(problem.protected_files)

    def is_fixed(path: Path) -> bool:
        """Hiding what the agent may change would take it out of the experiment."""
        if not path.is_relative_to(workdir):
            return path.is_relative_to(top)
        return is_protected(path.relative_to(workdir).as_posix() + ("/file" if path.is_dir() else ""))

    inside = [path for path in only if path not in outside and is_fixed(path)]
    return HoldoutFiles(tuple(outside), (*inside, layout.plan))


def _named(command: Command | None, workdir: Path) -> list[Path]:
    """Files and folders, with their links resolved."""
    words = [word.rpartition("=")[2] for part in command or () for word in (part, *_split(part))]
    words = [re.sub(r"^\$\{?(?:PWD|FLEET_ROOT)\}?/", "", re.sub(r"^\$\{?HOME\}?/", "~/", word)) for word in words]
    found = (resolve(name, workdir) for name in (*words, *map(str, named_files(command, workdir))) if name)
    return [path for path in dict.fromkeys(found) if os.path.exists(path)]


def _split(text: str) -> list[str]:
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:  # an apostrophe in a here-document, say
        return text.split()
