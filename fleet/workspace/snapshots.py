"""Turning a folder that a worker wrote into a tree.

Git obeys files that it finds in such a folder, so it reads one only inside a sandbox, with a fresh git
folder. All that comes out is a list of names and a pack, which the host's git checks as it would a stranger's.
"""

import contextlib
import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.text import one_line
from fleet.sandbox.rights import Program, Rights, Sandbox
from fleet.workspace.copies import walk
from fleet.workspace.git import NO_USER_CONFIG, GitError, join, split
from fleet.workspace.gitdirs import GitDirs
from fleet.workspace.paths import CACHES, Paths, is_cache
from fleet.workspace.repository import Repository

_TIMEOUT_SECONDS = 1800
_STATUS = "git status --porcelain -z --no-renames --ignore-submodules=all --untracked-files=all"
# Changed paths leave the index before they are added, or git would trust their sizes and times.
_RECORD = """
git update-index -z --force-remove --stdin <"$GIT_DIR/changed"
git update-index -z --add --remove --replace --stdin <"$GIT_DIR/present"
git write-tree >"$GIT_DIR/tree"
{ cat "$GIT_DIR/tree"; [ -z "$1" ] || echo "^$1^{tree}"; } | git pack-objects -q --revs --window=0 --stdout
"""


class UnsafeWork(FleetError):
    """The work holds a repository of its own. `tree` has the work's files, without that repository's .git."""

    def __init__(self, nested: Sequence[str], tree: str) -> None:
        super().__init__(
            f"The work holds a nested git repository in {one_line(', '.join(nested))}, which fleet cannot "
            "commit. Delete its .git, or have git ignore the folder."
        )
        self.tree = tree


class Found(NamedTuple):
    """How a folder differs from a commit."""

    edited: list[str]
    deleted: list[str]
    new: list[str]  # a nested repository is one entry, which ends in a slash
    ignored: list[str]

    @classmethod
    def parse(cls, status: bytes) -> "Found":
        found = cls([], [], [], [])
        lists = {"M": found.edited, "T": found.edited, "D": found.deleted, "?": found.new, "!": found.ignored}
        for entry in split(status):
            lists.get(entry[1], []).append(entry[3:])
        return found


class Reader:
    """Runs git on one folder, in a sandbox."""

    def __init__(self, snapshots: "Snapshots", folder: Path, commit: str | None, scratch: Path) -> None:
        self._snapshots = snapshots
        self._folder = folder
        self._commit = commit or ""
        self._scratch = scratch
        self.git_dir = scratch / "git"
        self.index = self.git_dir / "index"

    def compare(self) -> Found:
        """For an index that matches the commit already."""
        return Found.parse(self._run(f"GIT_OPTIONAL_LOCKS=0 {_STATUS}").read_bytes())

    def reset_and_compare(self) -> Found:
        """For any other index, or none. What it knows of unchanged files is kept."""
        script = f'git read-tree --reset "$1"\n{_STATUS}'
        return Found.parse(self._run(script, self._commit or "--empty").read_bytes())

    def leftovers(self) -> tuple[Found, list[str]]:
        """Also what is ignored; and all that is not tracked, with a folder for its contents."""
        found = Found.parse(self._run(f"{_STATUS} --ignored=matching").read_bytes())
        return found, split(self._run("git ls-files -z --others --directory").read_bytes())

    def untracked(self, folders: Iterable[str]) -> list[str]:
        """The new files in these folders, ignored or not."""
        args = (*(f"--exclude={cache}" for cache in CACHES), "--", *folders)
        return split(self._run('git --literal-pathspecs ls-files -z --others "$@"', *args).read_bytes())

    def record(self, present: Sequence[str], deleted: Sequence[str]) -> str:
        """The commit's tree with these changes, imported into the repository."""
        repository = self._snapshots.repository
        if self._commit and not present and not deleted:
            return repository.tree(self._commit)
        (self.git_dir / "changed").write_bytes(join([*deleted, *present]))
        (self.git_dir / "present").write_bytes(join(present))
        with self._run(_RECORD, self._commit).open("rb") as pack:
            repository.git("unpack-objects", "-q", "--strict", stdin=pack)
        return repository.tree((self.git_dir / "tree").read_text().strip())

    def _run(self, script: str, *args: str) -> Path:
        """The file that holds what the script printed."""
        gitdirs, scratch = self._snapshots.gitdirs, self._scratch
        work, git_dir = gitdirs.mount(self._folder, "work"), gitdirs.mount(self.git_dir, "git", writable=True)
        mounts = (work, git_dir, *gitdirs.object_mounts)
        rights = Rights(work.target, str(scratch / "home"), str(scratch / "tmp"), mounts)
        env = {"GIT_DIR": git_dir.target, "GIT_WORK_TREE": work.target, **NO_USER_CONFIG}
        with (
            open(os.devnull, "rb") as stdin,
            open(scratch / "stdout", "wb") as stdout,
            open(scratch / "stderr", "wb") as stderr,
        ):
            argv = ("sh", "-ec", script, "sh", *args)
            program = Program(argv, env, stdin.fileno(), stdout.fileno(), stderr.fileno())
            process = self._snapshots.sandbox.start(program, rights, self._snapshots.launcher)
            timer = threading.Timer(_TIMEOUT_SECONDS, process.kill)
            timer.daemon = True
            timer.start()
            code = process.wait()
            timer.cancel()
        if code:
            words = (scratch / "stderr").read_bytes() or f"exit code {code}".encode()
            raise GitError(f"on the files in {self._folder}", words)
        return scratch / "stdout"


class Snapshots:
    def __init__(self, repository: Repository, sandbox: Sandbox, launcher: Mapping[str, str]) -> None:
        self.repository = repository
        self.sandbox = sandbox
        self.gitdirs = GitDirs(repository, sandbox.isolates)
        # Git and the system's tools alone: other folders on PATH may be ones that a worker can write.
        git = Path(shutil.which("git") or "/usr/bin/git")
        self.launcher = {**launcher, "PATH": f"{git.parent}{os.pathsep}{os.defpath}"}

    @contextlib.contextmanager
    def reading(
        self, folder: Path, commit: str | None, index: Path, ignored: Iterable[str], scratch: Path
    ) -> Iterator[Reader]:
        """`index`, if there is one, spares git from reading the files that did not change."""
        scratch /= "git-snapshot"
        remove(scratch)
        reader = Reader(self, folder, commit, scratch)
        try:
            self.gitdirs.make(reader.git_dir, commit, "snapshot", ignored)
            (scratch / "home").mkdir()
            (scratch / "tmp").mkdir()
            if index.exists():
                shutil.copy2(index, reader.index)  # its time tells git which entries are too fresh to trust
            yield reader
        finally:
            remove(scratch)


def sweep(folder: Path, skip: Callable[[str], bool]) -> list[str]:
    """Make a checkout readable to git, and return the folders below its top that hold a .git.

    Git passes over a folder that it may not read, and waits for ever on a FIFO named .gitignore.
    """
    nested = []
    _permit(str(folder), stat.S_IRWXU)
    for path, entry in walk(folder, skip):
        if entry.name == ".git":
            nested.append(path.removesuffix(".git"))
        elif entry.is_dir(follow_symlinks=False):
            _permit(entry.path, stat.S_IRWXU)
        elif not entry.is_file(follow_symlinks=False) and not entry.is_symlink():
            os.unlink(entry.path)
    return [path for path in nested if path]


def readable(folder: Path, paths: Iterable[str]) -> None:
    for path in paths:
        _permit(str(folder / path), stat.S_IRUSR)


def files_in(folder: Path, nested: str, left_out: Paths) -> list[str]:
    """The files of a nested repository, which git will not list."""

    def skip(path: str) -> bool:
        return path in left_out or is_cache(path)

    return [
        path
        for path, entry in walk(folder, skip, nested)
        if entry.name != ".git" and not entry.is_dir(follow_symlinks=False) and not skip(path)
    ]


def _permit(path: str, bits: int) -> None:
    mode = os.lstat(path).st_mode
    if mode & bits != bits and not stat.S_ISLNK(mode):
        os.chmod(path, mode | bits)
