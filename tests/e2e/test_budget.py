"""The fleet's cap: with a stand-in agent that reports what it is told to, and with real CLIs on a scripted model."""

import os
import signal

import pytest

from tests.support.agents import AGENTS
from tests.support.fakes import answer, emit, fake_claude
from tests.support.fleets import scripted, until
from tests.support.loops import crash
from tests.support.model_server import ModelServer


def agents(*ids, **keys):
    return [{"id": id, "task": "x", **keys} for id in ids]


def test_a_spent_budget_stops_the_fleet_until_it_is_raised(fleet):
    fake_claude(fleet, f'echo "$@" >> {fleet.signals}/argv; {answer(cost=0.45)}')
    workers = [*agents("a", "b", "c", "d", max_budget_usd=0.6), scripted("free", "true")]
    fleet.plan(*workers, config={"max_budget_fleet": 1}, signals=True)
    assert "raise max_budget_fleet" in fleet.run(code=1).stdout
    status = fleet.status()
    assert (status["stop_reason"], status["total_cost"]) == ("budget", pytest.approx(0.9))
    assert fleet.statuses() == {"a": "DONE", "b": "DONE", "c": "SKIPPED", "d": "SKIPPED", "free": "DONE"}

    fleet("run", code=1)
    assert len(fleet.signalled("argv")) == 2
    fleet.plan(*workers, config={"max_budget_fleet": 2}, signals=True)("run")
    assert fleet.status()["total_cost"] == pytest.approx(1.8)


def test_running_attempts_caps_are_reserved_even_across_a_crash(fleet):
    fake_claude(fleet, f"{fleet.hold('up')}; {answer(cost=0.1)}")
    fleet.plan(*agents("a", "b", max_budget_usd=0.6), config={"max_budget_fleet": 1}, signals=True).launch()
    fleet.await_signal("up")
    os.kill(fleet.status()["supervisor_pid"], signal.SIGKILL)
    fleet("wait", code=1)
    fleet.launch()
    until(lambda: fleet.statuses() == {"a": "RUNNING", "b": "WAITING"})
    assert "budget" in fleet.workers()["b"]["reason"]
    fleet.release("up")
    fleet("wait")
    assert fleet.signalled("up") == ["a", "b"]


def test_default_caps_shrink_so_that_workers_run_side_by_side(fleet):
    fake_claude(fleet, f"{fleet.hold('up')}; {answer(cost=0.01)}")
    fleet.plan(*agents("a", "b", "c"), config={"max_budget_fleet": 0.5}, signals=True).launch()
    fleet.await_signal("up", 3)
    assert set(fleet.statuses().values()) == {"RUNNING"}


def test_failed_attempts_count_also_after_a_crash(fleet):
    failure = emit(type="result", subtype="error_during_execution", is_error=True, num_turns=1, total_cost_usd=0.4)
    fake_claude(fleet, f"{fleet.hold('up')}; {failure}; exit 1")
    fleet.plan(*agents("a", retries=9, max_budget_usd=0.5), config={"max_budget_fleet": 0.9}, signals=True).launch()
    fleet.await_signal("up")
    os.kill(fleet.status()["supervisor_pid"], signal.SIGKILL)
    fleet.release("up")
    until(lambda: fleet.status()["total_cost"] == 0.4)
    fleet("run", code=1)
    status = fleet.status()
    assert (status["stop_reason"], status["total_cost"], status["workers"][0]["attempts"]) == ("budget", 0.8, 2)


def test_the_cap_holds_across_providers_retries_and_a_crash_by_the_models_own_count(fleet):
    """The agents would go on for ever. Each waits in its shell, so that only fleet's stop ends an attempt."""
    names, price, cap = ("claude", "codex", "pi"), 0.1, 0.36
    with ModelServer() as server:
        for agent in (AGENTS[name] for name in names):
            fleet.env |= agent.set_up(fleet.home, server)
            server.script(agent.costing(price, agent.shell("sleep 1000")), marker=f"TASK-{agent.name}.")
        keys = {"type": "code-run", "retries": 9, "max_budget_usd": 0.06}
        workers = ({"id": name, "task": f"TASK-{name}.", **AGENTS[name].plan, **keys} for name in names)
        fleet.plan(*workers, config={"max_budget_fleet": cap}).launch()
        server.wait_for(1)
        crash(fleet)
        fleet("run", code=1)
        billed = price * len(server.requests())
    status = fleet.status()
    assert (status["stop_reason"], status["total_cost"]) == ("budget", pytest.approx(billed, abs=0.001))
    assert cap < billed <= cap + price * len(names) and all(row["attempts"] for row in status["workers"])
