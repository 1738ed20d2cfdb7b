"""Writing a commit's files into a checkout, with its submodules and LFS content, and the git folders that its job uses.

The host's git writes the files before any job can touch them, and without the user's config: a .gitattributes could
select programs from it.
"""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base import locks
from fleet.base.errors import FleetError
from fleet.base.files import read_text, remove, write_atomic
from fleet.base.text import one_line
from fleet.repo import file_times
from fleet.repo.filters import ATTRIBUTES, RULES_LIMIT, Filters
from fleet.repo.git import NO_USER_CONFIG, Git
from fleet.repo.gitdirs import GitDirs, pointer, quoted
from fleet.repo.index_file import IndexFile
from fleet.repo.lfs import LFS, LfsStore, pointers_in
from fleet.repo.missing import missing_content, missing_submodules
from fleet.repo.snapshots import Snapshots
from fleet.repo.submodules import Submodule, declarations, names_by_path
from fleet.sandbox.rights import Mount

GIT_LOCK = "git-lock"
_LFS_CONFIG = """\
[filter "lfs"]
    process = git-lfs filter-process
    clean = git-lfs clean -- %f
    smudge = git-lfs smudge -- %f
    required = true
"""


class _Part(NamedTuple):
    """The files of one repository in a checkout: the outermost, whose path is "", or a submodule."""

    path: str
    commit: str
    gitdirs: GitDirs
    index_file: Path
    entries: IndexFile
    uses_lfs: bool


class Contents:
    """The files of one checkout, in `folder`. `scratch` is its job's folder, and `filters` are the user's."""

    def __init__(self, snapshots: Snapshots, folder: Path, scratch: Path, filters: Filters) -> None:
        self._snapshots, self._folder, self._scratch = snapshots, folder, scratch
        self._private = scratch / "git"
        lines = f"{filters.personal}\n{filters.local}".splitlines()
        self._users_lfs_rules = [line for line in lines if f"filter={LFS}" in line]
        self._parts: list[_Part] = []
        self._submodules: list[Submodule] = []

    def write(self, commit: str, index: Path, times: Path | None) -> dict[str, str]:
        """Write the commit's files, with the times in the setup cache `times`, and `index`. Returns its gitlinks."""
        repository = self._snapshots.repository
        pins = self._write_part("", commit, self._snapshots.gitdirs, index).entries.gitlinks
        self._submodules = self._snapshots.submodules.of(commit, pins)
        for fault in missing_submodules(repository, commit, self._submodules, commit[:12]):
            raise FleetError(fault)
        for n, each in enumerate(self._submodules):
            if each.clone:
                gitdirs = self._snapshots.of_clone(each.clone).gitdirs
                remove(own_index := self._scratch / f"git-index-{n}")
                self._write_part(each.path, each.commit, gitdirs, own_index)
                git_dir = self._snapshots.gitdirs.mount(self._private, "git").target
                write_atomic(self._folder / each.path / ".git", pointer(git_dir / each.git_dir))
        if times and file_times.restore(times, repository.git, commit, self._folder):
            for part in self._parts:
                part.entries.note_as_unchanged(self._folder / part.path, part.entries.paths)
        return pins

    def make_git_dirs(self, branch: str | None, ignored: Sequence[str]) -> tuple[Mount, ...]:
        """Make the job's git folder, with those of its submodules. Returns the mounts that they need besides."""
        mounts: list[Mount] = []
        inside = {each.path: each.git_dir for each in self._submodules}
        remove(self._scratch / "git-lfs")
        for n, part in enumerate(self._parts):
            git_dir, prefix = self._private / inside.get(part.path, ""), os.path.join(part.path, "")
            own = (path.removeprefix(prefix) for path in ignored if path.startswith(prefix))
            name = None if part.path else branch or part.gitdirs.spare_branch
            part.gitdirs.make(git_dir, part.commit, name, own, part.index_file)
            mounts += part.gitdirs.object_mounts
            if part.entries.gitlinks:
                self._activate_submodules(part, git_dir)
            if part.uses_lfs:
                mounts += self._connect_lfs(part, git_dir, n)
        if (top := self._parts[0]).entries.gitlinks:  # a worktree's index is for the user's git. The job has a copy
            top.entries.keep_git_out_of_submodules()
        return tuple(dict.fromkeys(mounts))

    def _write_part(self, path: str, commit: str, gitdirs: GitDirs, index: Path) -> _Part:
        folder, owner = self._folder / path, gitdirs.repository
        check_out(gitdirs, commit, folder, index, self._scratch)
        entries = IndexFile(index, owner)
        rules = (read_text(folder / name, RULES_LIMIT) for name in entries.paths if name.endswith(ATTRIBUTES))
        uses_lfs = any(f"filter={LFS}" in (text or "") for text in (*self._users_lfs_rules, *rules))
        if uses_lfs:
            subject = f"the submodule {one_line(path)}" if path else commit[:12]
            if fault := missing_content(owner, commit, subject, self._snapshots.repository):
                raise FleetError(fault)
            store = LfsStore(owner)
            held = {name: each for name, each in pointers_in(owner, commit).items() if store.has(each)}
            for name, each in held.items():
                store.check_out(each, folder / name)
            entries.note_as_unchanged(folder, held)
        self._parts.append(part := _Part(path, commit, gitdirs, index, entries, uses_lfs))
        return part

    def _activate_submodules(self, part: _Part, git_dir: Path) -> None:
        """Tell the job's git which submodules it has, so that `git submodule update --init` tries to clone no other.

        Each is registered too, so that this command has nothing to write in a read-only checkout.
        """
        absent = (each.path for each in self._submodules if each.parent == part.path and not each.clone)
        specs = [".", *(f":(exclude,literal){os.path.relpath(path, part.path or '.')}" for path in absent)]
        _append(git_dir / "config", ["[submodule]", *(f"    active = {quoted(spec)}" for spec in specs)])
        settings = declarations(part.gitdirs.repository, part.commit)
        for name in names_by_path(settings).values():
            url = quoted(settings.get(f"submodule.{name}.url", ""))
            update = "none" if settings.get(f"submodule.{name}.update") == "none" else "checkout"
            _append(git_dir / "config", [f"[submodule {quoted(name)}]", f"    url = {url}", f"    update = {update}"])

    def _connect_lfs(self, part: _Part, git_dir: Path, n: int) -> list[Mount]:
        """Let the job's git-lfs read the user's store, and write to one of its own, even from a read-only checkout."""
        if not shutil.which("git-lfs"):  # as in the user's own git, there is then no such filter
            return []
        own = part.gitdirs.mount(self._scratch / "git-lfs", "lfs", writable=True)
        users = part.gitdirs.mount(LfsStore(part.gitdirs.repository).objects, f"lfs-{n}")
        # git-lfs looks for what it lacks in lfs/objects beside each folder that git borrows objects from.
        for name in ("objects", "lfs"):
            Path(own.source, str(n), name).mkdir(parents=True)
        Path(own.source, str(n), "lfs/objects").symlink_to(users.target)
        _append(git_dir / "objects/info/alternates", [f"{own.target}/{n}/objects"])
        _append(git_dir / "config", [_LFS_CONFIG, "[lfs]", f"    storage = {quoted(f'{own.target}/store')}"])
        _append(git_dir / "info/attributes", self._users_lfs_rules)
        return [own, users]


def check_out(gitdirs: GitDirs, commit: str, folder: Path, index: Path, scratch: Path) -> None:
    """Make `folder` and `index` hold a commit or a tree, as git stores it."""
    gitdirs.make(git_dir := scratch / "git-checkout", None, "work", ())
    env = {
        "GIT_DIR": str(git_dir),
        "GIT_WORK_TREE": str(folder),
        "GIT_INDEX_FILE": str(index),
        "GIT_OBJECT_DIRECTORY": str(gitdirs.repository.git_dir / "objects"),
        **NO_USER_CONFIG,
    }
    busy = os.getloadavg()[0] >= (os.cpu_count() or 1)  # writing on every core takes half as much CPU time again
    git = Git(folder, env, {"checkout.workers": "1" if busy else "0"})
    with locks.held(scratch / GIT_LOCK) as lock:  # as git's input, it is held for as long as git lives
        git("read-tree", "--reset", "-u", commit, stdin=lock)


def _append(file: Path, lines: Iterable[str]) -> None:
    with open(file, "ab") as text:
        text.writelines(os.fsencode(f"{line}\n") for line in lines)
