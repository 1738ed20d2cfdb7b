"""A search's agents: the experiment of each lane, and `search`, which looks for ideas on the web."""

from collections.abc import Sequence
from dataclasses import replace

from fleet.base.text import one_line
from fleet.engine import halt
from fleet.engine.events import Fingerprint
from fleet.engine.request import JobRequest
from fleet.engine.scope import Result, Scope
from fleet.engine.state import Step
from fleet.spec.plan import Worker
from fleet.tasks import checks, prompt
from fleet.tasks.agent import Brief, agent
from fleet.tasks.history import LANE
from fleet.tasks.prompt import Handoff
from fleet.tasks.search import briefing, notes, record
from fleet.tasks.search.change import Work
from fleet.tasks.search.ledger import Ledger
from fleet.tasks.search.turns import LIMITS, Turn

_IDEAS_LIMIT, _MESSAGE_LIMIT = 20_000, 8000


async def experiment(ledger: Ledger, turn: Turn, ideas: str) -> Work:
    """Have a lane's agent make a change."""
    n, lane, start = turn.n, turn.lane, turn.start
    run, scope, worker = ledger.run, ledger.history.scope(n), ledger.run.plan.workers[lane.worker]
    trailers = {LANE: lane.id} if lane.id else {}
    if not turn.is_new and (key := scope.recall("cut short")):  # it is not asked again, even if it could now go on
        return await _cut_short(scope, worker, run.state.steps[key], start, trailers)
    handoffs = [*briefing.past(ledger), *briefing.present(ledger, worker, n)]
    handoffs += [Handoff("Ideas from a web search (UNTRUSTED)", ideas)] if ideas else []
    brief = _brief(ledger, worker, list(briefing.rules(ledger, worker, n, start)), handoffs)
    file = ledger.notes.file(n)
    request = replace(_request(ledger, worker), write=(file.parent,), default_env={notes.VARIABLE: str(file)})
    brief = brief._replace(before=lambda: ledger.notes.hand_out(n), closing=briefing.CLOSING)
    result = await agent(turn.scope, request, brief)
    if (step := result.step) and step.cause in LIMITS and step.commit not in (None, start):
        scope.remember("cut short", step.key)
        return await _cut_short(scope, worker, step, start, trailers)
    _raise_if_halted(worker, result)
    work = _work_of(scope, step, start, trailers) if step else Work(start, start, trailers=trailers)
    return work if result.status == "DONE" else _failed(work, str(result.reason))


async def _cut_short(scope: Scope, worker: Worker, step: Step, start: str, trailers: dict[str, str]) -> Work:
    """Return the edit of an agent that reached a limit. It is paid for, and may well be whole."""
    assert step.end
    await checks.judge(scope, worker, step)
    work = _work_of(scope, step, start, trailers)._replace(remark=f"the agent was stopped: {step.end.reason}")
    if step.failure:
        return _failed(work, step.failure)
    scope.run.mark(worker.id, "DONE", None, step)
    return work


def _work_of(scope: Scope, step: Step, start: str, trailers: dict[str, str]) -> Work:
    run, commit = scope.run, step.commit or start
    own = [each.subject for each in run.git.repository.log([commit], [start])]  # the agent's, if it made one commit
    subject = next((each for each in own if not each.startswith("Work of ")), "")
    message = prompt.clip(run.folder(step).final_message(), _MESSAGE_LIMIT)
    if step.cause != "ok":  # what it last said is no account of its work
        is_its_own = subject != one_line(message.strip().partition("\n")[0], 100)
        return Work(start, commit, "", subject if is_its_own else "", trailers=trailers)
    return Work(start, commit, message, subject, trailers=trailers)


def _failed(work: Work, reason: str) -> Work:
    return work._replace(failure=f"the agent failed: {reason}", trailers={**work.trailers, record.AGENT: "failed"})


async def search_if_stuck(ledger: Ledger, n: int) -> str:
    """Return the latest ideas from the web. After a plateau, the research worker looks for new ones first."""
    scope, threshold, decided = ledger.scope, ledger.problem.plateau_threshold, len(ledger.history.decided)
    if not threshold:
        return ""
    latest = scope.recall("search") or {"after": 0, "ideas": ""}
    if "ideas" in latest and decided - latest["after"] >= threshold and ledger.without_a_keep(threshold):
        latest = {"after": decided, "n": n, "start": ledger.best.commit}
        scope.remember("search", latest)
    if "ideas" in latest:
        return str(latest["ideas"])
    return await scope.run.shared(scope.key(f"search-{latest['after']}"), lambda: _search(ledger, **latest))


async def _search(ledger: Ledger, after: int, n: int, start: str) -> str:
    run, worker = ledger.run, ledger.run.plan.workers["search"]
    rules = [
        "The task below is another worker's, whose latest experiments brought no gain. Do not do it, and change "
        "nothing. Search the web for approaches that it has not tried.",
        briefing.goal(ledger),
        "Your final message briefs the next experiments, which have no web: give a few concrete ideas, the most "
        "promising first, each with all that is needed to try it.",
    ]
    brief = _brief(ledger, worker, rules, [*briefing.past(ledger), *briefing.present(ledger, worker, n)])
    result = await agent(ledger.history.scope(n).child(worker.id).on(start), _request(ledger, worker), brief)
    _raise_if_halted(worker, result)
    ideas = ""
    if result.status == "DONE" and result.step:
        ideas = prompt.clip(run.folder(result.step).final_message(), _IDEAS_LIMIT)
    else:
        run.notice(f"The search before attempt {n} failed: {result.reason}")
    ledger.scope.remember("search", {"after": after, "ideas": ideas})
    return ideas


def _request(ledger: Ledger, worker: Worker) -> JobRequest:
    holdout = ledger.evals.holdout_files
    return JobRequest(worker, side_by_side=True, hide=(*holdout.outside, *holdout.inside))


def _brief(ledger: Ledger, worker: Worker, rules: Sequence[str], handoffs: Sequence[Handoff]) -> Brief:
    # Any approval is part of the consent at launch: after a plateau, nobody is there to give it.
    fingerprint = Fingerprint(relaunches=ledger.run.state.worker(worker.id).relaunches)
    return Brief(fingerprint, rules, lambda: handoffs, approval=None)


def _raise_if_halted(worker: Worker, result: Result) -> None:
    if result.halt or result.status == "KILLED":
        raise result.halt or halt.killed(f"{worker.id} was killed")
