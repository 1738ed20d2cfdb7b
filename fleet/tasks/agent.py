"""The `agent` task: one worker's attempts, with revisions and retries, until it is done or has failed."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleet.agents.api_errors import ACCOUNT_STOPPED, is_final
from fleet.agents.provider import Login
from fleet.base.errors import FleetError
from fleet.base.text import count, dollars
from fleet.engine import halt, ownership
from fleet.engine.control import KILLED_BY_HAND
from fleet.engine.events import Fingerprint, Pins
from fleet.engine.halt import Halt
from fleet.engine.request import JobRequest, account
from fleet.engine.run import Run, limit_deaths
from fleet.engine.scope import Result, Scope
from fleet.engine.setup import SetupFailed
from fleet.engine.slots import ROUNDING
from fleet.engine.state import INTERRUPTED, Step
from fleet.runner.job import MOVED, NEEDS_COPIES, OUTPUT_REMOVED, End
from fleet.runner.services import SUBJECT
from fleet.spec.plan import Worker
from fleet.tasks import checks, prompt, rate_limits
from fleet.tasks.approval import Tokens, wait_for_approval
from fleet.tasks.prompt import Handoff

_MOST_RENEWALS = 3  # tokens in a row that are refused before any response
_CONTINUE = "You were interrupted at this task. Whatever could be kept of your changes is in place: carry on."
_TOLD = (
    "The person who runs this fleet has a new message for you, below your task. Your files are as you left them: "
    "go on from there. Your final message replaces any earlier one, so make it complete."
)
_NO_SERVICES = (
    "Your services are not running, since one no longer comes up with these files. Mend that first: a hand-off below "
    "has its command and its log. You may start them yourself."
)


class Brief(NamedTuple):
    """What a worker is given besides its own prompt."""

    fingerprint: Fingerprint  # an earlier attempt counts only if it had the same
    rules: Sequence[str] = ()  # lines for the prompt's header
    handoffs: Callable[[], Iterable[Handoff]] = tuple  # called in a thread, when an attempt starts
    before: Callable[[], None] = lambda: None  # likewise, unless the attempt only carries on another's work
    approval: Tokens | None = Tokens()  # None if something else covers it, such as the consent at launch
    closing: str = ""  # the prompt's last line, for a rule that a long task would drown


async def agent(scope: Scope, request: JobRequest, brief: Brief) -> Result:
    """Run the request's worker until it is done or has failed, and record what became of it."""
    assert request.agent
    return await record(scope.run, request.agent, await attempts(scope, request, brief))


async def attempts(scope: Scope, request: JobRequest, brief: Brief) -> Result:
    """Run the request's worker until its work passes its checks, or it has failed. Its status is left as it is."""
    assert request.agent
    try:
        return await _Attempts(scope, request.agent, request, brief).to_the_end()
    except SetupFailed as failure:
        return Result("FAILED", str(failure))
    except Halt as halted:
        return scope.halted(halted)


async def record(run: Run, worker: Worker, result: Result) -> Result:
    """Give a worker the status of this result, and move its branch to work that is done."""
    if result.status == "DONE" and worker.branch and result.step and result.step.commit:
        await run.advance(worker.branch, result.step.commit)
    if result.status != "WAITING":
        run.mark(worker.id, result.status, result.reason, result.step)
    return result


class _Attempts:
    def __init__(self, scope: Scope, worker: Worker, request: JobRequest, brief: Brief) -> None:
        self._scope, self._run, self._worker, self._request, self._brief = scope, scope.run, worker, request, brief
        self._owner = scope.run.workers[worker.works_for]
        self._messages = scope.run.state.messages_for(worker.id, worker.works_for)
        self._ran: list[Step] = []  # the attempts that this supervisor has started
        self._login_at_start: str | None = None  # a digest of the login, as the latest of those began
        self._resumed: str | None = None  # the conversation that it was to continue

    async def to_the_end(self) -> Result:
        scope, run, started, deaths = self._scope, self._run, None, 0
        while True:
            await run.latest(scope.path)
            series = run.state.series.get(scope.path, [])
            tries = _trailing(series, lambda step: step.pins.fingerprint == self._brief.fingerprint)
            if tries and (result := await self._result_so_far(tries, just_ran=tries[-1] is started)):
                return result
            if run.state.worker(self._worker.id).status == "KILLED":
                raise run.slots.halted or halt.killed(KILLED_BY_HAND)
            if (tokens := self._brief.approval) and (waiting := wait_for_approval(run, self._owner, tokens)):
                return waiting
            run.require_login(self._worker)
            tries = [step for step in tries if _end(step).reason != NEEDS_COPIES]  # half a script must not run twice
            broken = tries[-1] if tries and self._broke_its_services(tries[-1]) else None
            started = await scope.attempt(self._next_request(tries[:-1] if broken else tries, broken))
            self._ran.append(started)
            if self._resumed and _end(started).session not in (None, self._resumed):
                self._tell_of_a_new_conversation(f"{self._worker.provider} no longer had it")
            deaths = deaths + 1 if started.cause == "lost" else 0
            limit_deaths(started, deaths)

    async def _result_so_far(self, tries: list[Step], *, just_ran: bool) -> Result | None:
        """Return what these attempts come to, or None if there should be another."""
        run, worker, last = self._run, self._worker, tries[-1]
        is_handed_in = self._request.side_by_side and not _interrupted(last)  # the next experiment gets the message
        if self._has_news(last) and not is_handed_in:
            return None
        if self._broke_its_services(last):
            return None
        if last.cause == "ok":
            await checks.judge(self._scope, worker, last)
            if not last.failure:
                return Result("DONE", None, last, last.commit or self._scope.start)
        if _is_sent_back(worker, last) or last.epoch != run.state.epoch:
            return None
        if last.cause == "killed":
            raise run.slots.halted or halt.killed(KILLED_BY_HAND)
        if last.cause == "expired" and just_ran:
            self._require_a_new_login(last)
        if last.cause == "rate_limit":
            self._wait_out_the_limit(tries)
        if _can_continue(run, worker, last):
            return None

        if last.cause == "login":  # before any await, or the next worker would start
            what = "has a stopped account" if _end(last).reason.startswith(ACCOUNT_STOPPED) else "could not log in"
            why = halt.failed("workers_failed", f"{account(worker)} {what} (see the worker {worker.id})")
            run.slots.halt(why, account=account(worker))
        if last.cause != "ok":
            await checks.publish(run, worker, last)
        revised = f", after {count(last.pins.revision, 'revision')}" if last.pins.revision else ""
        failed = Result("FAILED", reason := _why_failed(worker, last) + revised, last)
        if last.cause == "login":
            return failed._replace(halt=halt.failed("workers_failed", reason))
        if last.cause == "budget" and _is_out_of_money(run):
            return failed._replace(halt=run.slots.out_of_budget())
        given_up = (step for step, after in itertools.pairwise(tries) if not after.pins.origin)
        failures = sum(step.epoch == run.state.epoch and _failed(step) for step in given_up) + 1
        is_last = last.cause in INTERRUPTED or run.state.is_follow_up(last)  # a retry would drop finished work
        return failed if failures > worker.retries or is_last or is_final(_end(last).reason) else None

    def _require_a_new_login(self, refused: Step) -> None:
        """Pause the fleet, unless the saved token has changed since the attempt that it was refused in began."""
        name, login = self._worker.provider, self._saved_login()
        if login and login.digest != self._login_at_start and len(self._in_vain("expired")) < _MOST_RENEWALS:
            return
        fix = f" {login.fix}" if login else ""
        self._run.pause(halt.paused(f"the {name} login was refused ({_end(refused).reason}).{fix}"))

    def _saved_login(self) -> Login | None:
        """Return the login that a job would get now, if it is on this machine and can be read."""
        with contextlib.suppress(FleetError):  # its CLI may be writing the file
            return self._worker.needs.login(os.environ) if self._run.host.local else None
        return None

    def _wait_out_the_limit(self, tries: list[Step]) -> None:
        """Hold back the worker's account until the limit may have ended. If it never seems to, pause the fleet."""
        name, end, in_vain = account(self._worker), _end(tries[-1]), self._in_vain("rate_limit")
        if rate_limits.is_endless([_end(step) for step in in_vain]):
            times = f"{len(in_vain)} times in a row, with no progress"
            self._run.pause(halt.fault(f"{name} hit a limit {times} (see the worker {self._worker.id}): {end.reason}"))
        in_a_row = len(_trailing(tries, lambda step: step.cause == "rate_limit"))
        self._run.slots.limit(name, rate_limits.retry_time(end, in_a_row=in_a_row, in_vain=len(in_vain)))

    def _in_vain(self, cause: str) -> list[Step]:
        """Return the latest attempts that ended for this cause with no response. A resume counts afresh."""
        return _trailing(self._ran, lambda step: step.cause == cause and not _got_a_response(step))

    def _has_news(self, step: Step) -> bool:
        """Whether the user has told the worker something since this attempt began."""
        return step.pins.messages < len(self._messages)

    def _broke_its_services(self, step: Step) -> bool:
        """Whether this attempt was to go on from the worker's own work, and services that once came up did not.

        The worker could never mend such work, unless it is started without them.
        """
        run, worker = self._run, self._worker
        goes_on = step.pins.origin or (worker.repeats and not self._request.side_by_side)
        if not (goes_on and self._request.writes_workspace and step.epoch == run.state.epoch):
            return False
        if step.cause != "failed" or not _end(step).reason.startswith(SUBJECT):
            return False
        ran = (each for each in run.state.worker(worker.id).steps if each.cause == "ok")
        return _had_services(run, worker, step) and any(_had_services(run, worker, each) for each in ran)

    def _next_request(self, tries: list[Step], broken: Step | None) -> JobRequest:
        """Return the attempt that follows `tries`. If that one was `broken` by its services, it goes without them."""
        run, worker, brief, start = self._run, self._worker, self._brief, self._scope.start
        if broken:
            worker = replace(worker, access=replace(worker.access, services=()))
        last = tries[-1] if tries else None
        is_told = last is not None and self._has_news(last)
        revises = last is not None and not is_told and _is_sent_back(worker, last)
        carries_on = last is not None and _can_continue(run, worker, last) and not (is_told and last.cause == "budget")
        is_told |= last is not None and not (revises or carries_on) and run.state.is_follow_up(last)
        earlier = last if is_told or revises or carries_on else None
        revision = earlier.pins.revision + (revises and not earlier.is_answered) if earlier else 0
        speaker = earlier or self._told_since_its_round()
        if broken and _end(broken).session:  # that job has taken the conversation over
            speaker = broken

        def begin() -> str:
            self._login_at_start = login.digest if (login := self._saved_login()) else None
            if is_told or not earlier:
                brief.before()
            if not (earlier or worker.repeats):
                _set_output_aside(run, worker)
            run.layout.output(worker.id).mkdir(parents=True, exist_ok=True)
            since_it_passed = _trailing(tries, lambda step: step.cause != "ok" or bool(step.failure))
            rules = [*brief.rules, *_revision_rules(worker, revision, since_it_passed if earlier else [])]
            if is_told or (speaker and not earlier):
                rules.append(_TOLD)
            elif carries_on and not revises:
                rules.append(_CONTINUE)
            if earlier and _end(earlier).reason in (OUTPUT_REMOVED, MOVED):
                rules.append("Files that you saved in your output folder may be missing. Save them again.")
            handoffs = [*brief.handoffs(), *_last_failure(run, worker, since_it_passed, earlier)]
            if broken:
                rules.append(_NO_SERVICES)
                handoffs.append(Handoff("Why your services are not running", _end(broken).reason))
            return prompt.compose(run, worker, rules, handoffs, edits=self._request.edits, closing=brief.closing)

        session = _end(speaker).session if speaker else None
        if speaker and speaker.pins.resumes and not session:
            self._tell_of_a_new_conversation(_end(speaker).reason)
        self._resumed = session
        pins = Pins(
            fingerprint=brief.fingerprint,
            resumes=bool(session),
            origin=earlier.origin if earlier else None,
            revision=revision,
            keeps_conversation=worker.provider != "command" and not self._request.side_by_side,
            messages=len(self._messages),
            spent=_spent(earlier) if earlier and carries_on else 0,
            commit=None if worker.hide_repo else (earlier and earlier.commit) or start,
            parent=start if self._request.writes_workspace else None,
        )
        steps = tries if self._request.side_by_side else run.state.worker(worker.id).steps
        cost = _cost_of_conversation(steps, session) if session else 0
        request = replace(self._request, worker=worker) if broken else self._request
        return replace(request, begin=begin, continues=speaker, conversation_cost=cost, pins=pins)

    def _tell_of_a_new_conversation(self, why: str) -> None:
        self._run.notice(f"{self._worker.id} could not continue its conversation ({why}), and began a new one.")

    def _told_since_its_round(self) -> Step | None:
        """Return the attempt of an earlier round whose conversation goes on, since the user has answered it."""
        steps = self._run.state.worker(self._worker.id).steps if self._worker.repeats else []
        return next((each for each in steps[-1:] if each.pins.keeps_conversation and self._has_news(each)), None)


def _had_services(run: Run, worker: Worker, step: Step) -> bool:
    """Whether an attempt was given the services that its worker has now."""
    with contextlib.suppress(OSError):
        return bool(worker.access.services) and run.folder(step).job().services == worker.access.services
    return False


def _is_sent_back(worker: Worker, step: Step) -> bool:
    """Whether an attempt that failed a check or a review goes back to its worker."""
    return bool(step.failure) and (step.is_answered or step.pins.revision < worker.revisions)


def _revision_rules(worker: Worker, revision: int, earlier: list[Step]) -> Iterator[str]:
    """Yield what a worker should know of its revisions. `earlier` is empty unless it goes on with its files."""
    left = worker.revisions - revision
    if any(step.failure and step.origin == earlier[-1].origin for step in earlier):
        rest = f"After this you have {count(left, 'revision')} left." if left > 0 else "This is your last revision."
        yield (
            "Your work has come back to you, and your files are as you left them. Mend what the last hand-offs below "
            f"describe. Your final message replaces the earlier one, so make it complete. {rest}"
        )
    elif left > 0:
        yield f"Work that does not pass comes back to you with the reasons, for at most {count(left, 'revision')}."


def _can_continue(run: Run, worker: Worker, step: Step) -> bool:
    """Whether an attempt was interrupted, or stopped at a cap that has since been raised, and has money to go on."""
    has_money = not worker.max_budget_usd or _spent(step) + ROUNDING < worker.max_budget_usd
    return has_money and (_interrupted(step) or (step.cause == "budget" and not _is_out_of_money(run)))


def _is_out_of_money(run: Run) -> bool:
    return run.state.spent >= (run.plan.max_budget_fleet or float("inf"))


def _interrupted(step: Step) -> bool:
    end = _end(step)
    could_not_resume = end.cause == "failed" and step.pins.resumes and not (end.session or end.output_tokens)
    return end.cause in INTERRUPTED or bool(could_not_resume)


def _failed(step: Step) -> bool:
    return bool(step.failure) or not (step.cause in ("ok", "killed") or _interrupted(step))


def _why_failed(worker: Worker, step: Step) -> str:
    end = _end(step)
    if end.cause in INTERRUPTED:
        return f"{end.reason}, and it has spent its cap of {dollars(worker.max_budget_usd)}"
    return step.failure or end.reason


def _spent(step: Step) -> float:
    """Return how much of its worker's cap an attempt has used, with those that it continues."""
    return step.pins.spent + (step.cap if step.cause == "budget" else _end(step).cost or 0)


def _cost_of_conversation(steps: list[Step], session: str) -> float:
    """Return what the latest attempts have spent in this session, since the one that began it."""
    cost = 0.0
    ended = [step for step in steps if step.end]  # one of another series may still be open
    for step in reversed(_trailing(ended, lambda step: _end(step).session == session)):
        cost += _end(step).cost or 0
        if not step.pins.resumes:
            break
    return cost


def _got_a_response(step: Step) -> bool:
    end = _end(step)
    return bool(end.turns or end.output_tokens or end.cost)


def _last_failure(run: Run, worker: Worker, tries: list[Step], continued: Step | None) -> Iterator[Handoff]:
    if not (failed := next(filter(_failed, reversed(tries)), None)):
        return
    if continued and continued.origin == failed.origin:
        yield Handoff("Why your work came back", _why_failed(worker, failed))
    else:
        afresh = " This attempt starts afresh, without its changes" if failed.pins.parent else ""
        yield Handoff(f"Why your last attempt failed.{afresh}", _why_failed(worker, failed))
    if output := checks.check_output_of(run, failed):
        yield Handoff("What the check printed", output)
    yield from prompt.reviews(run, failed.key)


def _set_output_aside(run: Run, worker: Worker) -> None:
    """Move earlier attempts' files away, so that none passes for this one's. The user's own stay."""
    layout, output, steps = run.layout, run.layout.output(worker.id), run.state.worker(worker.id).steps
    own, mixed = ownership.files_in(layout, run.state, output, steps)
    if steps:
        ownership.to_archive(layout, output, mixed)
        ownership.move_files(output, own, run.folder(steps[-1]).earlier_output)
        ownership.remove_empty_folders(output)
    else:  # any are a lost run's
        ownership.to_archive(layout, output, own + mixed)


def _trailing(steps: list[Step], fits: Callable[[Step], bool]) -> list[Step]:
    """Return the unbroken run of steps at the end that all fit."""
    first = len(steps)
    while first and fits(steps[first - 1]):
        first -= 1
    return steps[first:]


def _end(step: Step) -> End:
    assert step.end, "only ended steps are judged"
    return step.end
