"""What a commit's checkout needs and this machine lacks, with the git command that fetches it."""

import shlex
from collections.abc import Iterator, Sequence

from fleet.base.errors import FleetError
from fleet.base.text import one_line, some, visible
from fleet.repo import lfs
from fleet.repo.repository import Repository
from fleet.repo.submodules import Submodule, Submodules, gitlinks


def require_complete(repository: Repository, commit: str, subject: str = "the base commit") -> None:
    """Refuse a commit, given by its id, that cannot be checked out whole from what the user has fetched."""
    if fault := _unfetched_files(repository, commit, subject, repository):
        raise FleetError(fault)
    submodules = Submodules(repository).of(commit, gitlinks(repository, commit))
    faults = list(missing_submodules(repository, commit, submodules, subject))
    faults += filter(None, [missing_content(repository, commit, subject, repository)])
    for each in submodules:
        if clone := each.clone:
            parts = (clone, each.commit, f"the submodule {one_line(each.path)}", repository)
            faults += filter(None, [_unfetched_files(*parts) or missing_content(*parts)])
    if faults:
        raise FleetError("\n".join(faults))


def missing_submodules(
    repository: Repository, commit: str, submodules: Sequence[Submodule], subject: str
) -> Iterator[str]:
    """Yield a refusal for the submodules whose pinned commits no clone has, one for each command that is needed."""
    if not (missing := [each for each in submodules if each.is_missing]):
        return
    head = repository.resolve("HEAD")
    pinned, at_head = gitlinks(repository, commit), gitlinks(repository, head) if head else {}
    by_command: dict[str, list[Submodule]] = {}
    for each in missing:
        outermost = next(path for path in pinned if f"{each.path}/".startswith(f"{path}/"))
        command = "git submodule update --init --recursive"
        if at_head.get(outermost) != pinned[outermost]:
            command = f"git checkout --detach {commit} && {command} && git checkout -"
            if clone := Submodules(repository).checked_out(each.path):
                command = f"{_git(clone, repository)} fetch {_remote(clone)} {each.commit}"
        by_command.setdefault(command, []).append(each)
    for command, group in by_command.items():
        first, paths = group[0], some([each.path for each in group])
        where = f" -C {shlex.quote(first.parent)}" if first.parent else ""
        leave_out = visible(f"git{where} config {shlex.quote(f'submodule.{first.name}.update')} none")
        yield (
            f"No clone here has the commit at which {subject} pins the submodule {paths}. "
            f"Jobs get an empty folder for one that you switch off, as with `{leave_out}`. "
            + _fetch_by(command, repository)
        )


def missing_content(owner: Repository, commit: str, subject: str, outermost: Repository) -> str | None:
    """Return a refusal if the store of `owner`, which is `outermost` or a submodule's clone, lacks LFS objects."""
    if not (paths := lfs.lacking(owner, commit)):
        return None
    command = f"{_git(owner, outermost)} lfs fetch {_remote(owner)} {commit}"
    leave_out = visible(f"{_git(owner, outermost)} config lfs.fetchexclude '*'")
    return (
        f"The Git LFS store lacks the content of {some(paths)}, in {subject}. "
        f"If pointers will do for jobs, run `{leave_out}`. {_fetch_by(command, outermost)}"
    )


def _unfetched_files(owner: Repository, commit: str, subject: str, outermost: Repository) -> str | None:
    """Return a refusal if a partial clone lacks files of the commit. It is asked in the one way that fetches none."""
    if not owner.is_partial_clone:
        return None
    if not owner.git("rev-list", "--quiet", "--objects", "--no-walk", "--missing=print", commit, "--").data:
        return None
    nothing = owner.git("hash-object", "-t", "tree", "--stdin").text
    command = f"{_git(owner, outermost)} diff --shortstat {nothing} {commit}"
    return f"This partial clone has not fetched all the files of {subject}. {_fetch_by(command, outermost)}"


def _fetch_by(command: str, repository: Repository) -> str:
    return visible(f"To fetch what is missing, run this in {repository.top}: {command}")


def _git(clone: Repository, outermost: Repository) -> str:
    """Return the start of a command, for the top of `outermost`, that runs git in `clone`."""
    if clone is outermost:
        return "git"
    if clone.top == clone.git_dir:  # it is not checked out
        return shlex.join(["git", f"--git-dir={clone.git_dir}", f"--work-tree={clone.git_dir}"])
    return shlex.join(["git", "-C", str(clone.top.relative_to(outermost.top))])


def _remote(repository: Repository) -> str:
    keys = (key for key in repository.config if key.startswith("remote.") and key.endswith(".url"))
    names = [key.removeprefix("remote.").removesuffix(".url") for key in keys]
    return "origin" if "origin" in names or not names else shlex.quote(names[0])
