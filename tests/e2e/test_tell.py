"""`fleet tell` and limits that change during a run, with real runners."""

import pytest

from tests.support.agents import AGENTS, KEY, SLOW_AGENTS
from tests.support.fleets import PATIENCE, scripted, until
from tests.support.git import files_of, make_repository
from tests.support.model_server import ModelServer, hang

ALL = [*AGENTS.values(), *SLOW_AGENTS.values()]


def test_the_real_clis_are_told_something_mid_run_and_after_finishing(fleet, tmp_path):
    repo = make_repository(tmp_path / "repo")
    with ModelServer() as server:
        for agent in ALL:
            fleet.env |= agent.set_up(fleet.home, server)
            adds = [agent.shell(f'echo {n} >> {agent.name}; echo "TURN-$(wc -l < {agent.name})"') for n in (1, 2, 3)]
            steps = adds[0], hang(), adds[1], agent.say("ANSWER-2"), adds[2], agent.say("ANSWER-3")
            server.script(*steps, marker=f"TASK-{agent.name}.")
        keys = {"type": "code-run", "check": "true"}
        workers = [{"id": a.name, "task": f"TASK-{a.name}.", "target_files": a.name, **a.plan, **keys} for a in ALL]
        fleet.plan(*workers, repo=str(repo)).launch()

        until(lambda: all(len(server.requests(f"TASK-{agent.name}.")) == 2 for agent in ALL), "all to be at work")
        for message in ("MID-RUN", "AFTERWARDS"):
            for agent in ALL:
                assert f"Told {agent.name}." in fleet("tell", agent.name, f"{message}-{agent.name}").text
            fleet("wait")

        rows, result = fleet.workers(), files_of(repo, "fleet/crew/result")
        for name in (agent.name for agent in ALL):
            asked = [request.text for request in server.requests(f"TASK-{name}.")]
            assert (rows[name]["attempts"], rows[name]["revisions"], len(asked)) == (3, 0, 6), name
            assert "TURN-1" in asked[2] and f"MID-RUN-{name}" in asked[2] and asked[2].count("MID-RUN") == 1, name
            assert all(word in asked[4] for word in ("TURN-1", "TURN-2", "ANSWER-2", f"AFTERWARDS-{name}")), name
            assert (result[name], fleet.result(name)) == ("1\n2\n3", "ANSWER-3")
    for path in filter(lambda path: path.is_file(), fleet.root.rglob("*")):
        assert KEY.encode() not in path.read_bytes(), path
    assert len(list(fleet.root.glob(".fleet/run/jobs/work+claude+?/home/*"))) == 1


def test_a_message_interrupts_a_command_and_what_builds_on_it(fleet):
    fleet.plan(
        scripted("first", "grep -o 'say.[0-9]' || echo nothing"),
        scripted(
            "second", f"{fleet.hold('second')}; cat $FLEET_ROOT/workers/first/output/result.md", depends_on="first"
        ),
        signals=True,
    ).launch()
    fleet.await_signal("second")
    fleet("tell", "first", "Now say 1; $(touch no).")
    fleet.await_signal("second", 2)
    fleet("tell", "second", "Go on.")
    fleet.await_signal("second", 3)
    fleet.release("second")
    fleet("wait")
    assert fleet.result("second").strip() == "say 1"
    assert "you told it: Now say 1; $(touch no)." in fleet("feed").text and "told second" in fleet("audit").text
    assert "--yes" in fleet("tell", "first", "And say 2.", code=2).text and "say 2" not in fleet("feed").text


@pytest.mark.parametrize(
    ("id", "text", "hint"), [("a", " ", "empty"), ("b", "Hm.", "no worker b"), ("final-fix", "Hm.", "worktree fleet")]
)
def test_a_message_that_can_reach_nobody_is_refused(fleet, id, text, hint):
    fleet.plan(scripted("a", "true")).run()
    assert hint in fleet("tell", id, text, code=2).text


def test_run_applies_new_limits_to_a_running_fleet_and_names_what_must_wait(fleet):
    def plan(last, **config):
        workers = [scripted(id, f"{fleet.hold('work')}; echo {last}") for id in "ab"]
        return fleet.plan(*workers, signals=True, config=config)

    plan("old", max_concurrent=1, max_budget_fleet=1).launch()
    fleet.await_signal("work")
    refused = plan("new", max_concurrent=2, max_budget_fleet=2)("run", code=2).text
    assert "max_budget_fleet: $1.00 → $2.00" in refused and "--yes" in refused
    assert fleet.status()["max_budget_fleet"] == 1

    following = fleet.spawn("run", "--yes")
    fleet.await_signal("work", 2)
    assert fleet.status()["max_budget_fleet"] == 2
    fleet.write("fleet.json", "{")
    despite = fleet.spawn("run")
    assert "goes on with the plan that it was started with" in despite.stdout.readline()
    fleet.release("work")
    said = following.communicate(timeout=PATIENCE)[0]
    assert following.returncode == despite.wait(PATIENCE) == 0 and "the worker a (command)" in said
    assert [fleet.result(id).strip() for id in "ab"] == ["old", "old"] and len(fleet.signalled("work")) == 2


def test_no_command_raises_a_running_fleets_cap_without_a_yes(fleet):
    def plan(cap):
        workers = scripted("a", fleet.hold("work")), scripted("b", "true", needs_approval=True)
        return fleet.plan(*workers, signals=True, config={"max_budget_fleet": cap})

    plan(2).launch()
    fleet.await_signal("work")
    for command in (["resume"], ["approve", "b"], ["relaunch-worker", "b"]):
        refused = plan(3)(*command, code=2).text
        assert "max_budget_fleet: $2.00 → $3.00" in refused and "--yes" in refused
    assert fleet.status()["max_budget_fleet"] == 2
    plan(1)("approve", "b")
    plan(3)("resume", "--yes")
    assert fleet.status()["max_budget_fleet"] == 3
    fleet.release("work")
    fleet("wait")


def test_a_running_loop_takes_a_new_max_iterations(fleet):
    def plan(rounds):
        workers = (
            scripted("builder", f"{fleet.hold('build')}; echo x >> work"),
            scripted("review", "echo verdict: iterate"),
        )
        return fleet.plan(*workers, type="iterative", signals=True, stop_when={"max_iterations": rounds})

    plan(9).launch()
    fleet.await_signal("build")
    following = plan(1).spawn("run")
    until(lambda: "following it" in following.stdout.readline())
    fleet.release("build")
    assert "not approved after 1 round" in following.communicate(timeout=PATIENCE)[0]
