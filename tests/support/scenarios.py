"""Fleets for the fault tests. Whatever is cut off and run again, each comes to the same end.

Their agents are a scripted stand-in for `claude` that reports a cost. Every job notes its start in the signal `starts`.
"""

from collections.abc import Callable
from typing import NamedTuple

from tests.support.fakes import answer, emit, fake_claude, response
from tests.support.git import make_repository

COST = 0.25
_FAIL = f"{emit(type='result', subtype='error_during_execution', is_error=True, total_cost_usd=COST)}; exit 1"
_ON_RETRY = 'case $PROMPT in *"last attempt failed"*) true;; *) false;; esac'


class Scenario(NamedTuple):
    write: Callable  # the plan, into a fleet's folder
    in_order: bool = True  # False: how often a candidate is measured depends on which lane is first


def _job(fleet, kind, script):
    return f'echo "{kind} $WORKER_ID $FLEET_ITERATION" >> {fleet.signals}/starts; {script}'


def _agents(fleet, metered=False, **scripts):
    """A `metered` agent spends before its result, so that one which is cut off has a cost. That takes longer."""
    begin = f"{response()}; sleep 1" if metered else "sleep 0.05"
    cases = "".join(f"{ids.replace('_', '|')}) {script}\n;;" for ids, script in scripts.items())
    fake_claude(fleet, _job(fleet, "agent", f"{begin}; case $WORKER_ID in {cases} esac; {answer(cost=COST)}"))


def _worker(id, *depends_on, **keys):
    return {"id": id, "task": f"Be {id}.", "type": "code-run", "depends_on": list(depends_on), **keys}


def dag(fleet):
    save = '{ cat "$FLEET_ROOT"/workers/a/output/out; echo $WORKER_ID; } > $WORKER_OUTPUT_DIR/out'
    _agents(fleet, a="echo a > $WORKER_OUTPUT_DIR/out", b_d=save, c=f"{_ON_RETRY} || {{ {_FAIL}; }}; {save}", bad=_FAIL)
    fleet.plan(
        _worker("a", outputs=["out"]),
        _worker("b", "a", check=_job(fleet, "check", "grep b $WORKER_OUTPUT_DIR/out")),
        _worker("c", "a", retries=1),
        _worker("d", "b", "c"),
        _worker("bad"),
        _worker("never", "bad"),
        signals=True,
        config={"max_budget_fleet": 50},
    )


def worktree(fleet):
    repository = make_repository(fleet.root.parent / "repository", {".gitignore": "deps\n"})
    _agents(fleet, a_b="cat deps > $WORKER_ID", c="cat a b > c")
    fleet.plan(
        _worker("a", target_files="a"),
        _worker("b", target_files="b", check=_job(fleet, "check", "test -s b")),
        _worker("c", "a", "b", target_files="c"),
        repo=str(repository),
        signals=True,
        config={"setup": _job(fleet, "setup", "echo 1 > deps"), "gate": _job(fleet, "gate", "test -s c")},
    )


def iterative(fleet, metered=False, **keys):
    verdict = "[ -e round-3 ] && word=lgtm || word=iterate; echo verdict: $word > $WORKER_OUTPUT_DIR/review.md"
    _agents(fleet, metered, builder="echo built > round-$FLEET_ITERATION", reviewer=verdict)
    fleet.plan(
        _worker("builder"),
        _worker("reviewer", type="reviewer"),
        type="iterative",
        signals=True,
        config={"gate": _job(fleet, "gate", "test -e round-2")},
        **keys,
    )


def iterative_in_worktrees(fleet):
    iterative(fleet, metered=True, repo=str(make_repository(fleet.root.parent / "repository")))


def autoresearch(fleet, lanes=1):
    """Each attempt adds a part of its own to a sum: a gain, a loss, a crash, a gain."""
    parts = "set -- 2 -1 crash 3; shift $((FLEET_ITERATION - 1)); echo $1 > part-$FLEET_ITERATION"
    _agents(fleet, metered=lanes > 1, experiment=parts)
    make_repository(fleet.root, {"program.md": "Raise the sum.\n", "part-0": "1\n"})
    add_up = "! grep -q crash part-* && cat part-* | awk '{sum += $1} END {print sum}'"
    fleet.plan(
        problem={"eval_command": _job(fleet, "eval", add_up), "metric_direction": "maximize", "eval_repeats": 1},
        search={"enabled": False},
        stop_when={"max_iterations": 4},
        signals=True,
        config={"max_concurrent": lanes},
    )


SCENARIOS = {
    "dag": Scenario(dag),
    "worktree": Scenario(worktree),
    "iterative": Scenario(iterative),
    "iterative-in-worktrees": Scenario(iterative_in_worktrees),
    "autoresearch": Scenario(autoresearch),
    "autoresearch-in-lanes": Scenario(lambda fleet: autoresearch(fleet, lanes=2), in_order=False),
}
