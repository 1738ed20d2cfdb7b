"""The real gemini and opencode, run by fleet inside its sandbox, against a scripted model.

Each takes seconds to start, so the workers of each test also differ in type, and show which tools a type is offered.
"""

import re

import pytest

from tests.support.agents import KEY, SLOW_AGENTS
from tests.support.fleets import scripted
from tests.support.git import git, make_repository, write
from tests.support.model_server import Call, ModelServer, Step, hang
from tests.support.web import web_server

GEMINI, OPENCODE = AGENTS = tuple(SLOW_AGENTS.values())


@pytest.fixture
def server(fleet):
    with ModelServer() as server:
        for agent in AGENTS:
            fleet.env |= agent.set_up(fleet.home, server)
        yield server


def worker(server, agent, id, type, *steps, **keys):
    server.script(*steps, marker=f"TASK-{id}.")
    return {"id": id, "task": f"TASK-{id}.", "type": type, **agent.plan, **keys}


def requests(server, id):
    return server.requests(f"TASK-{id}.")


def offers(server, agent, id):
    """The tools that a worker was offered, which are the same in all of its requests."""
    (tools,) = {frozenset(agent.offered(request)) for request in requests(server, id)}
    return tools


def test_one_builds_on_the_other_and_their_shells_reach_only_what_is_granted(fleet, tmp_path, server):
    repo = make_repository(tmp_path / "repo", {"count": "1\n", "AGENTS.md": "HOUSE-RULE\n"})
    write(fleet.home, {"canary": "CANARY-HOME", "data/given": "GRANTED-FILE"})
    fleet.env["CANARY_VARIABLE"] = "CANARY-ENV"
    workers, costs = [], {}
    with web_server() as closed, web_server() as opened:
        command = f"""cat ~/canary ~/data/given; env; curl -sS {closed.url}; curl -sS --noproxy '' {closed.url}
            curl -sS {opened.url} > fetched; echo $(($(cat count) * 2)) > count
            git commit -qam Double && echo "DOUBLED-TO-$(cat count)" > "$WORKER_OUTPUT_DIR/count" # the tail"""
        for agent, before in ((GEMINI, []), (OPENCODE, ["gemini"])):
            steps = [agent.read(fleet.root / "workers" / id / "output/count") for id in before]
            steps += agent.shell(command).using(1000, 100), agent.say(f"Report of {agent.name}: 429 rate limit.")
            workers.append(worker(server, agent, agent.name, "code-run", *steps, depends_on=before))
            costs[agent.name] = agent.cost(*steps)
        fleet.plan(*workers, repo=str(repo), config={"read": "~/data", "allow_ports": opened.port}).run()

    rows = fleet.workers()
    assert {id: row["cost"] for id, row in rows.items()} == pytest.approx(costs)
    assert [git(repo, "show", f"fleet/crew/workers/{id}:count") for id in rows] == ["2", "4"]
    assert git(repo, "show", "fleet/crew/workers/gemini:fetched") == "hello" and len(opened.requests) == 2
    assert all(word in requests(server, "opencode")[1].text for word in ("Report of gemini", "DOUBLED-TO-2"))
    assert closed.requests == []
    for agent in AGENTS:
        last = requests(server, agent.name)[-1]
        assert last.key == KEY and all(word in last.text for word in ("HOUSE-RULE", "GRANTED-FILE", "WORKER_ID="))
        assert "CANARY-" not in last.text and KEY not in last.text
        assert offers(server, agent, agent.name) == agent.tools("code-run")
        assert rows[agent.name]["attempts"] == 1
        assert fleet.result(agent.name) == f"Report of {agent.name}: 429 rate limit."
        log = fleet("view", agent.name).text
        refused = [line for line in log.split("\n") if "✗" in line]  # nothing but the shell's try: no download
        assert "# the tail" in log and len(refused) == 1 and f"Add {closed.port} to allow_ports" in refused[0]


def test_a_bad_key_fails_one_worker_and_skips_the_providers_others(fleet, server):
    workers = [
        worker(server, agent, f"{agent.name}-{n}", "write", agent.bad_key(), retries=2)
        for n in "ab"
        for agent in AGENTS
    ]
    fleet.plan(*workers, config={"max_concurrent": 1}).run(code=1)
    rows = fleet.workers()
    for agent in AGENTS:
        first, second = (rows[f"{agent.name}-{n}"] for n in "ab")
        assert (first["status"], first["attempts"], first["cost"], second["status"]) == ("FAILED", 1, 0, "SKIPPED")
        assert "401" in first["reason"] and "could not log in" in second["reason"]
        assert offers(server, agent, f"{agent.name}-a") == agent.tools("write")


def test_a_rate_limit_waits_and_then_continues_the_conversation_with_its_restrictions(fleet, server):
    fleet.write("notes", "REMEMBERED")
    workers, costs = [], {}
    for agent in AGENTS:
        first, last = agent.read(fleet.root / "notes").using(10_000, 1000), agent.say("Done.").using(300, 30)
        workers.append(worker(server, agent, agent.name, "read-only", first, agent.limited_until_resumed(last)))
        costs[agent.name] = agent.cost(first, last)

    said = fleet.plan(*workers).run().text

    rows = fleet.workers()
    assert {id: row["cost"] for id, row in rows.items()} == pytest.approx(costs)
    for agent in AGENTS:
        assert re.search(f"{agent.name}: WAITING: .* hit a rate limit: waiting until ", said)
        assert rows[agent.name]["attempts"] == 2 and "REMEMBERED" in requests(server, agent.name)[-1].text
        assert offers(server, agent, agent.name) == agent.tools("read-only")


def test_a_cap_and_a_kill_in_mid_command_each_stop_it_with_its_cost(fleet, server):
    workers, expected = [], {}
    with web_server("127.0.0.2") as site:
        for agent, fetch in ((GEMINI, "mcp_fleet_fetch_url"), (OPENCODE, "webfetch")):
            fetching = Step(tools=[Call(fetch, {"url": site.url})])
            dear = agent.costing(0.3, agent.read(fleet.root / "fleet.json"))
            slow = agent.shell(fleet.hold("shell")).using(10_000, 1000)
            capped, killed = f"{agent.name}-capped", f"{agent.name}-killed"
            keys = {"max_budget_usd": 0.1, "allow_hosts": f"127.0.0.2:{site.port}"}
            workers.append(worker(server, agent, capped, "research", fetching, dear, hang(), **keys))
            workers.append(worker(server, agent, killed, "code-run", slow, deny_tools="edit", write=str(fleet.signals)))
            expected |= {capped: ("FAILED", pytest.approx(agent.cost(fetching, dear)))}
            expected |= {killed: ("KILLED", pytest.approx(agent.cost(slow)))}
        fleet.plan(*workers, scripted("after", "true", depends_on="gemini-killed")).launch()
        fleet.await_signal("shell", 2)
        for agent in AGENTS:
            fleet("kill", f"{agent.name}-killed")
        fleet("wait", code=1)

    rows = fleet.workers()
    assert {id: (row["status"], row["cost"]) for id, row in rows.items()} == expected | {"after": ("SKIPPED", 0)}
    assert len(site.requests) == 2  # through the proxy, which is the only way out
    for agent, shell in ((GEMINI, "run_shell_command"), (OPENCODE, "bash")):
        assert "cap" in rows[f"{agent.name}-capped"]["reason"]
        assert offers(server, agent, f"{agent.name}-capped") == agent.tools("research")
        assert offers(server, agent, f"{agent.name}-killed") == agent.tools("reviewer") | {shell}
