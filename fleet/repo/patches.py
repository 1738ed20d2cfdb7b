"""Carrying a command's changes to some files out of its sandbox as a patch, so that no git of ours reads its folder."""

import shlex
from collections.abc import Callable
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.text import some
from fleet.repo.repository import Repository
from fleet.repo.screening import FILE_LIMIT
from fleet.repo.submodules import gitlinks
from fleet.runner.secrets import MARK
from fleet.spec.globs import alternatives


def recording(commit: str, glob: str, patch: Path) -> str:
    """Return a shell command, for the top of a checkout, that writes to `patch` how these files have changed."""
    options = ("-p", "--cached", "--text", "--no-renames", "--ignore-submodules", f"--output={patch}")
    paths = (f":(glob){simple}" for simple in alternatives(glob))
    return f"git add -A && {shlex.join(['git', 'diff-index', *options, commit, '--', *paths])}"


def apply(repository: Repository, base: str, tree: str, patch: Path, is_kept: Callable[[str], bool]) -> str:
    """Return the tree with a patch's changes to the files that `is_kept` accepts. Raises FleetError."""
    if not (size := patch.stat().st_size):
        return tree
    if size > FILE_LIMIT:
        raise FleetError(f"they are larger than {FILE_LIMIT // 10**6} MB")
    with patch.open("rb") as text:
        patched = repository.edited(tree, "apply", "--cached", "--whitespace=nowarn", stdin=text)
    pins = gitlinks(repository, tree)
    submodules = {*pins, *gitlinks(repository, patched)}
    changed = (change.path for change in repository.changes(tree, patched))
    kept = [path for path in changed if is_kept(path) and path not in submodules]
    result = repository.restore(tree, patched, kept)
    if displaced := sorted(pins.keys() - gitlinks(repository, result).keys()):
        raise FleetError(f"they would take the place of the submodule {some(displaced)}")
    if filtered := [path for each in (base, tree, result) for path in repository.filtered_files(each) if path in kept]:
        raise FleetError(f"git stores {some(sorted(set(filtered)))} through a filter, which fleet does not run")
    for path in kept:  # the runner redacts the patch, which is why even a binary file goes as text
        before, after = ((repository.read(each, path) or b"").count(MARK) for each in (tree, patched))
        if after > before:
            raise FleetError(f"{path} would hold a pass_env value. If that is no secret, give it in `env`")
    return result
