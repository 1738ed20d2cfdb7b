"""Scripted loops: a builder and a reviewer, or an experiment, that act by the number of the iteration."""

import os
import signal

from fleet.base.locks import holder
from tests.support.fleets import scripted, until
from tests.support.git import git, write

# Shell that every scripted worker here begins with: it keeps its prompt where a test can read it.
KEEP_PROMPT = 'n=$FLEET_ITERATION; cat >> "$SIGNALS/prompt-$WORKER_ID-$n"; echo "$WORKER_ID $n" >> "$SIGNALS/starts"'


def by_iteration(*scripts):
    """Shell that runs the first script in iteration 1, and so on. The last one repeats."""
    cases = (f"{n if n < len(scripts) else '*'}) {script}\n;;" for n, script in enumerate(scripts, 1))
    return "case $FLEET_ITERATION in\n" + "\n".join(cases) + "\nesac"


def _config(fleet, config):
    return {"env": {"SIGNALS": str(fleet.signals)}, **(config or {})}


def review_loop(fleet, builds, reviews, *others, config=None, **keys):
    """`builds` and `reviews` are lists of shell scripts, one a round."""
    builder = scripted("builder", f"{KEEP_PROMPT}; {by_iteration(*builds)}", task="Build the thing.")
    reviewer = scripted("reviewer", f"{KEEP_PROMPT}; {by_iteration(*reviews)}", type="reviewer", task="Judge it.")
    return fleet.plan(builder, *others, reviewer, type="iterative", signals=True, config=_config(fleet, config), **keys)


def research(fleet, attempts, *, files=None, problem=None, config=None, search=None, searching="true", **stop_when):
    """A loop that raises the number in the file `score`, unless `problem` says otherwise."""
    write(fleet.root, {"program.md": "Raise the score.\n", "score": "1\n"} if files is None else files)
    ideas = f"{searching}; echo IDEA-$n"
    command = f"{KEEP_PROMPT}; if [ $WORKER_ID = search ]; then {ideas}; else {by_iteration(*attempts)}; fi"
    return fleet.plan(
        signals=True,
        config=_config(fleet, {"provider": "command", "command": command, **(config or {})}),
        problem={"eval_command": "cat score", "metric_direction": "maximize", "eval_repeats": 1, **(problem or {})},
        search=search or {"enabled": False},
        stop_when={"max_iterations": len(attempts), **stop_when},
    )


def prompt_of(fleet, worker, n):
    return (fleet.signals / f"prompt-{worker}-{n}").read_text()


def outcomes(status):
    return [row["outcome"] for row in status["iterations"]]


def trailers(repository, branch, key):
    """As git itself reads them, oldest first."""
    return git(repository, "log", "--reverse", f"--format=%(trailers:key={key},valueonly)", branch).split()


def crash(fleet):
    """SIGKILL the supervisor that this test started."""
    lock = fleet.root / ".fleet/supervisor.lock"
    os.kill(until(lambda: holder(lock), "a supervisor"), signal.SIGKILL)
    until(lambda: holder(lock) is None, "the supervisor's end")
