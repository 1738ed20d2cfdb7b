"""Carrying a command's changes to some files out of its sandbox as a patch, so that no git of ours reads its folder."""

import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from fleet.repo.repository import Repository
from fleet.spec.globs import alternatives


def recording(commit: str, glob: str, patch: Path) -> str:
    """Return a shell command, for the top of a checkout, that writes to `patch` how these files have changed."""
    options = ("-p", "--cached", "--binary", "--no-renames", "--ignore-submodules", f"--output={patch}")
    paths = (f":(glob){simple}" for simple in alternatives(glob))
    return f"git add -A && {shlex.join(['git', 'diff-index', *options, commit, '--', *paths])}"


def apply(repository: Repository, tree: str, patch: Path, is_kept: Callable[[str], bool]) -> str:
    """Return the tree with a patch's changes to the files that `is_kept` accepts. Raises GitError."""
    if not patch.stat().st_size:
        return tree
    with tempfile.TemporaryDirectory(prefix="fleet-index-") as folder, patch.open("rb") as text:
        env = {"GIT_INDEX_FILE": f"{folder}/index"}
        repository.git("read-tree", tree, env=env)
        repository.git("apply", "--cached", "--whitespace=nowarn", stdin=text, env=env)
        patched = repository.git("write-tree", env=env).text
    submodules = {*repository.submodules(tree), *repository.submodules(patched)}
    changed = (change.path for change in repository.changes(tree, patched))
    return repository.restore(tree, patched, [path for path in changed if is_kept(path) and path not in submodules])
