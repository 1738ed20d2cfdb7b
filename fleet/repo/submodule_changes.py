"""Finding what a job changed in its submodules, or of their pins. No commit of fleet's can hold that."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fleet.base.files import read_text
from fleet.base.text import one_line
from fleet.repo.lfs import is_unchanged, pointers_in
from fleet.repo.snapshots import SandboxedGit, Snapshots
from fleet.repo.submodules import Submodule

_PIN = (
    "it is a submodule, and fleet does not add, remove or move one, or pin it at another commit. "
    "Undo that change, and leave it to a person"
)
_INSIDE = (
    "it lies in the submodule {}, which stays at its pinned commit. Undo that change, or have git ignore what a build "
    "leaves there; work in a submodule needs a fleet inside that repository"
)
_BRANCH = re.compile(r"ref: (refs/heads/(?!.*\.\.)[^\0\n]+)\n")


def changes_inside(
    snapshots: Snapshots,
    folder: Path,
    submodules: Sequence[Submodule],
    scratch: Path,
    *,
    touched: Iterable[str],
    deleted: Iterable[str],
    new: Iterable[str],
) -> dict[str, str]:
    """Return why each changed path in or at a submodule is withheld. The three lists are of the whole checkout."""
    if not (by_path := {each.path: each for each in submodules}):
        return {}
    withheld = {path: _PIN for path in by_path if not is_real_folder(folder, path)}
    gone, edits, additions = (_by_submodule(paths, by_path) for paths in (deleted, touched, new))
    unignored = []
    for path in by_path.keys() - withheld.keys():
        each, edited, added = by_path[path], edits.get(path, []), additions.get(path, [])
        if each.clone and (edited or added):
            with snapshots.of_clone(each.clone).git_on(folder / path, each.commit, (), scratch) as git:
                edited, added = _edited(git, edited), sorted(set(added) - git.ignored(added))
        withheld |= {f"{path}/{name}": _INSIDE.format(one_line(path)) for name in (*gone.get(path, ()), *edited)}
        unignored += [(f"{path}/{name}", path) for name in added]
    if unignored:  # git's own rules stop at a submodule, but a build that starts outside one writes into it too
        with snapshots.git_on(folder, None, (), scratch) as git:
            ignored = git.ignored([name for name, _ in unignored])
        withheld |= {name: _INSIDE.format(one_line(path)) for name, path in unignored if name not in ignored}
    return withheld


def changed_pins(
    git: SandboxedGit, job_git_dir: Path, pins: Mapping[str, str], submodules: Sequence[Submodule]
) -> dict[str, str]:
    """Return why each pin that the job changed with its own git is withheld. No file need show such a change."""
    staged = git.gitlinks_in(job_git_dir / "index")
    paths = [] if staged is None else [path for path, _ in staged.items() ^ pins.items()]
    for each in submodules:
        if _head(job_git_dir / each.git_dir) not in (None, each.commit):
            paths.append(each.path)
    return dict.fromkeys(paths, _PIN)


def made_inside(folder: Path, submodules: Iterable[str], stamps: Mapping[str, str]) -> list[str]:
    """List what set-up has added in submodules, where a folder ends in a slash and stands for its contents."""
    found, pending = [], [path for path in submodules if is_real_folder(folder, path)]
    while pending:
        parent = pending.pop()
        for entry in (entry for entry in os.scandir(folder / parent) if entry.name != ".git"):
            path, is_folder = f"{parent}/{entry.name}", entry.is_dir(follow_symlinks=False)
            if path not in stamps:
                found.append(f"{path}/" if is_folder else path)
            elif is_folder:
                pending.append(path)
    return found


def is_real_folder(top: Path, path: str) -> bool:
    """Whether `path` below `top` is a folder that lies behind no link."""
    return os.path.isdir(top / path) and os.path.realpath(top / path) == os.path.join(os.path.realpath(top), path)


def _by_submodule(paths: Iterable[str], submodules: Mapping[str, Submodule]) -> dict[str, list[str]]:
    """Group the paths that lie in submodules by the innermost, and name them as it does."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        above = os.path.dirname(path)
        while above and above not in submodules:
            above = os.path.dirname(above)
        if above:
            groups.setdefault(above, []).append(path.removeprefix(f"{above}/"))
    return groups


def _edited(git: SandboxedGit, touched: Sequence[str]) -> list[str]:
    """Return those of a submodule's files that were not only touched, or written again as they were."""
    differing = git.differing(touched)
    pointers = pointers_in(git.repository, git.commit) if differing else {}
    return [path for path in differing if not is_unchanged(git.folder / path, pointers.get(path))]


def _head(git_dir: Path) -> str | None:
    """Return where HEAD is in a job's git folder, if that shows. It is read as text, since no git may run there."""
    text = read_text(git_dir / "HEAD", 1000) or ""
    if branch := _BRANCH.fullmatch(text):
        text = read_text(git_dir / branch[1], 1000) or ""
    return text.strip() or None
