"""Refusals whose text the real claude and codex keep out of their event streams."""

import pytest

from tests.agents.test_api_errors import TOO_LARGE
from tests.support.agents import AGENTS
from tests.support.model_server import ModelServer, Step


@pytest.mark.parametrize(("name", "gateway"), [("claude", False), ("codex", True)])
def test_an_incurable_429_fails_its_worker_and_a_stopped_account_skips_the_rest(fleet, name, gateway):
    agent, ids = AGENTS[name], ("large", "broke", "later")
    workers = [{"id": id, "task": f"TASK-{id}", "type": "code-run", "retries": 2, **agent.plan} for id in ids]
    with ModelServer() as server:
        fleet.env |= agent.set_up(fleet.home, server)
        server.script(Step(TOO_LARGE, status=429), marker="TASK-large")
        server.script(Step("Your project has exceeded its monthly spending cap.", status=429))
        fleet.plan(*workers, config={"max_concurrent": 1, "gateway": gateway}).run(code=1)
    rows = fleet.workers()
    assert [(rows[id]["status"], rows[id]["attempts"]) for id in ids] == [("FAILED", 1), ("FAILED", 1), ("SKIPPED", 0)]
    assert "Requested 40000" in rows["large"]["reason"] and "monthly spending cap" in rows["broke"]["reason"]
