"""Turning a folder that a worker wrote into a tree.

Git obeys files that it finds in such a folder, so it reads one only inside a sandbox, with a fresh git
folder. All that comes out is a list of names and a pack, which the host's git checks strictly.
"""

import contextlib
import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fleet.base.disk import reserve
from fleet.base.files import remove
from fleet.repo.copies import make_folders
from fleet.repo.filters import Filters
from fleet.repo.git import NO_USER_CONFIG, GitError, join, split
from fleet.repo.gitdirs import GitDirs
from fleet.repo.paths import CACHES, shortened
from fleet.repo.repository import Blob, Repository
from fleet.sandbox.rights import Program, Rights, Sandbox

_TIMEOUT_SECONDS = 600
_ROOM_FOR_ERRORS = 4096  # bytes
_STATUS = "git status --porcelain -z --no-renames --ignore-submodules=all --untracked-files=all"
_FORGET = 'git update-index -z --force-remove --stdin <"$GIT_DIR/deleted"'
_RECORD = """
git update-index -z --add --remove --replace --stdin <"$GIT_DIR/present"
git write-tree >"$GIT_DIR/tree"
{ cat "$GIT_DIR/tree"; [ -z "$1" ] || echo "^$1^{tree}"; } | git pack-objects -q --revs --window=0 --stdout
"""
_HASH = """
if [ -e "$GIT_DIR/index" ]; then cp "$GIT_DIR/index" "$GIT_DIR/trial"; fi
export GIT_INDEX_FILE="$GIT_DIR/trial"
[ -e "$GIT_INDEX_FILE" ] || git read-tree "$1"
git update-index -z --info-only --add --remove --replace --stdin <"$GIT_DIR/paths"
git ls-files -z --stage
"""
# An empty name parts the two lists.
_ALL_FILES = """
git ls-files -z || true
printf '\\0'
rm -f "$GIT_DIR/index"
git ls-files -z --others --exclude-standard
"""
# By the folder's own .gitattributes, and then by the base commit's.
_FILTERS = """
rules="$GIT_DIR/rules"
for tree in "$GIT_WORK_TREE" "$rules/committed"; do
    cd "$tree"
    git --git-dir="$rules" --work-tree=. -c core.attributesFile="$rules/personal" \\
        check-attr -z --stdin filter <"$GIT_DIR/paths"
done
"""
# Git only warns of such a folder, and cuts the warning short if the path is very long.
_UNOPENED = re.compile(rb"^warning: could not open directory '(.*?)(?:/?': [^'\n]*)?$", re.MULTILINE)


class GitStatus(NamedTuple):
    """How a folder differs from a commit."""

    edited: list[str]
    deleted: list[str]
    new: list[str]  # a nested repository is one entry, which ends in a slash
    ignored: list[str]

    @classmethod
    def parse(cls, status: bytes) -> "GitStatus":
        found = cls([], [], [], [])
        lists = {"M": found.edited, "T": found.edited, "D": found.deleted, "?": found.new, "!": found.ignored}
        for entry in split(status):
            lists.get(entry[1], []).append(entry[3:])
        return found


class SandboxedGit:
    """Runs git on one folder, in a sandbox."""

    def __init__(self, snapshots: "Snapshots", folder: Path, commit: str | None, scratch: Path) -> None:
        self._snapshots = snapshots
        self.folder = folder
        self._commit = commit or ""
        self._scratch = scratch
        self.git_dir = scratch / "git"
        self.index = self.git_dir / "index"
        self.unopened: set[str] = set()  # the folders that git has passed over, being unable to read them

    @cached_property
    def committed(self) -> dict[str, Blob]:
        """The commit's files."""
        return self._snapshots.repository.blobs(self._commit) if self._commit else {}

    def compare(self) -> GitStatus:
        """Git's own comparison. An index that is there spares it from reading unchanged files."""
        start = ("--reset", self._commit) if self._commit else ("--empty",)
        return GitStatus.parse(self._run(f'git read-tree "$@"\n{_STATUS}', *start).read_bytes())

    def new_files(self, deleted: Sequence[str]) -> list[str]:
        """Start from the commit less `deleted`, and list what else there is, as `GitStatus.new` does."""
        (self.git_dir / "deleted").write_bytes(join(deleted))
        script = f'git read-tree "$1"\n{_FORGET}\ngit ls-files -z --others --exclude-standard'
        return split(self._run(script, self._commit).read_bytes())

    def leftovers(self) -> tuple[GitStatus, list[str]]:
        """With what is ignored; and all that is not tracked, where a folder stands for its contents."""
        status = self._run(f'git read-tree "$1"\n{_STATUS} --ignored=matching', self._commit).read_bytes()
        return GitStatus.parse(status), split(self._run("git ls-files -z --others --directory").read_bytes())

    def untracked(self, folders: Iterable[str]) -> list[str]:
        """The new files in these folders, ignored or not."""
        args = (*(f"--exclude={cache}" for cache in CACHES), "--", *folders)
        return split(self._run('git --literal-pathspecs ls-files -z --others "$@"', *args).read_bytes())

    def all_files(self) -> tuple[set[str], set[str]]:
        """The names in the index, if git can read that; and every other file that is not ignored."""
        names = split(self._run(_ALL_FILES).read_bytes())
        tracked = set(names[: names.index("")])
        return tracked, set(names) - tracked - {""}

    def ignored(self, paths: Sequence[str]) -> set[str]:
        """Those of the paths that the user's rules, or the folder's, ignore."""
        if not paths:
            return set()
        (self.git_dir / "paths").write_bytes(join(f"./{path}" for path in paths))
        (self.git_dir / "info/exclude").write_bytes(os.fsencode(self._snapshots.repository.ignore_rules()))
        found = self._run('git check-ignore -z --no-index --stdin <"$GIT_DIR/paths" || [ $? = 1 ]')
        return {path.removeprefix("./") for path in split(found.read_bytes())}

    def filtered(self, paths: list[str], filters: Filters) -> dict[str, str]:
        """The filter of each path that needs one."""
        if not (paths and filters.may_apply(self.folder, paths)):
            return {}
        rules = self.git_dir / "rules"
        self._snapshots.gitdirs.make(rules, None, "rules", ())
        (rules / "committed").mkdir()
        committed = {f"committed/{path}": text for path, text in filters.committed.items()}
        for name, text in {"info/attributes": filters.local, "personal": filters.personal, **committed}.items():
            make_folders(rules, Path(name).parent)
            (rules / name).write_bytes(os.fsencode(text))
        (self.git_dir / "paths").write_bytes(join(paths))
        return filters.needed(split(self._run(_FILTERS).read_bytes()))

    def hashes(self, paths: Sequence[str]) -> dict[str, str]:
        """The blob that each file would become. None is written."""
        if not paths:
            return {}
        (self.git_dir / "paths").write_bytes(join(paths))
        entries = (entry.split("\t", 1) for entry in split(self._run(_HASH, self._commit).read_bytes()))
        ids = {path: words.split()[1] for words, path in entries}
        return {path: ids[path] for path in paths if path in ids}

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
            timer = threading.Timer(_TIMEOUT_SECONDS, process.kill)
            timer.daemon = True
            timer.start()
            code = process.wait()
            timer.cancel()
            stderr.truncate()  # where git stopped writing
        words = (scratch / "stderr").read_bytes()
        if code:
            raise GitError(f"on the files in {self.folder}", words or f"exit code {code}".encode())
        self.unopened.update(shortened(os.fsdecode(path)) for path in _UNOPENED.findall(words))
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
    def reading(
        self, folder: Path, commit: str | None, ignored: Iterable[str], scratch: Path
    ) -> Iterator[SandboxedGit]:
        scratch /= "git-snapshot"
        remove(scratch)
        reader = SandboxedGit(self, folder, commit, scratch)
        try:
            self.gitdirs.make(reader.git_dir, commit, "snapshot", ignored)
            (scratch / "home").mkdir()
            (scratch / "tmp").mkdir()
            yield reader
        finally:
            remove(scratch)
