"""No sandbox, no start: unless the operator says so."""

import pytest

from tests.support.agents import AGENTS, KEY
from tests.support.fleets import scripted
from tests.support.git import write
from tests.support.model_server import ModelServer

# The limit is that of a user namespace of the test's own, so the machine's setting stays.
NO_NAMESPACES = ["unshare", "--user", "--map-root-user", "sh", "-c"]
NO_NAMESPACES += ['echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"', "sh"]


def test_it_fails_closed_and_the_waiver_lasts_until_reset(fleet):
    write(fleet.home, {"diary": "private\n"})
    fleet.env["UNPASSED"] = "value"
    fleet.program = [*NO_NAMESPACES, *fleet.program]
    first = scripted("a", f"cat {fleet.home}/diary; echo ${{UNPASSED:-unset}}")
    said = fleet.plan(first).run(code=2).text
    assert "sysctl user.max_user_namespaces" in said and "--no-sandbox" in said
    assert not (fleet.root / "workers").exists()

    assert "sandbox is off" in fleet("run", "--no-sandbox").text
    assert fleet.result("a") == "private\nunset\n"
    assert fleet.status()["sandbox"] == "none" and "NO SANDBOX" in fleet("status").text

    assert "sandbox is off" in fleet.plan(first, scripted("b", "true"))("run").text
    fleet("reset")
    assert "The sandbox does not start" in fleet.run(code=2).text


def test_neither_a_plan_nor_a_copied_folder_can_waive_it(fleet, make_fleet):
    assert "no_sandbox" in fleet.plan(scripted("a", "true"), config={"no_sandbox": True}).run(code=2).text
    fleet.plan(scripted("a", "true")).run("--no-sandbox")
    copy = make_fleet("copy")
    fleet.root.replace(copy.root)
    copy.run()
    assert copy.status()["sandbox"] == "bwrap" and "NO SANDBOX" not in copy("status").text


@pytest.mark.parametrize("name", ["claude", "codex", "pi"])
def test_the_real_clis_work_without_it_and_use_their_own(fleet, name):
    agent, outside = AGENTS[name], fleet.home / "outside"
    with ModelServer() as server:
        fleet.env |= agent.set_up(fleet.home, server)
        steps = agent.shell(f"env > $WORKER_OUTPUT_DIR/env; touch made {outside}"), agent.say("Done.")
        server.script(*steps)
        fleet.plan({"id": "a", "task": "Go.", "type": "code-run", **agent.plan}).run("--no-sandbox")
    seen = (fleet.root / "workers/a/output/env").read_text()
    assert "WORKER_ID=a" in seen and KEY not in seen and "[redacted]" not in seen
    assert (fleet.root / "made").exists() and fleet.workers()["a"]["cost"] == pytest.approx(agent.cost(*steps))
    has_no_sandbox = name == "pi"
    assert outside.exists() == ("not confined" in fleet("view", "a").text) == has_no_sandbox
