"""Loading the plan of a fleet that may have run before, with the repository and labels that its history gives it."""

import contextlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.project_files import ProjectFiles
from fleet.engine.state import State
from fleet.spec import trust
from fleet.spec.agent_files import AgentFiles
from fleet.spec.checklist import without_ticks
from fleet.spec.context import RecordedRepository
from fleet.spec.diagnostics import Diagnostic, PlanError
from fleet.spec.extensions import left_off
from fleet.spec.inputs import GivenInputs
from fleet.spec.items import text_of
from fleet.spec.load import load
from fleet.spec.plan import UNTRUSTED_TRAILER, Plan, Worker

if TYPE_CHECKING:
    from fleet.repo.refs import Refs
    from fleet.repo.repository import Repository


def load_plan(layout: Layout, state: State, inputs: Mapping[str, str] | None = None, told: str | None = None) -> Plan:
    """Load fleet.json. The repository is the first launch's: a `.git` that has appeared since may be a worker's.

    A worker that finished under the untrusted label keeps it until a reset, however the plan is reworded.
    `inputs` are those of the command line. Without them, a required input may be missing. `told` is a worker that
    is about to get a message.
    """
    given = GivenInputs(inputs or {}, state.launch.inputs, complete=inputs is not None)
    read = partial(load, layout.root, cwd=Path.cwd(), open_base=partial(_BaseCommit, layout.root, state), inputs=given)
    read = partial(read, told={*(each.id for each in state.messages), *filter(None, [told])})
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
    plan = replace(plan, workers={id: _with_finished_entries(worker, state) for id, worker in plan.workers.items()})
    finished = {id for id, each in state.roster.items() if each.untrusted and state.worker(id).status == "DONE"}
    plan = with_untrusted_inputs(plan, state.launch.untrusted_inputs)
    for _ in ("parents", "grandparents"):
        finished |= {state.roster[id].parent or id for id in finished if id in state.roster}
    return _with_labels(plan, {id: "has worked on untrusted input" for id in plan.workers if id in finished})


def extensions_left_off(plan: Plan, state: State) -> str | None:
    """Return a line on the repository's MCP servers, skills and subagents that the plan leaves off. This runs git."""
    in_git = plan.in_worktrees and plan.repository
    base = _BaseCommit(plan.root, state, plan.workspace, plan.name, plan.base) if in_git else None
    return left_off(plan, AgentFiles(plan.workspace, base))


def _with_finished_entries(worker: Worker, state: State) -> Worker:
    """Keep in a checklist the ticked entries that this fleet has done, since later work builds on theirs."""
    if not ((listing := worker.listing) and listing.ticked and (earlier := state.listed.get(worker.id))):
        return worker
    entries = [without_ticks(entry) for entry in listing.entries]
    items = {each.id: without_ticks(text_of(each.item)) for each in earlier.items}
    done = Counter(entry for id, entry in items.items() if state.worker(id).has_been_done)
    # Entries may repeat. A tick is of this fleet's work if it is new, or if too few unticked entries are left for that.
    new_ticks = Counter(entries[n] for n in listing.ticked) - Counter(earlier.passed_over)
    missing = Counter(items.values()) - Counter(entry for n, entry in enumerate(entries) if n not in listing.ticked)
    spare, ticked = done & (new_ticks | missing), set(listing.ticked)
    for n in sorted(listing.ticked, reverse=True):
        if spare[entries[n]] > 0:
            spare[entries[n]] -= 1
            ticked.remove(n)
    return replace(worker, listing=listing._replace(ticked=frozenset(ticked), most=len(listing.entries) - len(ticked)))


def with_untrusted_inputs(plan: Plan, names: Sequence[str]) -> Plan:
    """Label every worker if a stranger may have written one of the inputs, since every job gets them all."""
    return (
        _with_labels(plan, dict.fromkeys(plan.workers, f"is given the untrusted input {names[0]}")) if names else plan
    )


def with_inherited_labels(plan: Plan, state: State, tried: str | None = None) -> Plan:
    """Label every worker that would start from a labelled commit: a loop's earlier rounds, or another fleet's work.

    A commit that the user has merged into their own HEAD is theirs, and labels nothing. `tried` is a commit that is
    about to be judged as an attempt. This runs git.
    """
    if not (commit := _labelled_commit(plan, state, tried)):
        return plan
    sighted = (worker.id for worker in plan.workers.values() if trust.reads_repository(worker))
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


def _labelled_commit(plan: Plan, state: State, tried: str | None) -> str | None:
    if not (plan.keeps_commits and (plan.repository or state.launch.git_dir)):
        return None
    repository, refs = _open_repository(plan.root, state, plan.workspace, plan.name)
    latest_round = refs.tip(plan.result_branch) if plan.is_loop else None
    start, head = latest_round or refs.base() or repository.resolve(plan.base or "HEAD"), repository.resolve("HEAD")
    # Later attempts read the words and the notes of those that were not kept too.
    others = (
        [*refs.archived("iterations/").values(), *(each.commit for each in state.loop.tries)] if plan.problem else []
    )
    if not (starts := {start, tried, *others} - {None, head}):
        return None
    # Through every parent, since a merge by hand carries no trailer of its own.
    span = "".join(f"{each}\n" for each in (*sorted(map(str, starts)), *([f"^{head}"] if head else []))).encode()
    grep = ("--basic-regexp", f"--grep=^{UNTRUSTED_TRAILER}: ")
    found = repository.git("rev-list", "-1", *grep, "--stdin", stdin=span)
    return found.text or None


class _BaseCommit:
    """The commit that workers start from. If git cannot tell, it has no files: a launch then says why."""

    def __init__(self, root: Path, state: State, top: Path, name: str, base: str | None) -> None:
        self._open, self._base = partial(_open_repository, root, state, top, name), base

    def files(self) -> list[str] | None:
        with contextlib.suppress(FleetError):
            repository, commit = self._found
            return repository.files(commit) if commit else None
        return None

    def read(self, path: str) -> bytes | None:
        with contextlib.suppress(FleetError):
            repository, commit = self._found
            return repository.read(commit, path) if commit else None
        return None

    def project_files(self) -> ProjectFiles | None:
        from fleet.repo.project_files import CommittedFiles

        with contextlib.suppress(FleetError):
            repository, commit = self._found
            return CommittedFiles(repository, commit) if commit else None
        return None

    @cached_property
    def _found(self) -> tuple["Repository", str | None]:
        repository, refs = self._open()
        return repository, refs.base() or repository.resolve(self._base or "HEAD")


def _open_repository(root: Path, state: State, top: Path, name: str) -> tuple["Repository", "Refs"]:
    from fleet.repo.refs import Refs  # most commands that read a plan never get here
    from fleet.repo.repository import Repository

    repository = Repository(top, Path(state.launch.git_dir) if state.launch.git_dir else None)
    return repository, Refs(repository, name, root)
