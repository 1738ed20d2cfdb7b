"""The user's repository, reached through commit-level plumbing alone."""

import contextlib
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.repo import diffs, merge_attributes, messages, trees
from fleet.repo.diffs import DIFF, Change
from fleet.repo.filters import ATTRIBUTES, RULES_LIMIT, Filters
from fleet.repo.git import NO_USER_CONFIG, Git, join
from fleet.repo.paths import CACHES, Paths

__all__ = ["Change", "CommitInfo", "Repository"]

_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_FAR_FUTURE = 4_000_000_000  # seconds since 1970
_TWO_POINTERS = re.compile(rb"version \S+\s+oid sha256:\w{64}\s+(?:size \d+\s+)?oid sha256:")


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


class Repository:
    """A git repository. `top` is its working tree, and `git_dir` the git folder that all its worktrees share."""

    def __init__(self, top: Path, git_dir: Path | None = None) -> None:
        """Open the repository at `top`. If `git_dir` is given, git never looks at `top`/.git."""
        self.top = top.resolve()
        if git_dir is None:
            git_dir = Path(Git(top)("rev-parse", "--path-format=absolute", "--git-common-dir").text)
        self.git_dir = git_dir.resolve()
        self._own_dir = self.admin_dir(self.top) or self.git_dir  # the one with the HEAD and index of `top`
        self.held_refs: str | None = None  # the prefix of `hold`'s refs. Without one, nothing is held
        self.base: str | None = None  # the fleet's base commit, whose attributes hold in every merge
        self._trees: dict[str, str] = {}  # by commit, as far as they are known, which spares git processes
        self._parents: dict[str, tuple[str, ...]] = {}
        # With no working tree and no index, git finds no .gitattributes that a worker could have written.
        self._no_index = str(self.git_dir / "fleet-has-no-index")
        self.git = self._git_in(self.git_dir, GIT_INDEX_FILE=self._no_index)

    def _git_in(self, work_tree: Path, settings: Mapping[str, str] = {}, **env: str) -> Git:
        return Git(work_tree, {"GIT_DIR": str(self._own_dir), "GIT_WORK_TREE": str(work_tree), **env}, settings)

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
        """The user's git settings, without those that fleet passes to each command."""
        fields = self.git("config", "--list", "--show-scope", "-z").fields
        scoped = zip(fields[::2], fields[1::2], strict=True)
        entries = (entry.partition("\n") for scope, entry in scoped if scope != "command")
        return {key: value if separator else "true" for key, separator, value in entries}

    @property
    def is_partial_clone(self) -> bool:
        return any(key.endswith(".promisor") or key == "extensions.partialclone" for key in self.config)

    def admin_dir(self, worktree: Path) -> Path | None:
        """Return a linked worktree's folder in .git/worktrees, without trusting the worktree's own .git."""
        path, same_name = worktree.parent.resolve() / worktree.name, self.git_dir / "worktrees" / worktree.name
        return same_name if worktree_of(same_name) == path else self.admin_dirs().get(path)

    def admin_dirs(self) -> dict[Path, Path]:
        """Map each linked worktree's path to its folder in .git/worktrees."""
        return {path: folder for folder in self.git_dir.glob("worktrees/*") if (path := worktree_of(folder))}

    def working_tree(self) -> Git:
        """Return a git that runs in the user's own working tree, with their filter programs switched off."""
        return self._git_in(self.top, {key: "" for key in self.config if key.startswith("filter.")})

    def current_branch(self) -> str:
        """Return the branch that the user has checked out, or HEAD if there is none."""
        return self.git("symbolic-ref", "--quiet", "--short", "HEAD", ok=(0, 1)).text or "HEAD"

    def is_branch(self, name: str) -> bool:
        return self.git("show-ref", "--verify", "--quiet", f"refs/heads/{name}", ok=(0, 1)).code == 0

    def resolve(self, rev: str) -> str | None:
        """Return the commit that `rev` names, if there is one."""
        args = ("--quiet", "--verify", "--end-of-options", f"{rev}^{{commit}}")
        found = self.git("rev-parse", *args, ok=(0, 1))
        return found.text if found.code == 0 and found.text.isalnum() else None

    def tree(self, commit: str) -> str:
        if not (tree := self._trees.get(commit)):
            tree = self.git("rev-parse", "--verify", "--end-of-options", f"{commit}^{{tree}}").text
            if _ID.fullmatch(commit) and commit != tree:  # a name may move, and for a tree this tests that it exists
                self._trees[commit] = tree
        return tree

    def info(self, commit: str) -> CommitInfo:
        """Return the parents, the tree and the message of one commit, which must have a parent."""
        return self.log([commit], [f"{commit}^"])[-1]

    def date(self, *commits: str) -> int:
        """Return when the latest of these commits was made, in seconds since 1970."""
        return max(map(int, self.git("rev-list", "--no-walk", "--timestamp", *commits).text.split()[::2]))

    def commit(self, tree: str, parents: Sequence[str], message: str, date: int) -> str:
        """Create a commit and `hold` it. The same arguments give the same commit, so a redone step adds none."""
        commit = self.hold(self._write_commit(tree, parents, message, date))
        if all(map(_ID.fullmatch, (tree, *parents))):
            self._trees[commit], self._parents[commit] = tree, tuple(parents)
        return commit

    @property
    def signs(self) -> bool:
        """Whether the user's git signs its commits."""
        return self.config.get("commit.gpgsign", "").lower() not in ("", "false", "no", "off", "0")

    def sign(self, commit: str, parent: str) -> str:
        """Return a signed copy of one of fleet's commits, on `parent`. It runs the user's signing program."""
        header, _, text = self.git("cat-file", "commit", commit).data.decode(errors="replace").partition("\n\n")
        date = int(header.split()[-2])  # the committer's line is the last
        # From the top, where a relative user.signingKey is found when the user commits.
        git = Git(self.top, {"GIT_DIR": str(self._own_dir)}, may_prompt=True)
        signed = git(
            "commit-tree", "-S", "-p", parent, self.tree(commit), stdin=text.encode(), env=self._identity(date)
        )
        return self.hold(signed.text)

    def hold(self, id: str) -> str:
        """Give a commit or a tree a ref, so that `git gc` leaves it. Returns the id."""
        if self.held_refs:
            self.git("update-ref", self.held_refs + id, id)
        return id

    def has(self, id: str) -> bool:
        return self.git("cat-file", "-e", id, ok=(0, 1)).code == 0

    def _identity(self, date: int) -> dict[str, str]:
        env = {}
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = self.config.get("user.name") or "fleet"
            env[f"GIT_{role}_EMAIL"] = self.config.get("user.email") or "fleet@localhost"
            env[f"GIT_{role}_DATE"] = f"@{date} +0000"
        return env

    def _write_commit(self, tree: str, parents: Sequence[str], message: str, date: int) -> str:
        env = self._identity(date)
        options = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
        message = messages.with_sign_off_of(f"{env['GIT_AUTHOR_NAME']} <{env['GIT_AUTHOR_EMAIL']}>", message)
        return self.git("commit-tree", *options, tree, stdin=message.encode(errors="replace"), env=env).text

    def changes(self, a: str, b: str) -> list[Change]:
        """List the paths that differ between two commits or trees. A rename is a deletion and an addition."""
        return diffs.changes(self.git, a, b)

    def diff(self, a: str, b: str, limit: int) -> str:
        """Return a patch of about `limit` bytes. One that is cut lists every file, and says how to see the rest."""
        is_bare = self.config.get("core.bare") == "true" and self._own_dir == self.git_dir
        command = f"git --git-dir={shlex.quote(str(self.git_dir))}" if is_bare else "git"
        return diffs.diff(self.git, a, b, limit, command)

    def write_diff(self, a: str, b: str, file: IO[bytes]) -> None:
        """Write the whole patch, with every file as text."""
        with self.git.stream(*DIFF, "-p", "--text", a, b, "--") as patch:
            shutil.copyfileobj(patch, file)

    def read(self, commit: str, path: str) -> bytes | None:
        """Return a file's content, or None if the commit has no such file. Links are followed inside the commit."""
        found = self.git("cat-file", "--batch", "--follow-symlinks", "-z", stdin=join([f"{commit}:{path}"]))
        header, _, content = found.data.partition(b"\n")
        return content[:-1] if re.fullmatch(rb"[0-9a-f]+ blob \d+", header) else None

    def settings_in(self, commit: str, path: str) -> dict[str, str]:
        """Return the settings in a commit's file of git's config format.

        A worker may have written it, so no file that it includes is read.
        """
        listed = self.git("config", "-z", "--list", "--no-includes", "--blob", f"{commit}:{path}", ok=range(256))
        return dict(entry.partition("\n")[::2] for entry in listed.fields)

    def files(self, commit: str) -> list[str]:
        return self.git("ls-tree", "-r", "-z", "--name-only", commit).fields

    def blobs(self, commit: str) -> dict[str, Blob]:
        entries = trees.entries(self.git, commit, "--long")
        return {path: Blob(entry.id, int(entry.size)) for path, entry in entries.items() if entry.size.isdigit()}

    def filters(self, commit: str | None) -> Filters:
        """Return the user's rules on content filters, with the .gitattributes files of a commit of theirs."""
        files = self.files(commit) if commit else []
        contents = {path: self.read(commit or "", path) for path in files if os.path.basename(path) == ATTRIBUTES}
        committed = {path: os.fsdecode(content[:RULES_LIMIT]) for path, content in contents.items() if content}
        personal, local = self._uncommitted_rules("attributes", "core.attributesfile", "info/attributes")
        settings = (re.fullmatch(r"filter\.(.+)\.(clean|process|required)", key) for key in self.config)
        configured = {found[1] for found in settings if found and self.config[found[0]] not in ("", "false")}
        return Filters(committed, local, personal, sorted(configured))

    def filtered_files(self, commit: str) -> dict[str, str]:
        """Return the filter of each file, in a commit of the user's, whose changes fleet could not commit."""
        if not (filters := self.filters(commit)).mention_a_filter:
            return {}
        with tempfile.TemporaryDirectory(prefix="fleet-index-") as folder:
            # With an empty working tree, git takes the .gitattributes files from the index.
            git = self._git_in(Path(folder), GIT_INDEX_FILE=f"{folder}/index")
            git("read-tree", commit)
            return filters.needed_in(git, Path(folder, "personal"), self.files(commit))

    def contains_text(self, commit: str, text: str) -> bool:
        """Whether a file of the commit contains `text`, which may be a secret and so stays out of argv."""
        wanted = os.fsencode(text)
        line = max(wanted.split(b"\n"), key=len)  # git searches line by line
        found = self.git("grep", "--no-color", "-lzF", "-f", "-", commit, "--", stdin=line, ok=(0, 1)).fields
        return any(wanted in self.git("cat-file", "blob", name).data for name in found)

    def is_ancestor(self, a: str, b: str) -> bool:
        is_known = a == b or a in self._parents.get(b, ())
        return is_known or self.git("merge-base", "--is-ancestor", a, b, ok=(0, 1)).code == 0

    @cached_property
    def merge_rules(self) -> dict[str, bytes]:
        """The base commit's .gitattributes files, if they have a say in merges."""
        return merge_attributes.committed_rules(self.git, self.base) if self.base else {}

    @contextlib.contextmanager
    def _git_for_merges(self, rules: Mapping[str, bytes]) -> Iterator[Git]:
        with merge_attributes.work_tree_of(rules) as folder:
            yield self._git_in(folder, merge_attributes.merge_settings(self.config), GIT_INDEX_FILE=self._no_index)

    def not_merged_by_line(self, paths: Iterable[str]) -> dict[str, str]:
        """Return those of these files in which attributes let a conflict leave no markers, each with the reason."""
        with self._git_for_merges(self.merge_rules) as git:
            fields = git("check-attr", "-z", "--stdin", "merge", stdin=join(paths)).fields
        values = zip(fields[::3], fields[2::3], strict=True)
        return {path: why for path, value in values if (why := merge_attributes.why_not_by_line(value, self.config))}

    def merge(self, ours: str, theirs: str, rules: Mapping[str, bytes] | None = None) -> Merge:
        """Merge two commits into a tree, with no new commit. `rules` stand in for `merge_rules`."""
        options = ("--write-tree", "-z", "--name-only", "--allow-unrelated-histories")
        rules = self.merge_rules if rules is None else rules
        with self._git_for_merges(rules) as git:
            result = git("merge-tree", *options, ours, theirs, ok=(0, 1))
        if not result.fields:
            raise FleetError(f"git cannot merge {ours} and {theirs}: one of them is not a commit.")
        tree, *rest = result.fields
        # A folder that was renamed two ways conflicts in no file; the first message names it after a count.
        conflicts = (rest[: rest.index("")] or [rest[2]]) if result.code else []
        if any(b"union" in text for text in rules.values()) and (spoilt := self._united_pointers(tree, ours, theirs)):
            tree, conflicts = self.restore(tree, ours, spoilt), sorted({*conflicts, *spoilt})
        return Merge(self.hold(tree) if conflicts else tree, conflicts)

    def _united_pointers(self, tree: str, *sides: str) -> list[str]:
        """Return the files of a merged tree in which a union has made one LFS pointer of two."""
        ours, theirs = ({change.path for change in self.changes(side, tree)} for side in sides)
        return [path for path in ours & theirs if _TWO_POINTERS.match(self.read(tree, path) or b"")]

    def cherry_pick(self, commit: str, onto: str) -> Merge:
        """Apply a commit's changes to `onto`. A stand-in for `onto` makes the commit's parent the merge base."""
        parent = self.resolve(f"{commit}^")
        return self.merge(self.stand_in(onto, [parent] if parent else []), commit)

    def stand_in(self, commit: str, parents: Sequence[str]) -> str:
        """Return a commit with the same files and other parents, which decide a merge's base. It is not held.

        Git looks for a base from the newest commit down. With an early date, it would read the whole history first.
        """
        return self._write_commit(f"{commit}^{{tree}}", parents, "Stand-in\n", _FAR_FUTURE)

    def restore(self, tree: str, source: str, paths: Iterable[str]) -> str:
        """Return `tree` with these files and folders as `source` has them."""
        wanted = Paths(paths)
        fields = self.git(*DIFF, "-z", "--raw", tree, source, "--").fields
        entries = []
        for raw, path in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, blob, _ = raw.split()
            if path in wanted:
                entries.append(f"{mode} {blob}\t{path}")
        return self.with_entries(tree, entries) if entries else self.tree(tree)

    def with_entries(self, tree: str, entries: Iterable[str]) -> str:
        """Return `tree` with these entries, each as `git update-index --index-info` reads it."""
        return self.edited(tree, "update-index", "-z", "--index-info", stdin=join(entries))

    def edited(self, tree: str, *command: str, stdin: bytes | BinaryIO) -> str:
        """Return what a git command that works on the index makes of `tree`. The user's index is left alone."""
        with tempfile.TemporaryDirectory(prefix="fleet-index-") as folder:
            env = {"GIT_INDEX_FILE": f"{folder}/index"}
            self.git("read-tree", tree, env=env)
            self.git(*command, stdin=stdin, env=env)
            return self.git("write-tree", env=env).text

    def log(self, revs: Sequence[str], exclude: Sequence[str] = (), *, all_parents: bool = False) -> list[CommitInfo]:
        """List the commits that lead to `revs` and not to `exclude`, oldest first. By default, by first parents."""
        if set(revs) <= set(exclude):
            return []
        order = ("--topo-order",) if all_parents else ("--first-parent", "--date-order")
        options = (*order, "--reverse", "--no-commit-header", "--stdin")
        wanted = "".join(f"{rev}\n" for rev in (*revs, *(f"^{rev}" for rev in exclude)))
        found = self.git("rev-list", *options, "--format=%H %T %P%n%B%x00", stdin=os.fsencode(wanted))
        entries = []
        for record in found.data.decode(errors="replace").split("\0\n")[:-1]:
            header, _, text = record.partition("\n")
            commit, tree, *parents = header.split()
            entries.append(CommitInfo(commit, tuple(parents), tree, *messages.parse(text)))
        return entries

    def uncommitted(self, exclude: Sequence[Path] = ()) -> list[str]:
        """List what the user has changed or added in their working tree, which a worker would not see."""
        options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty", "--untracked-files=all")
        found = self.working_tree()("status", *options, "--", *Paths.below(self.top, exclude).exclusions())
        return [entry[3:] for entry in found.fields]

    def ignore_rules(self) -> str:
        """Return the user's ignore patterns that no commit holds."""
        return "\n".join(self._uncommitted_rules("ignore", "core.excludesfile", "info/exclude"))

    def _uncommitted_rules(self, name: str, setting: str, local: str) -> list[str]:
        """Read the user's personal file of rules (`setting`, or else ~/.config/git/`name`), then the repository's."""
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", name)
        files = (self.top / os.path.expanduser(self.config.get(setting, default)), self.git_dir / local)
        return [read_text(file.resolve(), RULES_LIMIT) or "" for file in files]


def worktree_of(admin_dir: Path) -> Path | None:
    """Return the path of the worktree to which a folder in .git/worktrees belongs."""
    try:
        pointer = os.fsdecode((admin_dir / "gitdir").read_bytes()).removesuffix("\n")
    except (FileNotFoundError, NotADirectoryError):  # there is none, or another thread is removing it
        return None
    return Path(os.path.normpath(admin_dir / pointer)).parent
