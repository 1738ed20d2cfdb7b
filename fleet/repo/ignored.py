"""The user's ignored files that jobs get a copy of: those that `copy`, or else .worktreeinclude, names."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fleet.base.files import walk
from fleet.base.text import one_line, some
from fleet.repo.paths import Paths, is_cache
from fleet.repo.repository import Repository
from fleet.sandbox.system import FOLDERS
from fleet.spec.globs import literal, matcher
from fleet.spec.grants import worktreeinclude_in


def files_to_copy(repository: Repository, copy: tuple[str, ...] | None, fleet_files: Paths) -> list[str]:
    """List the files, from the repository's top. A clone that is wanted whole is one entry, which ends in a slash."""
    if not (patterns := _patterns(repository, copy)):
        return []
    from pathspec import GitIgnoreSpec  # slow, and most launches do not get here

    is_wanted: Callable[[str], bool] = matcher(patterns) if copy else GitIgnoreSpec.from_lines(patterns).match_file
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--", *fleet_files.exclusions())
    found: list[str] = []
    for path in repository.working_tree()("ls-files", *options).fields:
        if not path.endswith("/"):
            found += filter(is_wanted, [path])
        else:  # git does not look into another repository
            inside = list(_files_in(repository.top, path))
            wanted = list(filter(is_wanted, inside))
            found += [path] if wanted and wanted == inside else wanted
    return found


def copy_warnings(
    repository: Repository, copy: tuple[str, ...] | None, files: list[str], readable: Sequence[Path]
) -> list[str]:
    """Say what is named and will not reach a job, with the fix.

    `files` are from `files_to_copy`, and `readable` are the paths that the plan grants.
    """
    if not (patterns := _patterns(repository, copy)):
        return []
    top, key = repository.top, "`copy`" if copy else ".worktreeinclude"
    present = Paths([*files, *repository.working_tree()("ls-files", "-z").fields])
    folders = {str(folder) for path in present for folder in Path(path).parents}

    def is_seen(target: Path) -> bool:
        if target.is_relative_to(top):
            return (path := str(target.relative_to(top))) in present or path in folders
        return any(map(target.is_relative_to, (*map(Path, FOLDERS), *readable)))

    links = {path: Path(os.path.realpath(top / path)) for path in files if (top / path).is_symlink()}
    unseen = [path for path, target in links.items() if not is_cache(path) and target.exists() and not is_seen(target)]
    warnings = [
        f"{one_line(path)} is copied as a link to {one_line(str(links[path]))}, which jobs cannot see. "
        f"Add that to {key if links[path].is_relative_to(top) else '`read`'}."
        for path in unseen[:5]
    ]
    names = (name.strip("/") for pattern in patterns if (name := literal(pattern.removesuffix("**"))))
    arrives, known = Paths(files), folders.union(present)
    missed = [name for name in names if os.path.lexists(top / name) and not (name in arrives or name in known)]
    if missed:
        warnings.append(
            f"{key} names {some(missed)}, which jobs will not get: fleet copies only files that git ignores, and "
            "none from a submodule or through a link. Ignore or commit it, or make it in `setup`."
        )
    return warnings


def _patterns(repository: Repository, copy: tuple[str, ...] | None) -> Sequence[str]:
    return worktreeinclude_in(repository.top) if copy is None else copy


def _files_in(top: Path, clone: str) -> Iterator[str]:
    entries = (entry for entry in walk(top / clone, skip=(".git",)) if entry.name != ".git")
    return (os.path.relpath(entry.path, top) for entry in entries if not entry.is_dir(follow_symlinks=False))
