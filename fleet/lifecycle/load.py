"""Loading the plan of a fleet that may have run before, with the repository and labels that its history gives it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.engine.state import State
from fleet.spec import trust
from fleet.spec.context import RecordedRepository
from fleet.spec.diagnostics import Diagnostic, PlanError
from fleet.spec.load import load
from fleet.spec.plan import UNTRUSTED_TRAILER, Plan

if TYPE_CHECKING:
    from fleet.repo.refs import Refs
    from fleet.repo.repository import Repository


def load_plan(layout: Layout, state: State) -> Plan:
    """Load fleet.json. The repository is the first launch's: a `.git` that has appeared since may be a worker's.

    A worker that finished under the untrusted label keeps it until a reset, however the plan is reworded.
    """
    read = partial(load, layout.root, cwd=Path.cwd(), base_files=partial(_base_files, layout.root, state))
    if state.is_launched:
        found = state.launch.repository
    elif layout.kept_repository.exists():
        found = json.loads(layout.kept_repository.read_bytes())
    else:
        return read()
    plan = read(recorded=RecordedRepository(Path(found) if found else None))
    if plan.repository and not (plan.in_worktrees or layout.root.is_relative_to(plan.repository)):
        fix = "start afresh here with `fleet reset`" if state.is_launched else f"delete {layout.kept_repository}"
        raise FleetError(
            f"This fleet works in place in {plan.repository}, and has been moved or copied out of it. "
            f"Move it back, or {fix}."
        )
    for key, then, now in (("name", state.launch.name, plan.name), ("type", state.launch.type, plan.type)):
        if state.launch.in_git and now != then:
            raise FleetError(
                f"This fleet's {key} was {then}, and its branches belong to that. "
                f"Change it back, or start afresh as {now} with `fleet reset`."
            )
    finished = {name for name, worker in state.workers.items() if worker.status == "DONE"}
    kept = (worker.id for worker in state.launch.workers if worker.untrusted)
    return _with_labels(plan, {name: "has worked on untrusted input" for name in kept if name in finished})


def with_inherited_labels(plan: Plan, state: State) -> Plan:
    """Label every worker that would start from a labelled commit: a loop's earlier rounds, or another fleet's work.

    A commit that the user has merged into their own HEAD is theirs, and labels nothing. This runs git.
    """
    if not (commit := _labelled_commit(plan, state)):
        return plan
    sighted = (worker.id for worker in plan.workers.values() if not worker.hide_repo)
    return _with_labels(plan, dict.fromkeys(sighted, f"builds on the untrusted commit {commit[:12]}"))


def _with_labels(plan: Plan, sources: Mapping[str, str]) -> Plan:
    """Return the plan with more sources of untrusted text. Raises PlanError if its policy refuses one."""
    workers = trust.labelled(plan.workers, sources)
    resolver = plan.resolver and trust.labelled_resolver(plan.resolver, workers)
    for worker in filter(None, (*workers.values(), resolver)):
        if worker.untrusted and plan.untrusted_input == "refuse" and trust.has_shell(worker):
            fault = f'it is "refuse", but {worker.id} has a shell and {worker.untrusted}'
            fix = "read that work and merge it yourself, or start afresh with `fleet reset`"
            raise PlanError([Diagnostic("config.untrusted_input", fault, fix)])
    return replace(plan, workers=workers, resolver=resolver)


def _labelled_commit(plan: Plan, state: State) -> str | None:
    if not (plan.keeps_commits and (plan.repository or state.launch.git_dir)):
        return None
    repository, refs = _open_repository(plan.root, state, plan.workspace, plan.name)
    latest_round = refs.tip(plan.result_branch) if plan.is_loop else None
    start, head = latest_round or refs.base() or repository.resolve(plan.base or "HEAD"), repository.resolve("HEAD")
    if not start or start == head:
        return None
    # Through every parent, since a merge by hand carries no trailer of its own.
    span = (start, *([f"^{head}"] if head else []))
    found = repository.git("rev-list", "-1", "--basic-regexp", f"--grep=^{UNTRUSTED_TRAILER}: ", *span, "--")
    return found.text or None


def _base_files(root: Path, state: State, top: Path, name: str, base: str | None) -> list[str] | None:
    """Return the files that workers start from. None if git cannot tell: a launch then says why."""
    try:
        repository, refs = _open_repository(root, state, top, name)
        commit = refs.base() or repository.resolve(base or "HEAD")
        return repository.files(commit) if commit else None
    except FleetError:
        return None


def _open_repository(root: Path, state: State, top: Path, name: str) -> tuple["Repository", "Refs"]:
    from fleet.repo.refs import Refs  # most commands that read a plan never get here
    from fleet.repo.repository import Repository

    repository = Repository(top, Path(state.launch.git_dir) if state.launch.git_dir else None)
    return repository, Refs(repository, name, root)
