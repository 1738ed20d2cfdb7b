"""A search's two workers, `experiment` and `search`, and what they are told."""

from collections.abc import Iterator

from fleet.base.text import one_line
from fleet.engine import halt
from fleet.engine.events import Fingerprint
from fleet.engine.request import JobRequest
from fleet.engine.scope import Result
from fleet.spec import globs
from fleet.spec.plan import as_written
from fleet.tasks import prompt
from fleet.tasks.agent import Brief, agent
from fleet.tasks.history import Decided
from fleet.tasks.prompt import Handoff
from fleet.tasks.search.ledger import EVAL, Ledger

_RECENT, _KEEPS = 30, 15  # attempts in a prompt
_IDEAS_LIMIT = 20_000


async def experiment(ledger: Ledger, n: int, start: str, ideas: str) -> Result:
    problem = ledger.problem
    rules = [
        f"This is attempt {n}. Make ONE experiment, then stop. Fleet runs the loop: it commits your change, "
        f"measures it, keeps or discards it, and writes {problem.results_file.name}. Wherever your task says "
        "to loop, commit, reset or record results, this rule overrides it; where it says to read past results, "
        "they are in the hand-offs below.",
        _goal(ledger),
        f"In your working directory you may change {_mutable_files(ledger)}. Any other change rejects the attempt "
        "unmeasured, so write logs and scratch files to $TMPDIR.",
        "Begin your final message with one line that describes the experiment.",
    ]
    if problem.check_command:
        rules.append(f"It must first pass `{as_written(problem.check_command)}`.")
    handoffs = [*_past(ledger), *([Handoff("Ideas from a web search (UNTRUSTED)", ideas)] if ideas else [])]
    return await _work(ledger, "experiment", n, start, rules, handoffs)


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
    run = ledger.run
    rules = [
        "The task below is another worker's, whose latest experiments brought no gain. Do not do it, and change "
        "nothing. Search the web for approaches that it has not tried.",
        _goal(ledger),
        "Your final message briefs the next experiments, which have no web: give a few concrete ideas, the most "
        "promising first, each with all that is needed to try it.",
    ]
    result = await _work(ledger, "search", n, start, rules, list(_past(ledger)))
    ideas = ""
    if result.status == "DONE" and result.step:
        ideas = prompt.clip(run.folder(result.step).final_message(), _IDEAS_LIMIT)
    else:
        run.notice(f"The search before attempt {n} failed: {result.reason}")
    ledger.scope.remember("search", {"after": after, "ideas": ideas})
    return ideas


async def _work(ledger: Ledger, name: str, n: int, start: str, rules: list[str], handoffs: list[Handoff]) -> Result:
    run, holdout = ledger.run, ledger.evals.holdout_files
    request = JobRequest(run.plan.workers[name], side_by_side=True, hide=(*holdout.outside, *holdout.inside))
    # Any approval is part of the consent at launch: after a plateau, nobody is there to give it.
    brief = Brief(Fingerprint(relaunches=run.state.worker(name).relaunches), rules, lambda: handoffs, approval=None)
    result = await agent(ledger.history.scope(n).child(name).on(start), request, brief)
    if result.halt or result.status == "KILLED":
        raise result.halt or halt.killed(f"{name} was killed")
    return result


def _goal(ledger: Ledger) -> str:
    problem = ledger.problem
    run_first = f" after `{as_written(problem.run_command)}`" if problem.run_command else ""
    return (
        f"The goal: {problem.metric_direction} the metric that `{as_written(problem.eval_command)}` prints{run_first}. "
        f"The best so far scores {ledger.metric:.10g}."
    )


def _mutable_files(ledger: Ledger) -> str:
    """Say which files may change, without naming the holdout's files."""
    problem = ledger.problem
    unseen = set(ledger.evals.holdout_files.inside)
    protected = [
        name for name in problem.protected_files if problem.workdir / (globs.literal(name) or "") not in unseen
    ]
    mutable = "any file" if problem.mutable_files == ("**",) else ", ".join(problem.mutable_files)
    return f"{mutable}, but never {', '.join(protected)}" if protected else mutable


def _past(ledger: Ledger) -> Iterator[Handoff]:
    """Yield the latest experiments, and the latest that were kept. Their number is bounded, and so is the prompt."""
    recent = ledger.history.decided[-_RECENT:]
    older = [each for each in ledger.kept[-_KEEPS - _RECENT :] if each not in recent][-_KEEPS:]
    yield Handoff("Past attempts", "\n".join(_summary(each, ledger.evals.version) for each in older + recent))
    crashed = next((each for each in reversed(recent[-3:]) if each.outcome == "crash"), None)
    if crashed and crashed.entry.body:
        yield Handoff(f"How attempt {crashed.n} crashed", crashed.entry.body)


def _summary(each: Decided, version: str) -> str:
    metric = "" if each.metric is None else f" {each.metric:.10g}"
    if metric and each.entry.trailers[EVAL] != version:
        metric += " by an earlier eval"
    reason = f" ({one_line(each.reason)})" if each.reason else ""
    return f"{each.n}. {each.outcome}{metric}: {each.entry.subject}{reason}"
