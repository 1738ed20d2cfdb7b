"""Services in whole runs: workers, checks, gates, evals and `fleet shell`."""

import json
import re

import pytest

from tests.support.agents import AGENTS, KEY
from tests.support.fleets import TOP, scripted
from tests.support.git import files_of, make_repository
from tests.support.loops import outcomes, research
from tests.support.model_server import ModelServer

RESULT = "fleet/crew/result"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "repo", {"serve": "echo $WORKER_ID >$TMPDIR/up\n"})


def test_eight_workers_each_use_their_own_postgres_on_one_port(fleet, top):
    recipe = json.loads(re.search(r"```json\n(.*?)```", (TOP / "docs/services.md").read_text(), re.DOTALL)[1])
    names = [f"w{n}" for n in range(8)]
    work = f"""set -e; psql -qc "create table owners as select '$WORKER_ID' as name"; {fleet.hold("filled")}
        psql -Atc "select name, inet_server_port() from owners" > $WORKER_ID"""
    config = {**recipe["config"], "max_concurrent": 8, "gate": "psql -c 'create table owners ()'"}
    fleet.plan(*(scripted(id, work, target_files=[id]) for id in names), repo=str(top), config=config, signals=True)
    running = fleet.spawn("run", "--yes")
    fleet.await_signal("filled", 8)
    fleet.release("filled")
    printed = running.communicate()[0]
    assert running.returncode == 0, printed
    assert files_of(top, RESULT) == {**files_of(top, "main"), **{id: f"{id}|5432" for id in names}}


def test_a_branch_that_breaks_the_gates_service_is_left_out_with_its_log(fleet, top):
    config = {"services": [{"command": "sh serve", "ready": "test -e $TMPDIR/up"}], "gate": "test -e $TMPDIR/up"}
    good = scripted("good", "cat >prompt", target_files=["prompt"], check="grep good $TMPDIR/up")
    bad = scripted("bad", "echo 'echo bad config; exit 4' >serve", target_files=["serve"])
    text = " ".join(fleet.plan(good, bad, repo=str(top), config=config).run(code=1).text.split())
    assert "its service `sh serve` did not come up: it exited with code 4. Its log: bad config" in text
    files = files_of(top, RESULT)
    assert "bad" not in files["serve"] and re.search("services are running .*`sh serve`", files["prompt"])

    assert fleet("shell", "good", "--", "sh", "-c", "cat $TMPDIR/up").stdout == "good\n"
    refused = fleet("shell", "bad", "--", "echo", "ran", code=2)
    assert "bad config" in refused.stderr and not refused.stdout
    assert "This shell has no services" in fleet("shell", "bad").stderr


def test_a_builder_that_broke_its_service_is_started_without_it_to_mend_it(fleet, top):
    config = {"services": [{"command": "sh serve", "ready": "test -e $TMPDIR/up"}], "gate": "true"}
    work = "if grep -q exit serve; then echo 'touch $TMPDIR/up' >serve; cat >prompt; else echo 'exit 4' >serve; fi"
    workers = scripted("work", work, target_files=["**"]), scripted("review", "echo verdict: lgtm", role="reviewer")
    fleet.plan(*workers, type="iterative", repo=str(top), config=config, stop_when={"max_iterations": 2}).run()
    prompt = files_of(top, RESULT)["prompt"]
    assert "services are not running" in prompt and "services are running" not in prompt and "code 4" in prompt


def test_an_agent_mends_the_service_that_it_broke_in_its_own_conversation(fleet, top):
    claude = AGENTS["claude"]
    with ModelServer() as server:
        fleet.env |= claude.set_up(fleet.home, server)
        breaks, mends = claude.shell("echo 'exit 4' >serve"), claude.shell("echo 'touch $TMPDIR/up' >serve")
        server.script(breaks, claude.say("FIRST-ANSWER"), mends, claude.say("Mended."), marker="TASK-work.")
        services = [{"command": "sh serve", "ready": "test -e $TMPDIR/up"}]
        worker = {"id": "work", "task": "TASK-work.", "target_files": ["serve"], "check": "true", "revisions": 1}
        fleet.plan({**worker, "services": services}, repo=str(top), config=claude.plan).run()
        assert "FIRST-ANSWER" in str(server.requests("TASK-work.")[-1])


def test_an_agents_service_has_no_login_and_one_that_fails_costs_no_request(fleet):
    claude = AGENTS["claude"]
    looks = {"command": "env >$TMPDIR/a; mv $TMPDIR/a $TMPDIR/env; exec sleep 1000", "ready": "test -e $TMPDIR/env"}
    with ModelServer() as server:
        fleet.env |= claude.set_up(fleet.home, server)
        count = f"echo FOUND-$(grep -c SET=set /tmp/env)-$(grep -c -e ANTHROPIC -e {KEY[4:]} /tmp/env)"
        server.script(claude.shell(count), claude.say("Done."), marker="TASK-sound.")
        services = {"sound": looks, "broken": {"command": "exit 1", "port": 7311}}
        workers = (
            {"id": id, "type": "code-run", "task": f"TASK-{id}.", "services": [each]} for id, each in services.items()
        )
        fleet.plan(*workers, config={**claude.plan, "env": {"SET": "set"}}).run(code=1)
        assert "FOUND-1-0" in str(server.requests("TASK-sound.")[-1]) and not server.requests("TASK-broken.")
    assert fleet.statuses() == {"sound": "DONE", "broken": "FAILED"}


def test_an_eval_has_its_services_and_is_measured_again_when_they_change(fleet):
    def plan(factor, *attempts):
        service = {"command": f"echo 99; echo {factor} >$TMPDIR/factor", "ready": "test -s $TMPDIR/factor"}
        problem = {"eval_command": "echo $(($(cat score) * $(cat $TMPDIR/factor)))", "mutable_files": ["score"]}
        return research(
            fleet, attempts, files={} if attempts[1:] else None, problem=problem, config={"services": [service]}
        )

    plan(10, "echo 2 >score").run()
    assert [row["metric"] for row in fleet.status()["iterations"]] == [10, 20]
    plan(1, ":", "echo 3 >score").run()
    assert outcomes(fleet.status())[-1] == "keep"  # 3 beats 2, and not 20
