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
_MAX_TIPS = 64


def pack(repository: Repository, commit: str, theirs: Sequence[str], bundle: Path, others: Sequence[str] = ()) -> None:
    """Write a bundle of the commit, its tags, the commits `others` and their history, less what `theirs` contain.

    The bundle is made from a private git folder, so that no ref of the user's is touched.
    """
    asked = "".join(f"{tip}\n" for tip in theirs).encode()
    answers = repository.git("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=asked).text.splitlines()
    known = [f"^{line.split()[0]}" for line in answers if line.endswith(" commit")]
    tags = repository.git("for-each-ref", "--format=%(objectname) %(refname)", f"--merged={commit}", "refs/tags")
    private = bundle.with_name(f"{bundle.name}.git")
    try:
        GitDirs(repository, False, None).make(private, commit, _TIP.removeprefix("refs/heads/"), ())
        (private / "packed-refs").write_bytes(tags.data + "".join(f"{id} {_TIP}-{id}\n" for id in others).encode())
        git = Git(private, {"GIT_DIR": str(private), **NO_USER_CONFIG})
        git("bundle", "create", "--quiet", str(bundle), "--branches", "--tags", *known)
    except GitError as error:
        if not repository.is_partial_clone:
            raise
        raise FleetError(
            f"{repository.top} is a partial clone, and lacks files of the history that a node must be sent. "
            "Set `repo` to a clone made without --filter; one made with --depth will do."
        ) from error
    finally:
        remove(private)


def unpack(repository: Repository, bundle: Path) -> list[list[str]]:
    """Add a bundle's objects to the repository, and return the id and the name of each of its refs."""
    return [line.split(" ", 1) for line in repository.git("bundle", "unbundle", str(bundle)).text.splitlines()]


def keep(repository: Repository, bundle: Path) -> None:
    """Unpack a bundle into a repository of fleet's own, which also gets its tags, and a ref that `tips` finds."""
    refs = {f"{_KEPT}/{id}" if name.startswith(_TIP) else name: id for id, name in unpack(repository, bundle)}
    repository.git("update-ref", "--stdin", stdin="".join(f"update {r} {id}\n" for r, id in refs.items()).encode())


def tips(repository: Repository, *wanted: str) -> list[str] | None:
    """List the latest commits that `keep` has received, which a bundle may leave out. None if it has `wanted`."""
    # It must be reachable too: an interrupted `keep` can leave a commit without the objects that it needs.
    asked = "".join(f"{id}\n" for id in wanted).encode()
    unreached = repository.git("rev-list", "-1", "--stdin", "--not", "--all", stdin=asked, ok=(0, 128))
    if not (unreached.code or unreached.data):
        return None
    options = ("--format=%(objectname)", "--sort=-committerdate", f"--count={_MAX_TIPS}")
    return repository.git("for-each-ref", *options, _KEPT).text.split()
