"""Turning a folder that a worker wrote into a tree.

Git obeys files that it finds in such a folder, so it reads one only inside a sandbox, with a fresh git
folder. All that comes out is a list of names and a pack, which the host's git checks strictly.
"""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base.disk import reserve
from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.text import one_line
from fleet.sandbox.rights import Program, Rights, Sandbox
from fleet.workspace.git import NO_USER_CONFIG, GitError, join, split
from fleet.workspace.gitdirs import GitDirs
from fleet.workspace.paths import CACHES
from fleet.workspace.repository import Repository

_TIMEOUT_SECONDS = 600
_ROOM_FOR_ERRORS = 4096  # bytes
_STATUS = "git status --porcelain -z --no-renames --ignore-submodules=all --untracked-files=all"
_FORGET = 'git update-index -z --force-remove --stdin <"$GIT_DIR/deleted"'
_RECORD = """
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
        self.nested, self.tree = tuple(nested), tree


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
        """Git's own comparison. An index that is there spares it from reading unchanged files."""
        start = ("--reset", self._commit) if self._commit else ("--empty",)
        return Found.parse(self._run(f'git read-tree "$@"\n{_STATUS}', *start).read_bytes())

    def new_files(self, deleted: Sequence[str]) -> list[str]:
        """Start from the commit less `deleted`, and list what else there is, as `Found.new` does."""
        (self.git_dir / "deleted").write_bytes(join(deleted))
        script = f'git read-tree "$1"\n{_FORGET}\ngit ls-files -z --others --exclude-standard'
        return split(self._run(script, self._commit).read_bytes())

    def leftovers(self) -> tuple[Found, list[str]]:
        """With what is ignored; and all that is not tracked, where a folder stands for its contents."""
        status = self._run(f'git read-tree "$1"\n{_STATUS} --ignored=matching', self._commit).read_bytes()
        return Found.parse(status), split(self._run("git ls-files -z --others --directory").read_bytes())

    def untracked(self, folders: Iterable[str]) -> list[str]:
        """The new files in these folders, ignored or not."""
        args = (*(f"--exclude={cache}" for cache in CACHES), "--", *folders)
        return split(self._run('git --literal-pathspecs ls-files -z --others "$@"', *args).read_bytes())

    def filters(self, paths: Sequence[str]) -> dict[str, str]:
        """The `filter` attribute of each path."""
        (self.git_dir / "paths").write_bytes(join(paths))
        fields = split(self._run('git check-attr -z --stdin filter <"$GIT_DIR/paths"').read_bytes())
        return dict(zip(fields[::3], fields[2::3], strict=True))

    def record(self, present: Sequence[str], deleted: Sequence[str]) -> str:
        """The commit's tree with these changes, imported into the repository."""
        repository = self._snapshots.repository
        if self._commit and not present and not deleted:
            return repository.tree(self._commit)
        (self.git_dir / "deleted").write_bytes(join(deleted))
        (self.git_dir / "present").write_bytes(join(present))
        start = "" if self.index.exists() else 'git read-tree "$1"\n'
        with self._run(start + (_FORGET if deleted else "") + _RECORD, self._commit).open("rb") as pack:
            repository.git("unpack-objects", "-q", "--strict", stdin=pack)
        return repository.tree((self.git_dir / "tree").read_text().strip())

    def _run(self, script: str, *args: str) -> Path:
        """The file that holds what the script printed."""
        gitdirs, scratch = self._snapshots.gitdirs, self._scratch
        work, git_dir = gitdirs.mount(self._folder, "work"), gitdirs.mount(self.git_dir, "git", writable=True)
        mounts = (work, git_dir, *gitdirs.object_mounts)
        rights = Rights(work.target, str(scratch / "home"), str(scratch / "tmp"), mounts)
        env = {"GIT_DIR": git_dir.target, "GIT_WORK_TREE": work.target, **NO_USER_CONFIG}
        reserve(scratch / "stderr", _ROOM_FOR_ERRORS)  # so that git can still say that the disk is full
        with (
            open(os.devnull, "rb") as stdin,
            open(scratch / "stdout", "wb") as stdout,
            open(scratch / "stderr", "r+b", buffering=0) as stderr,
        ):
            argv = ("sh", "-ec", script, "sh", *args)
            program = Program(argv, env, stdin.fileno(), stdout.fileno(), stderr.fileno())
            process = self._snapshots.sandbox.start(program, rights, self._snapshots.launcher)
            timer = threading.Timer(_TIMEOUT_SECONDS, process.kill)
            timer.daemon = True
            timer.start()
            code = process.wait()
            timer.cancel()
            stderr.truncate()  # where git stopped writing
        if code:
            words = (scratch / "stderr").read_bytes() or f"exit code {code}".encode()
            raise GitError(f"on the files in {self._folder}", words)
        return scratch / "stdout"


class Snapshots:
    def __init__(self, repository: Repository, sandbox: Sandbox, launcher: Mapping[str, str]) -> None:
        self.repository = repository
        self.sandbox = sandbox
        self.gitdirs = GitDirs(repository, sandbox.remaps)
        # Git and the system's tools alone: other folders on PATH may be ones that a worker can write.
        git = Path(shutil.which("git") or "/usr/bin/git")
        self.launcher = {**launcher, "PATH": f"{git.parent}{os.pathsep}{os.defpath}"}

    @contextlib.contextmanager
    def reading(self, folder: Path, commit: str | None, ignored: Iterable[str], scratch: Path) -> Iterator[Reader]:
        scratch /= "git-snapshot"
        remove(scratch)
        reader = Reader(self, folder, commit, scratch)
        try:
            self.gitdirs.make(reader.git_dir, commit, "snapshot", ignored)
            (scratch / "home").mkdir()
            (scratch / "tmp").mkdir()
            yield reader
        finally:
            remove(scratch)
