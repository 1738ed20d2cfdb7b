"""Fleets for the fault tests. Whatever is cut off and run again, each comes to the same end.

Their agents are a scripted stand-in for `claude` that reports a cost. Every job notes its start in the signal `starts`.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

from tests.support.fakes import answer, emit, fake_claude, response
from tests.support.git import make_repository

COST = 0.25
_FAIL = f"{emit(type='result', subtype='error_during_execution', is_error=True, total_cost_usd=COST)}; exit 1"
_ON_RETRY = 'case $PROMPT in *"last attempt failed"*) true;; *) false;; esac'
_REVISING = 'case $PROMPT in *"has come back to you"*) true;; *) false;; esac'


class Scenario(NamedTuple):
    write: Callable  # the plan, into a fleet's folder
    in_order: bool = True  # False: how often a candidate is measured depends on which lane is first


def _job(fleet, kind, script):
    return f'echo "{kind} $WORKER_ID $FLEET_ITERATION" >> {fleet.signals}/starts; {script}'


def _says(message):
    return f"{answer(message if isinstance(message, str) else json.dumps(message), cost=COST)}; exit"


def _verdict(test):
    return f"if {test}; then {_says('verdict: lgtm')}; fi; {_says('verdict: iterate')}"


def _agents(fleet, metered=False, **scripts):
    """Each script is named by a pattern of `case`, with `_` for `|`.

    A `metered` agent spends before its result, so that one which is cut off has a cost. That takes longer.
    """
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


def autoresearch(fleet, in_lanes=False):
    """Each attempt adds a part of its own to a sum: a gain, a loss, a crash, a gain."""
    parts = "set -- 2 -1 crash 3; shift $((FLEET_ITERATION - 1)); echo $1 > part-$FLEET_ITERATION"
    noting = 'grep -qx "lesson $FLEET_ITERATION" "$FLEET_NOTES" || echo "lesson $FLEET_ITERATION" >> "$FLEET_NOTES"'
    _agents(fleet, metered=in_lanes, **{"experiment*": f"{parts}; {noting}"})
    make_repository(fleet.root, {"program.md": "Raise the sum.\n", "part-0": "1\n"})
    add_up = "! grep -q crash part-* && cat part-* | awk '{sum += $1} END {print sum}'"
    problem = {"metric_direction": "maximize", "eval_repeats": 1}
    if in_lanes:  # and the last gain breaks a constraint
        add_up = (
            '! grep -q crash part-* && cp part-* "$FLEET_ARTIFACTS" && cat part-* | awk '
            """'{sum += $1; if ($1 > top) top = $1} END {print "METRIC sum=" sum; print "METRIC top=" top}'"""
        )
        problem |= {"metric": "sum", "constraints": {"top": {"max": "250%"}}, "keep_artifacts": "keeps"}
        problem |= {"lanes": [{"id": "careful"}, {"id": "bold", "instructions": "Be bold."}]}
    fleet.plan(
        problem={"eval_command": _job(fleet, "eval", add_up), **problem},
        search={"enabled": False},
        stop_when={"max_iterations": 4},
        signals=True,
        config={"max_concurrent": 2 if in_lanes else 1},
    )


def growing(fleet):
    """In place: findings are verified, those that hold are fixed and reviewed, and one of two branches is taken."""
    scripts = {
        "find": _says({"kind": "bug", "found": ["real", "false"]}),
        "verify-real": _says(["real"]),
        "verify-false": _says([]),
        "fix-real": f"if {_REVISING}; then {_says('mended')}; fi",
        "fix-real-review": _verdict('grep -q mended "$FLEET_ROOT"/workers/fix-real/output/result.md'),
        "extra": _FAIL,
    }
    _agents(fleet, **scripts)
    fleet.plan(
        _worker("find", output_schema={"properties": {"kind": {"enum": ["bug", "docs"]}}}),
        _worker("verify", for_each={"from": "find", "key": "found"}),
        _worker("fix", type="read-only", for_each={"from": "verify"}, review="Is it mended?"),
        _worker("docs", when={"from": "find", "key": "kind", "is": "docs"}),
        _worker("extra", type="read-only", optional=True),
        _worker("last", "fix", "docs", "extra"),
        signals=True,
        config={"max_budget_fleet": 50},
    )


def choosing(fleet):
    """A planner's items, each with two candidates, a judge, and a review that sends the winner back."""
    word = f"{_REVISING} && word=mended || word=$WORKER_ID; echo $word > $FLEET_ITEM_ID"
    # By content, since the letters are shuffled.
    second = f'if grep -q "^+.*-2" $FLEET_CANDIDATES/A.diff; then {_says("winner: A")}; fi; {_says("winner: B")}'
    scripts = {
        "plan": _says([{"id": "a"}, {"id": "b", "after": ["a"]}]),
        "part-?-[12]": word,
        "part-?-judge": second,
        "part-a-review": _verdict("grep -q mended a"),
        "part-b-review": _verdict("true"),
    }
    _agents(fleet, **scripts)
    fleet.plan(
        _worker("plan", type="read-only"),
        _worker("part", for_each={"from": "plan"}, target_files="{item.id}", candidates=2, review="Is it mended?"),
        repo=str(make_repository(fleet.root.parent / "repository")),
        signals=True,
        config={"gate": _job(fleet, "gate", "test -s b")},
    )


def checklist(fleet):
    """Entries in order, a check that sends one back, and a final review that asks for a fix."""
    scripts = {
        "do-one": "echo 1 > one",
        "do-two": f"{_REVISING} && cp one two || touch two",
        "final-fix": "echo mended > three",
        "final-review": _verdict("test -e three"),
        "final-safe": _verdict("true"),
    }
    _agents(fleet, **scripts)
    check = _job(fleet, "check", 'test -s "$FLEET_ITEM"')
    fleet.plan(
        _worker("do", for_each={"checklist": "TODO.md"}, target_files="**", check=check, revisions=1),
        repo=str(make_repository(fleet.root.parent / "repository", {"TODO.md": "- [ ] one\n- [ ] two\n"})),
        final_review=["Is it whole?", {"id": "safe"}],
        signals=True,
        config={"gate": _job(fleet, "gate", "test -s two")},
    )


SCENARIOS = {
    "dag": Scenario(dag),
    "worktree": Scenario(worktree),
    "iterative": Scenario(iterative),
    "iterative-in-worktrees": Scenario(iterative_in_worktrees),
    "autoresearch": Scenario(autoresearch),
    "autoresearch-in-lanes": Scenario(lambda fleet: autoresearch(fleet, in_lanes=True), in_order=False),
    "growing": Scenario(growing),
    "choosing": Scenario(choosing),
    "checklist": Scenario(checklist),
}
