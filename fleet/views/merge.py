"""The merge plan: what each branch changes, what would conflict, and what deserves a second look."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fleet.base.text import count, one_line, visible
from fleet.engine.events import Landed
from fleet.engine.state import State
from fleet.repo.refs import Refs
from fleet.repo.repository import Change, Repository
from fleet.spec.globs import matcher
from fleet.spec.plan import Plan
from fleet.tasks.branches import branches_of, resolution_memo, try_merging
from fleet.tasks.gate_digest import is_current

_GATE_LINES = 15

# Files that a tool runs, or obeys, with the user's own rights once they are merged.
runs_as_you = matcher(
    f"**/{pattern}"
    for pattern in (
        ".github/{workflows,actions}/**",
        ".{gitlab-ci,travis,pre-commit-config,pre-commit-hooks}.{yml,yaml}",
        "{Jenkinsfile,azure-pipelines.yml,bitbucket-pipelines.yml,lefthook.yml}",
        ".{ci,circleci,buildkite,husky,githooks,vscode,idea,devcontainer,claude,codex,pi,gemini,cargo}/**",
        ".{envrc,npmrc,yarnrc.yml,gitattributes,gitmodules,mcp.json,worktreeinclude}",
        "{Makefile,GNUmakefile,justfile,Dockerfile,Rakefile,Gemfile,build.rs,build.gradle,build.gradle.kts}",
        "{package.json,setup.py,pyproject.toml,conftest.py,noxfile.py,tox.ini,sitecustomize.py,*.pth}",
        "{AGENTS.md,CLAUDE.md,GEMINI.md,fleet.json}",
    )
)


@dataclass
class FileRow:
    path: str
    status: str
    added: int
    deleted: int
    runs_as_you: bool


@dataclass
class BranchRow:
    id: str
    branch: str | None
    commit: str | None
    untrusted: bool
    lands: bool
    reason: str | None
    conflicts: list[str]
    files: list[FileRow]
    resolver_files: list[FileRow] | None
    gate_output: str | None


@dataclass
class MergePlan:
    """What `fleet merge --json` prints."""

    fleet: str
    base: str
    result_branch: str
    applied: bool
    branches: list[BranchRow]
    approved: bool | None  # by the final review; None if the plan has none


def merge_plan(plan: Plan, state: State, repository: Repository) -> MergePlan:
    """Return the last merge, if it was of this plan's branches and gate, or else a preview of what merges cleanly."""
    base, branches, landed = state.launch.base, branches_of(plan, state), state.landed
    if landed and is_current(plan, state, landed) and set(state.left_out) == {each.worker.id for each in branches}:
        applied, tip = True, None
    else:
        trial = try_merging(repository, plan, base, branches, {})
        applied, landed = False, Landed(trial.left_out, {name: each.paths for name, each in trial.conflicts.items()})
        tip = None if trial.stale else trial.tip  # a command has yet to make the real one
    rows = []
    for branch in branches:
        worker, parent, commit = branch
        reason, mended = landed.left_out.get(worker.id), landed.resolver_files.get(worker.id)
        if not applied and worker.id in landed.conflicts and resolution_memo(branch) in state.memos:
            reason = f"{reason}, unless its earlier resolution still fits"
        row = BranchRow(
            worker.id,
            worker.branch,
            commit,
            untrusted=bool(worker.untrusted),
            lands=reason is None,
            reason=reason,
            conflicts=list(landed.conflicts.get(worker.id, ())) if reason else [],
            files=_files(repository.changes(parent, commit) if parent and commit else []),
            resolver_files=None if mended is None else _files(map(Change._make, mended)),
            gate_output=landed.gate_output.get(worker.id) if reason else None,
        )
        rows.append(row)
    result = Refs(repository, plan.name, plan.root).tip(plan.result_branch) if plan.final_review else None
    if plan.final_review and result and (merged := before_fixes(state, plan.final_review.fixer, result)) != result:
        fixer, files = plan.workers[plan.final_review.fixer], _files(repository.changes(merged, result))
        reason = None if tip in (None, merged) else "it mended an earlier merge, and this one is reviewed afresh"
        rows.append(BranchRow(fixer.id, None, result, bool(fixer.untrusted), not reason, reason, [], files, None, None))
    approved = applied and bool(state.stop and state.stop.status == "completed") if plan.final_review else None
    return MergePlan(plan.name, base, plan.result_branch, applied, rows, approved)


def before_fixes(state: State, fixer: str, result: str) -> str:
    """Return the merge on which the final review's fixes led to `result`. Without any, that is `result` itself."""
    for step in reversed(state.worker(fixer).steps):
        if step.commit == result and step.pins.parent:
            result = step.pins.parent
    return result


def describe(merge: MergePlan) -> Iterator[str]:
    """Yield the merge plan as lines. How the result branch stands now, and any flaky gate, is the summary's to say."""
    title = "The last merge" if merge.applied else "A preview, before any gate, of the merge"
    yield f"{title} for {merge.result_branch}, from {merge.base[:12]}"
    printed = None
    for row in merge.branches:
        fate = ("landed" if merge.applied else "merges") if row.lands else f"LEFT OUT: {row.reason}"
        yield ""
        size = f"{size_of(row.files)}; " if row.commit else ""  # unfinished work is not counted
        yield f"{row.id}{' (untrusted)' if row.untrusted else ''}: {size}{fate}"
        yield from map(_line, row.files)
        if row.resolver_files is not None:
            yield f"  then the resolver: {size_of(row.resolver_files)}"
            yield from map(_line, row.resolver_files)
        if row.gate_output and row.gate_output != printed:
            printed = row.gate_output
            yield "  the gate's last lines:"
            yield from (f"  | {visible(line)}" for line in printed.splitlines()[-_GATE_LINES:])


def size_of(files: Sequence[FileRow | Change]) -> str:
    return f"{count(len(files), 'file')}, +{sum(file.added for file in files)} -{sum(file.deleted for file in files)}"


def _files(changes: Iterable[Change]) -> list[FileRow]:
    return [FileRow(**change._asdict(), runs_as_you=runs_as_you(change.path)) for change in changes]


def _line(file: FileRow) -> str:
    warning = "  ! runs later as you: read it" if file.runs_as_you else ""
    return f"  {file.status} {one_line(file.path, 500)}  +{file.added} -{file.deleted}{warning}"
