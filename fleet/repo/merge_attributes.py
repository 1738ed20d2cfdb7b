"""Git's merge attributes, such as `merge=union`, as one commit sets them. No merge driver of the user's is ever run."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from fleet.repo import trees
from fleet.repo.filters import ATTRIBUTES
from fleet.repo.git import Git

_AFFECTS_A_MERGE = re.compile(rb"merge|binary|conflict-marker-size")
_DRIVER_SETTING = re.compile(r"merge\.(.+)\.(?:driver|name|recursive)")


def committed_rules(git: Git, commit: str) -> dict[str, bytes]:
    """Return a commit's .gitattributes files by path, or none if they say nothing about merges."""
    files = {}
    for path, entry in trees.entries(git, commit).items():  # git follows no link to such a file
        if entry.is_file and os.path.basename(path) == ATTRIBUTES and {"", ".."}.isdisjoint(path.split("/")):
            files[path] = git("cat-file", "blob", entry.id).data
    return files if any(map(_AFFECTS_A_MERGE.search, files.values())) else {}


@contextlib.contextmanager
def work_tree_of(rules: Mapping[str, bytes]) -> Iterator[Path]:
    """Yield a folder that holds only these files. Before 2.43, `merge-tree` reads attributes from nowhere else."""
    with tempfile.TemporaryDirectory(prefix="fleet-attributes-") as folder:
        for path, content in rules.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(content)
        yield Path(folder)


def drivers(config: Iterable[str]) -> set[str]:
    """Return the names of the merge drivers that these keys of git's settings define."""
    return {found[1] for key in config if (found := _DRIVER_SETTING.fullmatch(key))}


def merge_settings(config: Iterable[str]) -> dict[str, str]:
    """Return the settings under which each of the user's drivers reports a conflict, and no other tree has a say."""
    return {"attr.tree": "", **{f"merge.{name}.driver": "false" for name in sorted(drivers(config))}}


def why_not_by_line(value: str, config: Mapping[str, str]) -> str | None:
    """Return why a file whose `merge` attribute is `value`, as `git check-attr` prints it, is not merged by line."""
    name = config.get("merge.default", "text") if value == "unspecified" else value
    if name in drivers(config):
        return f"has the merge driver `{name}`, which fleet never runs; a rule in `common_files` can combine it"
    return "is merged as a binary file, by its git attributes" if name in ("binary", "unset") else None
