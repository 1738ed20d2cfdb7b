"""The fleets that scripts/freeze runs. Their agents are a scripted `claude` that reports a cost.

No plan holds an absolute path, since commands and `env` enter digests. Each job notes its start in $SIGNALS/starts.
"""

from collections.abc import Callable
from typing import NamedTuple

from tests.support.fakes import MODEL, answer, emit, fake_claude
from tests.support.git import git, make_repository, write

INSIDE, BESIDE = "project/.fleets/crew", "crew"  # the fleet's folder, in the repository or next to it
_GRANTS = {"write": ["../../../signals"], "pass_env": ["SIGNALS"]}
_SESSION = "00000000-0000-4000-8000-000000000001"


class Plan(NamedTuple):
    root: str
    write: Callable
    held: tuple[str, ...]  # the agents that are at work when it is paused or interrupted, as id and iteration


def _job(kind, script):
    """Its line in `starts` also names the files that it sees, which tells one gate or eval from another."""
    return f'echo {kind} $WORKER_ID $FLEET_ITERATION *.txt >> "$SIGNALS/starts"; {script}'


def _agents(fleet, **scripts):
    """Each agent does its work, spends, and then waits for as long as $SIGNALS has a file that holds it."""
    cases = "".join(f"{ids.replace('_', '|')}) {script};;\n" for ids, script in scripts.items())
    call = {"type": "tool_use", "id": "t0", "name": "Bash", "input": {"command": "git reset --hard"}}  # for `audit`
    usage = {"input_tokens": 1000, "output_tokens": 1000}
    lines = [
        'case "$*" in *--resume*) how=resumed;; *) how=new;; esac',
        'echo agent $WORKER_ID $FLEET_ITERATION $how >> "$SIGNALS/starts"',
        'echo said >> "$HOME/conversation"',
        f"case $WORKER_ID in\n{cases}esac",
        emit(
            type="assistant",
            session_id=_SESSION,
            message={"id": "m0", "model": MODEL, "content": [call], "usage": usage},
        ),
        'while [ -e "$SIGNALS/hold-$WORKER_ID$FLEET_ITERATION" ]; do sleep 0.05; done',
        answer('{"done": true}', cost=0.25),
    ]
    fake_claude(fleet, "\n".join(lines))


def _project(fleet, files):
    project = make_repository(fleet.home.parent / "project", {".gitignore": "deps\nlocal.cfg\n", **files})
    for key, value in (("user.name", "Test"), ("user.email", "test@example.com")):  # or reflogs name this machine
        git(project, "config", key, value)
    return project


def _worker(id, *depends_on, **keys):
    return {"id": id, "task": f"Be {id}.", "type": "code-run", "depends_on": list(depends_on), **keys}


def dag(fleet):
    _project(fleet, {"README.md": "hello\n"})
    save = 'echo "$WORKER_ID $EDITION" >> $WORKER_OUTPUT_DIR/out'
    fail = f"{emit(type='result', subtype='error_during_execution', is_error=True, total_cost_usd=0.125)}; exit 1"
    _agents(fleet, a=f'case $PROMPT in *"last attempt failed"*) {save};; *) {fail};; esac', c_d_e=save)
    write(fleet.root, {"shared/input.md": "An input.\n", "workers/a/prompt.md": "Be a, from a file.\n"})
    saved = _job("check", "test -s $WORKER_OUTPUT_DIR/out")
    fleet.plan(
        _worker("a", retries=1, outputs=["out"], output_schema={"type": "object"}, check=saved),
        _worker("b", "a", provider="command", command=_job("command", "echo $FLEET_ITEM"), for_each=["x"]),
        _worker("c", "b", outputs=["out"], check=saved),
        _worker("d", "b", model="opus"),
        _worker("e", "c", "d"),
        config={**_GRANTS, "env": {"EDITION": "1"}, "max_budget_fleet": 50, "allow_hosts": ["fleet.invalid"]},
        on_complete_hook="true",
    )


def worktree(fleet):
    write(_project(fleet, {"README.md": "hello\n"}), {"local.cfg": "copied\n"})
    _agents(fleet, a_b_c="cat deps local.cfg >> $WORKER_ID.txt; echo $EDITION > $WORKER_OUTPUT_DIR/out")
    config = {
        **_GRANTS,
        "write": ["../signals"],
        "env": {"EDITION": "1"},
        "copy": ["local.cfg"],
        "setup": _job("setup", "echo installed > deps"),
        "gate": _job("gate", "test -s deps"),
    }
    fleet.plan(
        _worker("a", target_files="a.txt", outputs=["out"], check=_job("check", "test -s a.txt")),
        _worker("b", "a", target_files="b.txt", check=_job("check", "test -s b.txt")),
        _worker("c", "a", target_files="c.txt", branch="topic/c"),
        repo="../project",
        config=config,
    )


def _iterative(fleet, config, **keys):
    """The first round gets `iterate`, and the second `lgtm`."""
    _project(fleet, {"README.md": "hello\n"})
    verdict = "[ -e 2.txt ] && word=lgtm || word=iterate; echo verdict: $word > $WORKER_OUTPUT_DIR/review.md"
    _agents(fleet, builder="echo $EDITION >> $FLEET_ITERATION.txt", reviewer=verdict)
    fleet.plan(
        _worker("builder", check=_job("check", "test -s 1.txt")),
        _worker("reviewer", type="reviewer"),
        type="iterative",
        config={**_GRANTS, "env": {"EDITION": "1"}, "gate": _job("gate", "test -s 1.txt"), **config},
        **keys,
    )


def iterative(fleet):
    _iterative(fleet, {"setup": _job("setup", "echo installed > deps")}, repo="../..")


def iterative_in_place(fleet):
    _iterative(fleet, {})


def autoresearch(fleet):
    """Each attempt adds a part of its own to a sum: a gain, a loss, a gain."""
    _project(fleet, {"program.md": "Raise the sum.\n", "0.txt": "1\n"})
    _agents(fleet, experiment="set -- 2 -1 3; shift $((FLEET_ITERATION - 1)); echo $1 >> $FLEET_ITERATION.txt")
    problem = {
        "workdir": "../..",
        "eval_command": _job("eval", "cat *.txt | awk '{sum += $1} END {print sum}'"),
        "check_command": _job("check", "test -s deps"),
        "metric_direction": "maximize",
    }
    fleet.plan(
        problem=problem,
        search={"enabled": False},
        stop_when={"max_iterations": 3},
        config={**_GRANTS, "env": {"EDITION": "1"}, "setup": _job("setup", "echo installed > deps")},
    )


PLANS = {
    "dag": Plan(INSIDE, dag, ("c", "d")),
    "worktree": Plan(BESIDE, worktree, ("b", "c")),
    "iterative": Plan(INSIDE, iterative, ("builder2",)),
    "iterative-in-place": Plan(INSIDE, iterative_in_place, ("reviewer1",)),
    "autoresearch": Plan(INSIDE, autoresearch, ("experiment3",)),
}
