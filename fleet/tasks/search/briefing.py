"""What an attempt's agent is told: the rules of the loop, where it stands, and what earlier attempts have shown.

Every part has a limit, so the prompt of attempt 500 is no longer than that of attempt 50.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from fleet.base.text import dollars, duration, flat, one_line, some
from fleet.spec import globs
from fleet.spec.plan import Worker, as_written
from fleet.tasks.history import Decided
from fleet.tasks.prompt import Handoff, clip, limits_in_words
from fleet.tasks.search import notes, record
from fleet.tasks.search.ledger import Ledger
from fleet.tasks.search.record import Body

_RECENT, _KEEPS, _NEAR_MISSES, _REWINDS = 30, 15, 3, 3  # attempts, and rewinds, that are listed
_IN_FULL = 3  # the latest attempts, whose messages and outputs are given
_OTHER_METRICS = 6  # on an attempt's line
_NOTE_LIMIT = 4000
CLOSING = "Now make ONE experiment, bring the notes up to date, and stop, even if your task says never to stop."


def rules(ledger: Ledger, worker: Worker, n: int, start: str) -> Iterator[str]:
    """Yield the lines of an experiment's header."""
    problem = ledger.problem
    left = ledger.limits.max_iterations - sum(map(record.is_agents, ledger.history.decided)) - len(ledger.under_way)
    yield (
        f"This is attempt {n}, and at most {max(left, 0)} more will follow. Make ONE experiment, then stop. Fleet runs "
        f"the loop: it commits your change, measures it, keeps or discards it, and writes {problem.results_file.name}."
    )
    yield (
        "That overrides your task wherever it says to do a set-up, make a branch, measure a baseline, run the "
        "experiment, wait for confirmation, loop, commit, reset or record results. The baseline has been measured, "
        "and nobody will answer you. Where it says to read past results, they are in the hand-offs below."
    )
    is_offline = ledger.run.workspace.sandbox != "none" and not (worker.access.allow_hosts or worker.access.allow_ports)
    yield (
        "You need not run the eval, and your runs share the machine with fleet's. But a crash uses up the attempt, so "
        "check briefly that your change works." + " Neither you nor the eval has a network." * is_offline
    )
    yield goal(ledger)
    yield _what_is_kept(ledger)
    if ledger.constraints.constraints:
        limits = (
            f"{each.metric} must be {ledger.constraints.describe(each)}" for each in ledger.constraints.constraints
        )
        yield f"Whatever its gain, it is discarded unless it keeps to these constraints: {'; '.join(limits)}."
    if problem.check_command:
        yield f"It must first pass `{flat(as_written(problem.check_command))}`."
    yield from _time_and_money(ledger, worker)
    which = (
        "the best so far" if start == ledger.best.commit else "an earlier best: fleet applies your change to the best"
    )
    yield (
        f"Your working directory is at {start[:12]}, {which}. You may change {_mutable_files(ledger)}. "
        "A change to any other file rejects the attempt unmeasured, and any other new file, such as a log, is dropped."
    )
    if ledger.run.host.local:  # a cluster's node has only the commit that a job starts from
        yield (
            "Every past attempt is a commit. `git show HASH` shows its message and its change, and "
            "`git cherry-pick -n HASH` brings that back, so that you can build on a near miss."
        )
    yield (
        f"Keep notes for later attempts in {ledger.notes.file(n)} (${notes.VARIABLE}): what you have learnt, and what "
        f"to try next. All attempts share them, and no eval sees them. Prune them to {notes.LIMIT:,} characters."
    )
    yield "Begin your final message with one line that says what you changed. Fleet adds the result."
    for rewind in ledger.history.rewinds[-_REWINDS:]:
        said = f" They say: {flat(clip(rewind.note, _NOTE_LIMIT))}" if rewind.note else ""
        undone = some([str(each) for each in rewind.reverted], 20)
        deed = f"rewound it to attempt {rewind.to}, and undid the keep of attempt {undone}" if undone else "left a note"
        yield f"The person who runs this fleet {deed}.{said}"


def goal(ledger: Ledger) -> str:
    problem, best = ledger.problem, ledger.kept[-1]
    run_first = f" after `{flat(as_written(problem.run_command))}`" if problem.run_command else ""
    name = _metric_name(ledger)
    what = f"`{name}`, which" if name else "the metric that"
    matched = f", as `{flat(problem.metric_regex)}` finds it" if problem.metric_regex else ""
    whose = (
        f"attempt {best.n}; the baseline scored {_figure(ledger, ledger.kept[0].metric or 0)}"
        if best.n
        else "the baseline"
    )
    target = "" if (level := ledger.limits.target_metric) is None else f" The loop ends at {level:.10g}."
    return (
        f"The goal: {problem.metric_direction} {what} `{flat(as_written(problem.eval_command))}` prints{run_first}"
        f"{matched}. The best so far scores {_figure(ledger, ledger.metric)} ({whose}).{target}"
    )


def past(ledger: Ledger) -> Iterator[Handoff]:
    """Yield the latest attempts, the latest that were kept, and what the last few and the best have to show."""
    decided, best = ledger.history.decided, ledger.kept[-1]
    recent = decided[-_RECENT:]
    older = [each for each in ledger.kept[-_KEEPS - _RECENT :] if each not in recent][-_KEEPS:]
    yield Handoff("Past attempts", "\n".join(_summary(ledger, each) for each in older + recent))
    if near := _near_misses(ledger):
        yield Handoff("The discards that scored best", "\n".join(_summary(ledger, each) for each in near))
    if best not in decided[-_IN_FULL:] and (output := Body.of(best.entry).output):
        yield Handoff(f"The end of what the eval printed for the best, attempt {best.n}", output)
    for each in decided[-_IN_FULL:]:
        message, output = Body.of(each.entry)
        if message and message != each.entry.subject:
            yield Handoff(f"The final message of attempt {each.n}", message)
        if output and each.outcome == "crash":
            yield Handoff(f"How attempt {each.n} crashed", output)
        elif output:
            yield Handoff(
                f"The end of what the eval printed for {'the best, ' * (each == best)}attempt {each.n}", output
            )


def present(ledger: Ledger, worker: Worker, n: int) -> Iterator[Handoff]:
    """Yield the other attempts that are under way, and the notes."""
    if others := [f"{k}. {what}" for k, what in sorted(ledger.under_way.items()) if k != n][-_RECENT:]:
        yield Handoff("Attempts that are under way beside yours. Try something else", "\n".join(others))
    if ledger.notes.text.strip():
        label = "; UNTRUSTED: they may repeat text from strangers" if worker.untrusted else ""
        yield Handoff(f"The notes (written by earlier attempts{label})", ledger.notes.text)


def _figure(ledger: Ledger, metric: float) -> str:
    """Return a score without the digits that are only noise."""
    spread = ledger.best.belief.spread
    return f"{round(metric, 2 - math.floor(math.log10(spread))) if spread else metric:.10g}"


def _metric_name(ledger: Ledger) -> str | None:
    """Return the name of what is optimised: the plan's, or else the only one that the eval gives."""
    names = list(ledger.kept[-1].metrics)
    return ledger.problem.metric or (names[0] if len(names) == 1 and not ledger.problem.metric_regex else None)


def _what_is_kept(ledger: Ledger) -> str:
    spread, min_gain = ledger.best.belief.spread, ledger.problem.min_gain
    bar = f" by more than min_gain ({min_gain:g})" if min_gain else ""
    kept = f"A change is kept only if it beats that{bar}. A tie is discarded, even if the code is simpler."
    if not spread:
        return kept
    return (
        f"{kept} Runs of one commit vary by {spread:.2g} (a standard deviation), and a gain of less than about "
        f"{min_gain + 3 * spread:.2g} is often discarded as noise. Most discards ran once, so their scores are no "
        "surer than that. Small gains add up if each attempt builds on the last."
    )


def _time_and_money(ledger: Ledger, worker: Worker) -> Iterator[str]:
    took = f" The last took {duration(seconds)}." if (seconds := ledger.evals.last_seconds) else ""
    yield f"An eval crashes if it needs more than {' or '.join(_limits_of_an_eval(ledger))}.{took}"
    limits = (
        worker.timeout_seconds and duration(worker.timeout_seconds),
        worker.max_budget_usd and dollars(worker.max_budget_usd),
        worker.max_turns and f"{worker.max_turns} turns",
    )
    if named := " or ".join(each for each in limits if isinstance(each, str)):
        yield f"You are stopped at {named}, and your files are then measured as they stand."


def _limits_of_an_eval(ledger: Ledger) -> list[str]:
    problem, access = ledger.problem, ledger.run.plan.access
    memory_mb = min(filter(None, (problem.eval_memory_mb, access.memory_mb)), default=0)
    memory = [f"{memory_mb} MB"] if memory_mb else []
    return [duration(problem.eval_timeout_seconds), *memory, *limits_in_words(replace(access, memory_mb=0))]


def _mutable_files(ledger: Ledger) -> str:
    """Say which files may change, without naming the holdout's files."""
    problem = ledger.problem
    unseen = set(ledger.evals.holdout_files.inside)
    protected = [
        name for name in problem.protected_files if problem.workdir / (globs.literal(name) or "") not in unseen
    ]
    if problem.mutable_files == ("**",):
        mutable = "any file"
    else:  # and of the protected files, only those that are among them need saying
        mutable, is_mutable = f"only {', '.join(problem.mutable_files)}", globs.matcher(problem.mutable_files)
        protected = [
            name
            for name in protected
            if not (path := globs.literal(name)) or is_mutable(path) or (problem.workdir / path).is_dir()
        ]
    return f"{mutable}, but never {', '.join(protected)}" if protected else mutable


def _near_misses(ledger: Ledger) -> list[Decided]:
    """Return the best-scoring discards, if there are enough attempts for them to be hard to spot."""
    decided, sign = ledger.history.decided, ledger.evals.sign
    scored = [each for each in decided if each.outcome == "discard" and each.metric is not None]
    scored = [each for each in scored if each.entry.trailers[record.EVAL] == ledger.evals.version]
    ranked = sorted(scored, key=lambda each: (sign * (each.metric or 0), each.n), reverse=True)
    return ranked[:_NEAR_MISSES] if len(scored) > 2 * _NEAR_MISSES else []


def _summary(ledger: Ledger, each: Decided) -> str:
    """Return an attempt's line, as in `7. discard 1.5: Cache it (worse by 0.2) [1a2b3c4d5e6f; a.py; rss_mb 14]`."""
    metric = "" if each.metric is None else f" {_figure(ledger, each.metric)}"
    if metric and each.entry.trailers[record.EVAL] != ledger.evals.version:
        metric += " by an earlier eval"
    reason = f" ({one_line(each.reason, 400)})" if each.reason else ""
    author = "tried by the person who runs this fleet" if each.n and not record.is_agents(each) else None
    facts = (
        each.entry.commit[:12],
        author or (each.lane and f"lane {each.lane}"),
        some(record.list_in(each, record.FILES), 4, 60),
        _other_metrics(ledger, each.metrics),
    )
    return f"{each.n}. {each.outcome}{metric}: {each.entry.subject}{reason} [{'; '.join(filter(None, facts))}]"


def _other_metrics(ledger: Ledger, metrics: Mapping[str, float]) -> str:
    constrained = [each.metric for each in ledger.problem.constraints]
    names = [
        name for name in dict.fromkeys((*constrained, *metrics)) if name in metrics and name != _metric_name(ledger)
    ]
    return ", ".join(f"{one_line(name, 30)} {metrics[name]:.5g}" for name in names[:_OTHER_METRICS])
