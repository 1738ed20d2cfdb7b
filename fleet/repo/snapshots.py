"""Turning a folder that a worker wrote into a tree.

Git obeys files that it finds in such a folder, so it reads one only inside a sandbox, with a fresh git
folder. All that comes out is a list of names and a pack, which the host's git checks strictly.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

from fleet.base.disk import reserve
from fleet.base.files import open_regular, remove
from fleet.base.layout import Layout
from fleet.repo.copies import make_folders
from fleet.repo.filters import Filters
from fleet.repo.git import NO_USER_CONFIG, GitError, join, split
from fleet.repo.gitdirs import GitDirs
from fleet.repo.lfs import LfsStore, Pointer
from fleet.repo.paths import CACHES, Paths, truncate_path
from fleet.repo.repository import Blob, Repository
from fleet.repo.submodules import Submodules
from fleet.sandbox.rights import Program, Rights, Sandbox

_TIMEOUT_SECONDS = 600
_ROOM_FOR_ERRORS = 4096  # bytes
_INDEX_LIMIT = 1 << 28
_STATUS = "git status --porcelain -z --no-renames --ignore-submodules=all --untracked-files=all"
_FORGET = 'git update-index -z --force-remove --stdin <"$GIT_DIR/deleted"'
_ADD_POINTERS = """
(cd "$GIT_DIR/pointers" && git --work-tree=. update-index -z --add --replace --stdin <"$GIT_DIR/lfs")
"""
_WRITE_TREE = """
git update-index -z --add --remove --replace --stdin <"$GIT_DIR/present"
git write-tree >"$GIT_DIR/tree"
read -r tree <"$GIT_DIR/tree"
{ echo "$tree"; [ -z "$1" ] || echo "^$1^{tree}"; } | git pack-objects -q --revs --window=0 --stdout
"""
_HASH = """
if [ -e "$GIT_DIR/index" ]; then cp "$GIT_DIR/index" "$GIT_DIR/trial"; fi
export GIT_INDEX_FILE="$GIT_DIR/trial"
[ -e "$GIT_INDEX_FILE" ] || git read-tree "$1"
git update-index -z --info-only --add --remove --replace --stdin <"$GIT_DIR/paths"
git ls-files -z --stage
"""
_DIFFERING = """
git read-tree "$1"
git update-index -z --info-only --stdin <"$GIT_DIR/paths"
git diff-index -z --cached --name-only --no-renames "$1" --
"""
# An empty name separates the two lists.
_ALL_FILES = """
git ls-files -z || true
printf '\\0'
rm -f "$GIT_DIR/index"
git ls-files -z --others --exclude-standard
"""
# Each path's filter by the folder's own .gitattributes, and then by the base commit's.
_FILTERS = """
rules="$GIT_DIR/rules"
for tree in "$GIT_WORK_TREE" "$rules/committed"; do
    cd "$tree"
    git --git-dir="$rules" --work-tree=. -c core.attributesFile="$rules/personal" \\
        check-attr -z --stdin filter <"$GIT_DIR/paths"
done
"""
# Git only warns of a folder that it cannot open, and cuts the warning short if the path is very long.
_UNOPENED = re.compile(rb"^warning: could not open directory '(.*?)(?:/?': [^'\n]*)?$", re.MULTILINE)


class GitStatus(NamedTuple):
    """How a folder differs from a commit."""

    edited: list[str]
    deleted: list[str]
    new: list[str]  # a nested repository is one entry, which ends in a slash
    ignored: list[str]

    @classmethod
    def parse(cls, fields: list[str]) -> "GitStatus":
        found = cls([], [], [], [])
        lists = {"M": found.edited, "T": found.edited, "D": found.deleted, "?": found.new, "!": found.ignored}
        for entry in fields:
            lists.get(entry[1], []).append(entry[3:])
        return found


class PathFilters(NamedTuple):
    """The content filter of each path that needs one."""

    own: dict[str, str]  # by the folder's .gitattributes
    base: dict[str, str]  # by the base commit's


class Base(Protocol):
    """Where a fleet's work starts."""

    def base(self) -> str | None: ...

    def base_branch(self) -> str | None: ...


class SandboxedGit:
    """Runs git on one untrusted folder, in a sandbox, to compare it with a commit. `Snapshots.git_on` makes one."""

    def __init__(self, snapshots: "Snapshots", folder: Path, commit: str | None, scratch: Path) -> None:
        self._snapshots = snapshots
        self.repository, self.lfs_store = snapshots.repository, snapshots.lfs_store
        self.folder = folder
        self.commit = commit or ""
        self._scratch = scratch
        self.git_dir = scratch / "git"
        self.index = self.git_dir / "index"
        self.unopened: set[str] = set()  # the folders that git has passed over, being unable to read them

    @cached_property
    def committed(self) -> dict[str, Blob]:
        return self.repository.blobs(self.commit) if self.commit else {}

    def status(self) -> GitStatus:
        """Compare the folder with the commit. An index left in `self.index` spares git from reading unchanged files."""
        start = ("--reset", self.commit) if self.commit else ("--empty",)
        return GitStatus.parse(self._fields(f'git read-tree "$@"\n{_STATUS}', *start))

    def new_files(self, deleted: Sequence[str]) -> list[str]:
        """List the files that are not in the commit less `deleted`, in the form of `GitStatus.new`."""
        script = f'git read-tree "$1"\n{_FORGET if deleted else ""}\ngit ls-files -z --others --exclude-standard'
        return self._fields(script, self.commit, deleted=deleted)

    def leftovers(self) -> tuple[GitStatus, list[str]]:
        """Return the status with ignored files, and all untracked paths, where a folder stands for its contents."""
        status = self._fields(f'git read-tree "$1"\n{_STATUS} --ignored=matching', self.commit)
        return GitStatus.parse(status), self._fields("git ls-files -z --others --directory")

    def untracked(self, folders: Iterable[str]) -> list[str]:
        """List the new files in these folders, ignored or not."""
        args = (*(f"--exclude={cache}" for cache in CACHES), "--", *folders)
        return self._fields('git --literal-pathspecs ls-files -z --others "$@"', *args)

    def all_files(self) -> tuple[set[str], set[str]]:
        """Return the names in the index, if git can read it, and every other file that is not ignored."""
        names = self._fields(_ALL_FILES)
        tracked = set(names[: names.index("")])
        return tracked, set(names) - tracked - {""}

    def ignored(self, paths: Sequence[str]) -> set[str]:
        """Return those of the paths that the user's rules, or the folder's, ignore."""
        if not paths:
            return set()
        (self.git_dir / "info/exclude").write_bytes(os.fsencode(self.repository.ignore_rules()))
        script = 'git check-ignore -z --no-index --stdin <"$GIT_DIR/paths" || [ $? = 1 ]'
        return {path.removeprefix("./") for path in self._fields(script, paths=[f"./{path}" for path in paths])}

    def filtered(self, paths: list[str], filters: Filters) -> PathFilters:
        if not (paths and filters.may_apply(self.folder, paths)):
            return PathFilters({}, {})
        rules = self.git_dir / "rules"
        self._snapshots.gitdirs.make(rules, None, "rules", ())
        (rules / "committed").mkdir()
        committed = {f"committed/{path}": text for path, text in filters.committed.items()}
        for name, text in {"info/attributes": filters.local, "personal": filters.personal, **committed}.items():
            make_folders(rules, Path(name).parent)
            (rules / name).write_bytes(os.fsencode(text))
        fields = self._fields(_FILTERS, paths=paths)
        return PathFilters(filters.needed(fields[: len(fields) // 2]), filters.needed(fields[len(fields) // 2 :]))

    def differing(self, paths: Sequence[str]) -> list[str]:
        """Return those of the commit's files whose content or mode is not as it has them."""
        return self._fields(_DIFFERING, self.commit, paths=paths) if paths else []

    def gitlinks_in(self, index: Path) -> dict[str, str] | None:
        """Return the pin of each submodule in an index that a job wrote. None if git cannot read that."""
        if not (file := open_regular(index)):
            return None
        with file:
            (self.git_dir / "theirs").write_bytes(file.read(_INDEX_LIMIT))
        fields = self._fields('GIT_INDEX_FILE="$GIT_DIR/theirs" git ls-files -z --stage || printf "\\0"')
        entries = (entry.split("\t", 1) for entry in fields if entry.startswith("160000"))
        return None if "" in fields else {path: details.split()[1] for details, path in entries}

    def hashes(self, paths: Sequence[str]) -> dict[str, str]:
        """Return the id of the blob that each file would become, without writing any."""
        if not paths:
            return {}
        entries = (entry.split("\t", 1) for entry in self._fields(_HASH, self.commit, paths=paths))
        ids = {path: details.split()[1] for details, path in entries}
        return {path: ids[path] for path in paths if path in ids}

    def write_tree(self, present: Sequence[str], deleted: Sequence[str], pointers: Mapping[str, Pointer]) -> str:
        """Import the commit's tree with these changes into the repository, and return the new tree."""
        repository = self.repository
        if self.commit and not (present or deleted or pointers):
            return repository.tree(self.commit)
        script = ("" if self.index.exists() else 'git read-tree "$1"\n') + (_FORGET if deleted else "")
        script += (_ADD_POINTERS if pointers else "") + _WRITE_TREE
        for path, pointer in pointers.items():
            (file := self.git_dir / "pointers" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(pointer.text)
            file.chmod(0o644 | os.lstat(self.folder / path).st_mode & stat.S_IXUSR)
        with self._run(script, self.commit, deleted=deleted, present=present, lfs=list(pointers)).open("rb") as pack:
            repository.git("unpack-objects", "-q", "--strict", stdin=pack)
        return repository.tree((self.git_dir / "tree").read_text().strip())

    def _fields(self, script: str, *args: str, **lists: Sequence[str]) -> list[str]:
        return split(self._run(script, *args, **lists).read_bytes())

    def _run(self, script: str, *args: str, **lists: Sequence[str]) -> Path:
        """Run a shell script in the sandbox, and return the file that holds its stdout.

        The script finds each of `lists` in the file of that name in $GIT_DIR.
        """
        for name, paths in lists.items():
            (self.git_dir / name).write_bytes(join(paths))
        gitdirs, scratch = self._snapshots.gitdirs, self._scratch
        work, git_dir = gitdirs.mount(self.folder, "work"), gitdirs.mount(self.git_dir, "git", writable=True)
        mounts = (work, git_dir, *gitdirs.object_mounts)
        rights = Rights(work.target, str(scratch / "home"), str(scratch / "tmp"), mounts)
        env = {"GIT_DIR": git_dir.target, "GIT_WORK_TREE": work.target, "LC_ALL": "C", **NO_USER_CONFIG}
        reserve(scratch / "stderr", _ROOM_FOR_ERRORS)  # so that git can still say that the disk is full
        with (
            open(os.devnull, "rb") as stdin,
            open(scratch / "stdout", "wb") as stdout,
            open(scratch / "stderr", "r+b", buffering=0) as stderr,
        ):
            argv = ("sh", "-ec", script, "sh", *args)
            program = Program(argv, env, stdin.fileno(), stdout.fileno(), stderr.fileno())
            process = self._snapshots.sandbox.start(program, rights, self._snapshots.launcher)
            code = process.wait_or_kill(_TIMEOUT_SECONDS)
            stderr.truncate()  # where git stopped writing
        complaints = (scratch / "stderr").read_bytes()
        if code:
            raise GitError(f"on the files in {self.folder}", complaints or f"exit code {code}".encode())
        self.unopened.update(truncate_path(os.fsdecode(path)) for path in _UNOPENED.findall(complaints))
        return scratch / "stdout"


class Snapshots:
    """What all of a fleet's snapshots share. `launcher` is the environment from which the sandbox is started.

    `start` is None for a submodule's clone.
    """

    def __init__(
        self, repository: Repository, layout: Layout, sandbox: Sandbox, launcher: Mapping[str, str], start: Base | None
    ) -> None:
        self.repository = repository
        self.layout = layout
        self.fleet_files = Paths.below(repository.top, layout.entries)
        self.sandbox = sandbox
        self.gitdirs = GitDirs(repository, sandbox.remaps, start.base_branch if start else None)
        self.submodules = Submodules(repository, start.base) if start else Submodules(repository)
        self._clones: dict[Repository, Snapshots] = {}
        # Git and the system's tools alone: other folders on PATH may be ones that a worker can write.
        git = Path(shutil.which("git") or "/usr/bin/git")
        self.launcher = {**launcher, "PATH": f"{git.parent}{os.pathsep}{os.defpath}"}

    @cached_property
    def lfs_store(self) -> LfsStore | None:
        """Where changed LFS files go. None if git-lfs would pass them through a program of the user's first."""
        has_extensions = any(key.startswith("lfs.extension.") for key in self.repository.config)
        return None if has_extensions else LfsStore(self.repository)

    def of_clone(self, clone: Repository) -> "Snapshots":
        """Return the same for a submodule's clone."""
        if clone not in self._clones:
            self._clones[clone] = Snapshots(clone, self.layout, self.sandbox, self.launcher, None)
        return self._clones[clone]

    @contextlib.contextmanager
    def git_on(self, folder: Path, commit: str | None, ignored: Iterable[str], scratch: Path) -> Iterator[SandboxedGit]:
        """Yield a sandboxed git for `folder`, with a fresh git folder in `scratch` that is removed afterwards."""
        scratch /= "git-snapshot"
        remove(scratch)
        git = SandboxedGit(self, folder, commit, scratch)
        try:
            self.gitdirs.make(git.git_dir, commit, "snapshot", ignored)
            (scratch / "home").mkdir()
            (scratch / "tmp").mkdir()
            yield git
        finally:
            remove(scratch)
