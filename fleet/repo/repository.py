"""The user's repository, reached through commit-level plumbing alone."""

import os
import re
import shlex
import tempfile
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.repo import diffs, messages
from fleet.repo.diffs import DIFF, Change
from fleet.repo.filters import ATTRIBUTES, RULES_LIMIT, Filters
from fleet.repo.git import NO_USER_CONFIG, Git, GitError, join
from fleet.repo.paths import CACHES, Paths

__all__ = ["Blob", "Change", "CommitInfo", "Merge", "Repository"]


class Blob(NamedTuple):
    id: str
    size: int


class Merge(NamedTuple):
    tree: str  # holds the conflict markers, if there are conflicts
    conflicts: list[str]


class CommitInfo(NamedTuple):
    commit: str
    parents: tuple[str, ...]
    tree: str
    subject: str
    body: str
    trailers: dict[str, str]
    date: int


class Repository:
    def __init__(self, top: Path, git_dir: Path | None = None) -> None:
        """`git_dir` is the common git folder. Given it, git never looks at `top`/.git."""
        self.top = top.resolve()
        if git_dir is None:
            git_dir = Path(Git(top)("rev-parse", "--path-format=absolute", "--git-common-dir").text)
        self.git_dir = git_dir.resolve()
        self._own_dir = self.registration(self.top) or self.git_dir
        self.held_refs: str | None = None  # the prefix of `hold`'s refs. Without one, nothing is held
        # With no working tree and no index, git finds no .gitattributes that a worker could have written.
        self.git = Git(
            self.git_dir,
            {
                "GIT_DIR": str(self._own_dir),
                "GIT_WORK_TREE": str(self.git_dir),
                "GIT_INDEX_FILE": str(self.git_dir / "fleet-has-no-index"),
            },
        )

    @classmethod
    def find(cls, folder: Path) -> "Repository | None":
        """The repository whose working tree holds `folder`."""
        try:
            return cls(Path(Git(folder)("rev-parse", "--show-toplevel").text))
        except GitError as error:
            if "not a git repository (or any" in str(error):
                return None
            raise

    @classmethod
    def create(cls, top: Path, git_dir: Path | None = None, exclude: Iterable[Path] = ()) -> "Repository":
        """Start a repository whose first commit holds the folder's files, less those that need a filter."""
        where = ("--bare", str(git_dir.absolute())) if git_dir else ()
        Git(top)("init", "--quiet", "--template=", "--initial-branch=main", *where)
        repository = cls(top, git_dir or top / ".git")
        if repository.resolve("HEAD") is None:
            git = repository.working_tree()
            left_out = Paths.below(top, (*exclude, repository.git_dir)).ignore_patterns()
            patterns = (f"--exclude={pattern}" for pattern in (*CACHES, *left_out))
            found = git("ls-files", "-z", "--others", "--exclude-standard", *patterns).fields
            filtered = repository.filters(None).needed_in(git, repository.git_dir / "fleet-attributes", found)
            files = (path for path in found if not (path in filtered or path.endswith("/")))  # or a nested repository
            git("update-index", "--add", "-z", "--stdin", stdin=join(files), env=NO_USER_CONFIG)
            message = "Record the folder as fleet found it\n"
            git("update-ref", "HEAD", repository.commit(git("write-tree").text, (), message, int(time.time())))
        return repository

    @cached_property
    def config(self) -> dict[str, str]:
        """The user's settings, without those that fleet passes to each command."""
        fields = self.git("config", "--list", "--show-scope", "-z").fields
        scoped = zip(fields[::2], fields[1::2], strict=True)
        entries = (entry.partition("\n") for scope, entry in scoped if scope != "command")
        return {key: value if separator else "true" for key, separator, value in entries}

    def registration(self, worktree: Path) -> Path | None:
        """Git's folder for a linked worktree, found without trusting the worktree's own .git."""
        path, namesake = worktree.parent.resolve() / worktree.name, self.git_dir / "worktrees" / worktree.name
        return namesake if _worktree_of(namesake) == path else self.registrations().get(path)

    def registrations(self) -> dict[Path, Path]:
        return {path: folder for folder in self.git_dir.glob("worktrees/*") if (path := _worktree_of(folder))}

    def working_tree(self) -> Git:
        """Git in the user's own checkout, with their filter programs switched off."""
        filters = (key for key in self.config if key.startswith("filter."))
        env = {"GIT_DIR": str(self._own_dir), "GIT_WORK_TREE": str(self.top)}
        return Git(self.top, env, dict.fromkeys(filters, ""))

    def resolve(self, rev: str) -> str | None:
        """The commit that `rev` names."""
        args = ("--quiet", "--verify", "--end-of-options", f"{rev}^{{commit}}")
        found = self.git("rev-parse", *args, ok=(0, 1))
        return found.text if found.code == 0 and found.text.isalnum() else None

    def tree(self, commit: str) -> str:
        return self.git("rev-parse", "--verify", "--end-of-options", f"{commit}^{{tree}}").text

    def commit(self, tree: str, parents: Sequence[str], message: str, date: int) -> str:
        """The same arguments give the same commit, so a step that is done again leaves no twin."""
        return self.hold(self._write_commit(tree, parents, message, date))

    def hold(self, id: str) -> str:
        """Give a commit or a tree a ref, so that `git gc` leaves it. Returns the id."""
        if self.held_refs:
            self.git("update-ref", self.held_refs + id, id)
        return id

    def has(self, id: str) -> bool:
        return self.git("cat-file", "-e", id, ok=(0, 1)).code == 0

    def _write_commit(self, tree: str, parents: Sequence[str], message: str, date: int) -> str:
        env = {}
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = self.config.get("user.name") or "fleet"
            env[f"GIT_{role}_EMAIL"] = self.config.get("user.email") or "fleet@localhost"
            env[f"GIT_{role}_DATE"] = f"@{date} +0000"
        options = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
        return self.git("commit-tree", *options, tree, stdin=message.encode(errors="replace"), env=env).text

    def changes(self, a: str, b: str) -> list[Change]:
        """Between two commits or trees. A rename is a deletion and an addition."""
        return diffs.changes(self.git, a, b)

    def diff(self, a: str, b: str, limit: int) -> str:
        """A patch of about `limit` bytes. One that is cut lists every file, and says how to see the rest."""
        apart = self.config.get("core.bare") == "true" and self._own_dir == self.git_dir
        return diffs.diff(self.git, a, b, limit, f"git --git-dir={shlex.quote(str(self.git_dir))}" if apart else "git")

    def read(self, commit: str, path: str) -> bytes | None:
        """A file's content; None if the commit has no file there. A link is followed, inside the commit only."""
        found = self.git("cat-file", "--batch", "--follow-symlinks", "-z", stdin=join([f"{commit}:{path}"]))
        header, _, content = found.data.partition(b"\n")
        return content[:-1] if re.fullmatch(rb"[0-9a-f]+ blob \d+", header) else None

    def files(self, commit: str) -> list[str]:
        return self.git("ls-tree", "-r", "-z", "--name-only", commit).fields

    def blobs(self, commit: str) -> dict[str, Blob]:
        entries = (entry.split("\t", 1) for entry in self.git("ls-tree", "-r", "-z", "--long", commit).fields)
        details = {path: words.split() for words, path in entries}
        return {path: Blob(id, int(size)) for path, (_, _, id, size) in details.items() if size.isdigit()}

    def submodules(self, commit: str) -> list[str]:
        entries = self.git("ls-tree", "-r", "-d", "-z", commit).fields
        return [entry.partition("\t")[2] for entry in entries if entry.startswith("160000")]

    def filters(self, commit: str | None) -> Filters:
        """The user's rules on filters, with those that a commit of theirs holds."""
        files = self.files(commit) if commit else []
        contents = {path: self.read(commit or "", path) for path in files if os.path.basename(path) == ATTRIBUTES}
        committed = {path: os.fsdecode(content[:RULES_LIMIT]) for path, content in contents.items() if content}
        return Filters.load(self.config, self.top, self.git_dir, committed)

    def filtered_files(self, commit: str) -> dict[str, str]:
        """The filter of each file, in a commit of the user's, whose changes fleet could not commit."""
        if not (filters := self.filters(commit)).mention_a_filter:
            return {}
        with tempfile.TemporaryDirectory(prefix="fleet-index-") as folder:
            # With an empty working tree, git takes the .gitattributes files from the index.
            env = {"GIT_DIR": str(self._own_dir), "GIT_WORK_TREE": folder, "GIT_INDEX_FILE": f"{folder}/index"}
            git = Git(Path(folder), env)
            git("read-tree", commit)
            return filters.needed_in(git, Path(folder, "personal"), self.files(commit))

    def contains_text(self, commit: str, text: str) -> bool:
        """Whether a file of the commit holds `text`, which may be a secret and so stays out of argv."""
        wanted = os.fsencode(text)
        line = max(wanted.split(b"\n"), key=len)  # git searches line by line
        found = self.git("grep", "--no-color", "-lzF", "-f", "-", commit, "--", stdin=line, ok=(0, 1)).fields
        return any(wanted in self.git("cat-file", "blob", name).data for name in found)

    def is_ancestor(self, a: str, b: str) -> bool:
        return a == b or self.git("merge-base", "--is-ancestor", a, b, ok=(0, 1)).code == 0

    def merge(self, ours: str, theirs: str) -> Merge:
        options = ("--write-tree", "-z", "--name-only", "--allow-unrelated-histories")
        result = self.git("merge-tree", *options, ours, theirs, ok=(0, 1))
        if not result.fields:
            raise FleetError(f"git cannot merge {ours} and {theirs}: one of them is not a commit.")
        tree, *rest = result.fields
        if result.code == 0:
            return Merge(tree, [])
        conflicts = rest[: rest.index("")]
        # A folder that was renamed two ways conflicts in no file; the first message names it after a count.
        return Merge(self.hold(tree), conflicts or [rest[2]])

    def cherry_pick(self, commit: str, onto: str) -> Merge:
        """Cherry-pick. A stand-in for `onto` makes the commit's parent the merge base."""
        parent = self.resolve(f"{commit}^")
        stand_in = self._write_commit(f"{onto}^{{tree}}", [parent] if parent else [], "Stand-in\n", 0)
        return self.merge(stand_in, commit)

    def restore(self, tree: str, source: str, paths: Iterable[str]) -> str:
        """`tree`, with these files and folders as `source` has them."""
        wanted = Paths(paths)
        fields = self.git(*DIFF, "-z", "--raw", tree, source, "--").fields
        entries = []
        for raw, path in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, blob, _ = raw.split()
            if path in wanted:
                entries.append(f"{mode} {blob}\t{path}")
        if not entries:
            return self.tree(tree)
        with tempfile.TemporaryDirectory(prefix="fleet-index-") as folder:
            env = {"GIT_INDEX_FILE": f"{folder}/index"}
            self.git("read-tree", tree, env=env)
            self.git("update-index", "-z", "--index-info", stdin=join(entries), env=env)
            return self.git("write-tree", env=env).text

    def log(self, revs: Sequence[str], exclude: Sequence[str] = ()) -> list[CommitInfo]:
        """First parents only, oldest first."""
        options = ("--first-parent", "--date-order", "--reverse", "--no-commit-header", "--stdin")
        wanted = "".join(f"{rev}\n" for rev in (*revs, *(f"^{rev}" for rev in exclude)))
        found = self.git("rev-list", *options, "--format=%H %T %ct %P%n%B%x00", stdin=os.fsencode(wanted))
        entries = []
        for record in found.data.decode(errors="replace").split("\0\n")[:-1]:
            header, _, text = record.partition("\n")
            commit, tree, date, *parents = header.split()
            entries.append(CommitInfo(commit, tuple(parents), tree, *messages.parse(text), int(date)))
        return entries

    def uncommitted(self, exclude: Sequence[Path] = ()) -> list[str]:
        """What the user has changed or added in their checkout, and a worker would not see."""
        options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=all", "--untracked-files=all")
        found = self.working_tree()("status", *options, "--", *Paths.below(self.top, exclude).exclusions())
        return [entry[3:] for entry in found.fields]

    def ignore_rules(self) -> str:
        """The user's ignore patterns that no commit holds."""
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
        personal = os.path.expanduser(self.config.get("core.excludesfile", default))
        files = (self.top / personal, self.git_dir / "info" / "exclude")
        return "\n".join(read_text(file.resolve(), 1 << 20) or "" for file in files)


def _worktree_of(registration: Path) -> Path | None:
    try:
        pointer = os.fsdecode((registration / "gitdir").read_bytes()).removesuffix("\n")
    except (FileNotFoundError, NotADirectoryError):  # there is none, or another thread is removing it
        return None
    return Path(os.path.normpath(registration / pointer)).parent
