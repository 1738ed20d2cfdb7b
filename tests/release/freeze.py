"""freeze.py NAME FOLDER: write releases/NAME from the fleet that is installed in FOLDER/.venv. scripts/freeze calls it.

For each plan and state it writes what the release stored (.toml), and what the release then says and does (.json).
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from fleet.base.files import remove
from fleet.base.locks import holder
from tests.release import surface
from tests.release.archive import pack, with_placeholders
from tests.release.frozen import RELEASES, audited_jobs, end_of, fleet_in, go_on, json_of, thaw
from tests.release.plans import PLANS
from tests.support.fakes import processes_naming
from tests.support.fleets import TOP, until
from tests.support.loops import crash


def finished(fleet, held):
    fleet.run()


def paused(fleet, held):
    holds = _launch_until_held(fleet, held)
    fleet("pause")
    for hold in holds:
        hold.unlink()
    fleet("wait", code=3)


def interrupted(fleet, held):
    """The supervisor dies, then the last held agent's runner, then tmux. Other held agents end in between, unseen."""
    *others, last = _launch_until_held(fleet, held)
    crash(fleet)
    for hold in others:
        hold.unlink()
    until(lambda: len(_runners(fleet)) == 1, "the other agents to end")
    os.kill(*_runners(fleet), signal.SIGKILL)
    until(lambda: not processes_naming(f"{fleet.home.parent}/fake"), "the agent to die with its runner")
    last.unlink()
    socket = Path(json_of(fleet, "status")["tmux_socket"])
    subprocess.run(["tmux", "-S", socket, "kill-server"], capture_output=True)  # it may have ended by itself
    remove(socket.parent)


def _launch_until_held(fleet, held):
    """Launch, and wait until the held agents have spent something. Return the files that hold them."""
    holds = [fleet.signals / f"hold-{name}" for name in held]
    for hold in holds:
        hold.touch()
    fleet.launch()

    def all_are_held():
        started = {"".join(line.split()[1:-1]) for line in fleet.signalled("starts") if line.startswith("agent")}
        if not started >= set(held):
            return False
        figures = [path for path in _jobs(fleet).glob("*/live.json") if not path.with_name("end.json").exists()]
        return [bool(json.loads(path.read_text())["cost"]) for path in figures] == [True] * len(held)

    until(all_are_held, "the held agents")
    return holds


def _jobs(fleet):
    return fleet.root / ".fleet/run/jobs"


def _runners(fleet):
    return list(filter(None, map(holder, _jobs(fleet).glob("*/claim/lock"))))


def _answers(fleet):
    answers = {"status": json_of(fleet, "status"), "audit": audited_jobs(fleet)}
    if answers["status"]["type"] == "worktree":
        answers["merge"] = json_of(fleet, "merge")
    answers |= {"starts": go_on(fleet), "end": end_of(fleet)}
    return with_placeholders(json.dumps(answers, indent=1) + "\n", fleet.home.parent, fleet.root)


def freeze(plan, reach_state, fixture, scratch, program):
    top = scratch / fixture.stem
    with contextlib.closing(fleet_in(top, top / plan.root)) as fleet:
        fleet.program = program
        plan.write(fleet)
        reach_state(fleet, plan.held)
        fixture.write_text(pack(top, fleet.root))
        fixture.with_suffix(".json").write_text(answers := _answers(fleet))
    remove(top)
    with contextlib.closing(thaw(fixture, scratch / f"thawed-{fixture.stem}")) as fleet:
        fleet.program = program
        assert _answers(fleet) == answers, f"{fixture.name}: the release tells it from the fleet that was packed"


def main(name, installed):
    release, program = RELEASES / name, [f"{installed}/.venv/bin/python", "-P", "-m", "fleet"]
    scratch = Path(installed, "scratch").resolve()
    remove(release)
    release.mkdir(parents=True)
    os.umask(0o022)
    for plan_name, plan in PLANS.items():
        for state in (finished, paused, interrupted):
            fixture = release / f"{plan_name}-{state.__name__}.toml"
            print(fixture.relative_to(TOP), flush=True)
            freeze(plan, state, fixture, scratch, program)
    with contextlib.closing(fleet_in(scratch, scratch / "crew")) as fleet:
        fleet.program = program
        lines = surface.commands(fleet) | surface.keys(fleet) | surface.exit_codes(fleet)
    lines |= surface.fields(release, scratch, program)
    (release / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
    for file in release.iterdir():
        for local in (Path(installed).parent.name, f"{TOP}/", f"{sys.base_prefix}/"):
            assert local not in file.read_text(), f"{file} names {local}, a path of this machine"


if __name__ == "__main__":
    main(*sys.argv[1:])
