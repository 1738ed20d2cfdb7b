"""The remote `origin`: fetching from it, and pushing without overwriting anyone's commits.

Each push also sets refs/fleet-pushed/<branch> there, in the same transaction. So `origin` itself knows where fleet left
a branch, whichever checkout asks, and whenever a process died.
"""

import os

from fleet.base.errors import FleetError
from fleet.base.text import one_line
from fleet.github.account import Account
from fleet.repo.git import Git, GitError
from fleet.repo.lfs import pointers_in
from fleet.repo.repository import Repository

_HEADS, _PUSHED = "refs/heads/", "refs/fleet-pushed/"
_TRANSPORT = ("GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_PROXY_")  # variables that fleet's git otherwise drops
_HELPER = '!f() { echo username=x-access-token; echo "password=$FLEET_GIT_TOKEN"; }; f'
_OBJECTS_AT_ONCE = 1000  # on one command line
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--no-write-fetch-head")
_PUSH = ("push", "--quiet", "--atomic", "--no-follow-tags", "--recurse-submodules=no", "--no-signed")


class Origin:
    """A repository's `origin`. If that is on the account's GitHub, by HTTPS, git logs in with the token."""

    def __init__(self, repository: Repository, account: Account) -> None:
        if "remote.origin.url" not in repository.config:
            raise FleetError(f"{repository.top} has no remote `origin`. Add it: `git remote add origin URL`.")
        self._repository = repository
        env = {name: value for name, value in os.environ.items() if name.startswith(_TRANSPORT)}
        settings = {}
        urls = (repository.git("remote", "get-url", *flag, "origin").text for flag in ((), ("--push",)))
        if any(url.lower().startswith(f"{account.site.lower()}/") for url in urls):
            env["FLEET_GIT_TOKEN"] = account.token
            settings = {
                "credential.helper": "",  # or git would have the user's own helpers store the token
                f"credential.{account.site}.helper": _HELPER,
                "http.followRedirects": "false",
            }
        self._git = Git(repository.top, {**env, "GIT_DIR": str(repository.git_dir)}, settings)

    def upstream_of(self, name: str) -> str:
        """Return the name on `origin` of a branch that is named here, such as `main` or `origin/main`."""
        config, local = self._repository.config, name.removeprefix(_HEADS)
        if config.get(f"branch.{local}.remote") == "origin":
            return config.get(f"branch.{local}.merge", local).removeprefix(_HEADS)
        return local.removeprefix("refs/").removeprefix("remotes/").removeprefix("origin/")

    def fetch(self, branch: str) -> str | None:
        """Fetch a branch, and return its remote-tracking name. None if `origin` has no such branch."""
        if not self._refs(_HEADS + branch):
            return None
        short, full = f"origin/{branch}", f"refs/remotes/origin/{branch}"
        self._reach(*_FETCH, "origin", f"+{_HEADS}{branch}:{full}")
        is_ambiguous = any(self._repository.resolve(f"refs/{kind}/{short}") for kind in ("heads", "tags"))
        return full if is_ambiguous else short

    def require_replaceable(self, branch: str, by: str, *, committer: str | None = None) -> dict[str, str]:
        """Refuse if putting `by` on the branch would drop commits that fleet did not push, for this committer if given.

        Returns the branch's two refs on `origin`, as they were judged.
        """
        head, pushed = _HEADS + branch, _PUSHED + branch
        there = self._refs(head, pushed)
        if tip := there.get(head):
            if not self._repository.has(tip):
                self._reach(*_FETCH, "--refmap=", "origin", head)
            is_own = tip == there.get(pushed) and committer in (None, self._committer(tip))
            if not (is_own or self._repository.is_ancestor(tip, by)):
                raise FleetError(
                    f"The branch {branch} on origin is at {tip[:12]}, which fleet did not push for you, so nothing "
                    "was pushed. Merge, rename or delete that branch, then try again."
                )
        return there

    def push(self, commit: str, branch: str, base: str) -> None:
        """Make the branch on `origin` this commit, unless that would drop commits which are not fleet's.

        `base` is the branch there, fetched already, that the commit builds on.
        """
        head, pushed = _HEADS + branch, _PUSHED + branch
        there = self.require_replaceable(branch, commit, committer=self._committer(commit))
        self._upload_lfs_objects(commit, f"refs/remotes/origin/{base}")
        leases = (f"--force-with-lease={ref}:{there.get(ref, '')}" for ref in (head, pushed))
        try:
            self._git(*_PUSH, *leases, "origin", f"{commit}:{head}", f"{commit}:{pushed}")
        except GitError as error:
            raise FleetError(
                f"The push of {branch} to origin was rejected, so no pull request was opened or changed. "
                f"Mend the cause, then try again: {one_line(str(error), 1000)}"
            ) from None

    def _upload_lfs_objects(self, commit: str, since: str) -> None:
        """Do what git-lfs's pre-push hook would, which fleet does not run. The server skips an object that it has."""
        repository = self._repository
        if not repository.filters(commit).mention_a_filter:
            return
        commits = repository.git("rev-list", commit, f"^{since}", "--").text.split()
        pointers = {pointer for each in commits for pointer in pointers_in(repository, each).values()}
        pointers -= set(pointers_in(repository, str(repository.resolve(since))).values())
        ids = sorted(pointer.oid for pointer in pointers if pointer.size)
        try:
            for start in range(0, len(ids), _OBJECTS_AT_ONCE):
                self._git("lfs", "push", "--object-id", "origin", *ids[start : start + _OBJECTS_AT_ONCE])
        except GitError as error:
            raise FleetError(
                "The work has files in Git LFS, and `git lfs push` could not upload them, so nothing was pushed. "
                f"Mend the cause, then try again: {one_line(str(error), 1000)}"
            ) from None

    def _committer(self, commit: str) -> str:
        """Return who made a commit. A colleague's fleet may have the same name, and so the same branch."""
        return self._repository.git("rev-list", "-1", "--no-commit-header", "--format=%ce", commit, "--").text

    def _refs(self, *names: str) -> dict[str, str]:
        lines = (line.split("\t") for line in self._reach("ls-remote", "origin", *names).splitlines())
        return {ref: commit for commit, ref in lines if ref in names}

    def _reach(self, *args: str) -> str:
        try:
            return self._git(*args).text
        except GitError as error:
            fix = "Check its URL, and that git can log in there with no prompt"
            raise FleetError(f"Fleet could not read from origin. {fix}: {one_line(str(error), 1000)}") from None


def changes_to_workflows(repository: Repository, onto: str, tip: str) -> list[str]:
    """List the paths under .github/ that the branch changes, in all or in any one commit, even if undone later."""
    commits = repository.git("rev-list", tip, f"^{onto}", "--").text.split()
    pairs = "".join(f"{line}\n" for line in (*commits, f"{tip} {onto}"))
    options = ("-r", "-c", "-z", "--root", "--name-only", "--no-commit-id", "--no-renames", "--ignore-submodules=none")
    paths = repository.git("diff-tree", "--stdin", *options, stdin=pairs.encode()).fields
    return sorted({path for path in paths if path.partition("/")[0].casefold() == ".github"})
