"""Commits as git bundles, for a machine that shares no disk with this one."""

from collections.abc import Sequence
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.repo.git import NO_USER_CONFIG, Git, GitError
from fleet.repo.gitdirs import GitDirs
from fleet.repo.repository import Repository

_TIP = "refs/heads/sent"
_KEPT = "refs/fleet-received"
_MOST_TIPS = 64


def pack(repository: Repository, commit: str, theirs: Sequence[str], bundle: Path) -> None:
    """The commit, with its history and tags, less what the commits `theirs` hold. No ref of the user's is touched."""
    asked = "".join(f"{tip}\n" for tip in theirs).encode()
    answers = repository.git("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=asked).text.splitlines()
    known = [f"^{line.split()[0]}" for line in answers if line.endswith(" commit")]
    tags = repository.git("for-each-ref", "--format=%(objectname) %(refname)", f"--merged={commit}", "refs/tags")
    private = bundle.with_name(f"{bundle.name}.git")
    try:
        GitDirs(repository, remaps=False).make(private, commit, _TIP.removeprefix("refs/heads/"), ())
        (private / "packed-refs").write_bytes(tags.data)
        git = Git(private, {"GIT_DIR": str(private), **NO_USER_CONFIG})
        git("bundle", "create", "--quiet", str(bundle), _TIP, "--tags", *known)
    except GitError as error:
        if not any(key.endswith((".promisor", ".partialclone")) for key in repository.config):
            raise
        raise FleetError(
            f"{repository.top} is a partial clone, and lacks files of the history that a node must be sent. "
            "Set `repo` to a clone made without --filter; one made with --depth will do."
        ) from error
    finally:
        remove(private)


def unpack(repository: Repository, bundle: Path) -> list[list[str]]:
    """Add its objects. Returns the object and the name of each of its refs."""
    return [line.split(" ", 1) for line in repository.git("bundle", "unbundle", str(bundle)).text.splitlines()]


def keep(repository: Repository, bundle: Path) -> None:
    """The same for a repository of fleet's own, which gets the tags, and a ref that `tips` finds."""
    refs = {f"{_KEPT}/{id}" if name == _TIP else name: id for id, name in unpack(repository, bundle)}
    repository.git("update-ref", "--stdin", stdin="".join(f"update {r} {id}\n" for r, id in refs.items()).encode())


def tips(repository: Repository) -> list[str]:
    """The latest commits that were kept."""
    options = ("--format=%(objectname)", "--sort=-committerdate", f"--count={_MOST_TIPS}")
    return repository.git("for-each-ref", *options, _KEPT).text.split()


def holds(repository: Repository, commit: str) -> bool:
    """Whole, with all that it needs: an interrupted `keep` can leave objects that no ref reaches."""
    return bool(repository.resolve(commit)) and not repository.git("rev-list", "-1", commit, "--not", "--all").text
