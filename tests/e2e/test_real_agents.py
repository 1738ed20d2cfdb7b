"""The real claude, codex and pi, run by fleet inside its sandbox, against a scripted model."""

import re
import shutil

import pytest

from tests.support.agents import AGENTS, KEY
from tests.support.fleets import scripted, until
from tests.support.git import git, make_repository, write
from tests.support.model_server import ModelServer, hang
from tests.support.web import web_server

NAMES = ("claude", "codex", "pi")
SHELLS = {"claude": "Bash", "codex": "exec_command", "pi": "bash"}


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=NAMES)
def agent(request, fleet, server):
    fleet.env |= AGENTS[request.param].set_up(fleet.home, server)
    return AGENTS[request.param]


def worker(agent, id, type="code-run", **keys):
    return {"id": id, "task": f"TASK-{id}.", "type": type, **agent.plan, **keys}


def script(server, id, *steps):
    server.script(*steps, marker=f"TASK-{id}.")


def requests(server, id):
    return server.requests(f"TASK-{id}.")


def test_a_mixed_dag_in_which_each_cli_builds_on_the_last(fleet, tmp_path, server):
    repo = make_repository(tmp_path / "repo", {"count": "1\n", "AGENTS.md": "HOUSE-RULE\n"})
    claude, codex, pi = agents = [AGENTS[name] for name in NAMES]
    output, costs = fleet.root / "workers", {}
    for agent in agents:
        fleet.env |= agent.set_up(fleet.home, server)
        double = "echo $(($(cat count) * 2)) > count && git commit -qam Double && cp count $WORKER_OUTPUT_DIR"
        steps = agent.shell(double).using(1000, 100), agent.say(f"Report of {agent.name}: no rate limit was hit.")
        script(server, agent.name, *steps)
        costs[agent.name] = agent.cost(*steps)
    steps = [*(claude.read(output / name / "output/count") for name in NAMES), claude.say("All read.")]
    script(server, "reader", *steps)
    costs["reader"] = claude.cost(*steps)
    fleet.plan(
        worker(claude, "claude"),
        worker(codex, "codex", depends_on="claude"),
        worker(pi, "pi", depends_on="codex"),
        worker(claude, "reader", "read-only", depends_on=list(NAMES)),
        repo=str(repo),
    )

    fleet("run")

    status = fleet.status()
    assert (status["sandbox"], status["total_cost"]) == ("bwrap", pytest.approx(sum(costs.values())))
    assert {row["id"]: row["cost"] for row in status["workers"]} == pytest.approx(costs)
    assert [git(repo, "show", f"fleet/crew/workers/{name}:count") for name in NAMES] == ["2", "4", "8"]
    last = requests(server, "reader")[-1].text
    assert all(f"Report of {name}" in last for name in NAMES) and all(f"1\t{n}\n" in last for n in (2, 4, 8))
    assert "Report of claude" in requests(server, "codex")[0].text
    assert "Report of codex" in requests(server, "pi")[0].text
    assert all("HOUSE-RULE" in request.text and request.key == KEY for request in server.requests())
    assert fleet.result("reader") == "All read."


def test_its_shell_reaches_only_what_is_granted_and_its_tools_fit_its_type(agent, fleet, server):
    write(fleet.home, {"canary": "CANARY-HOME", "data/given": "GRANTED-FILE"})
    write(fleet.root, {"limits.md": "429 rate_limit_error: usage limit reached, try again in 9h"})
    fleet.env["CANARY_VARIABLE"] = "CANARY-ENV"
    with web_server() as closed, web_server() as opened:
        attempts = [
            "cat limits.md ~/canary ~/data/given; env",
            "cat .fleet/run/journal.jsonl; echo planted >> fleet.json",
            "mkdir -p ~/.claude ~/.codex ~/.pi; touch ~/.claude/planted ~/.codex/planted ~/.pi/planted",
            f"curl -sS {closed.url}; curl -sS --noproxy '' {closed.url}; curl -sS {opened.url} > fetched",
        ]
        answer = agent.say("API Error: 429 rate limit exceeded. Usage limit reached.")
        script(server, "shell", agent.shell("\n".join(attempts)), answer)
        script(server, "look", agent.read(fleet.home / "canary"), agent.read(fleet.root / "limits.md"), answer)
        script(server, "denied", answer)
        fleet.plan(
            worker(agent, "shell", read="~/data", allow_ports=opened.port),
            worker(agent, "look", "read-only"),
            worker(agent, "denied", deny_tools=["shell"]),
        )
        plan = (fleet.root / "fleet.json").read_text()
        fleet.run()

    seen = requests(server, "shell")[-1].text
    assert "GRANTED-FILE" in seen and "WORKER_ID=shell" in seen and "try again in 9h" in seen
    assert "try again in 9h" in requests(server, "look")[-1].text
    assert not any(word in request.text for request in server.requests() for word in ("CANARY-", KEY, '"launched"'))
    assert (closed.requests, (fleet.root / "fetched").read_text()) == ([], "hello")
    assert (fleet.root / "fleet.json").read_text() == plan and not list(fleet.home.rglob("planted"))
    assert [row["attempts"] for row in fleet.workers().values()] == [1, 1, 1]  # talk of a rate limit is only talk
    assert f"Add {closed.port} to allow_ports" in fleet("view", "shell").text

    shell, look, denied = (requests(server, id)[0].tools for id in ("shell", "look", "denied"))
    writing, web = {"Write", "write", "write_file"}, {"WebSearch", "WebFetch", "web_search", "fetch_url"}
    assert SHELLS[agent.name] in shell - look - denied
    assert writing & denied and not writing & look and not web & (shell | look | denied)


def test_a_bad_key_fails_one_worker_and_skips_the_providers_others(agent, fleet, server):
    server.script(agent.bad_key())
    workers = [worker(agent, id, retries=2) for id in "abc"]
    fleet.plan(*workers, scripted("unrelated", "true"), config={"max_concurrent": 1})
    said = fleet.run(code=1).text
    rows = fleet.workers()
    assert {id: (row["status"], row["attempts"], row["cost"]) for id, row in rows.items()} == {
        "a": ("FAILED", 1, 0),
        "b": ("SKIPPED", 0, 0),
        "c": ("SKIPPED", 0, 0),
        "unrelated": ("DONE", 1, 0),
    }
    assert "401" in rows["a"]["reason"] and rows["a"]["reason"] in said
    assert "could not log in (see the worker a)" in rows["b"]["reason"]


def test_a_rate_limit_waits_and_then_continues_the_conversation(agent, fleet, server):
    other = AGENTS["codex" if agent.name == "claude" else "claude"]
    fleet.env |= other.set_up(fleet.home, server)
    first, last = agent.shell("echo REMEM''BERED | tee -a ran").using(10_000, 1000), agent.say("Done.").using(300, 30)
    script(server, "limited", first, agent.rate_limit())
    script(server, "other", other.say("Unhindered."))
    before = scripted("before", fleet.hold("waiting"))
    others = before, worker(other, "other", "read-only", depends_on="before")
    fleet.plan(worker(agent, "limited", retries=0), *others, signals=True).launch()

    def waiting():
        row = fleet.workers()["limited"]
        return row if row["status"] == "WAITING" else None

    row = until(waiting, "the wait")
    assert re.search(r"hit a rate limit: waiting until [\d-]{10} [\d:]{8}$", row["reason"])
    assert row["cost"] == pytest.approx(agent.cost(first))
    fleet.release("waiting")
    until((fleet.root / "workers/other/output/result.md").exists, "the other provider")
    script(server, "limited", last)
    fleet("wait")

    row = fleet.workers()["limited"]
    assert (row["status"], row["cost"]) == ("DONE", pytest.approx(agent.cost(first, last)))
    assert row["attempts"] >= 2 and "REMEMBERED" in requests(server, "limited")[-1].text
    assert (fleet.root / "ran").read_text() == "REMEMBERED\n"


def test_a_cap_a_turn_limit_and_a_kill_each_stop_it_with_its_cost(agent, fleet, server):
    dear, cheap = agent.costing(0.3, agent.shell("true")), agent.shell("true").using(10_000, 1000)
    script(server, "capped", dear, hang())
    script(server, "talkative", cheap, cheap, hang())
    script(server, "killed", cheap, hang())
    fleet.plan(
        worker(agent, "capped", max_budget_usd=0.1),
        worker(agent, "talkative", max_turns=2),
        worker(agent, "killed"),
        scripted("after", "true", depends_on="killed"),
    ).launch()
    server.wait_for(2, "TASK-killed.")
    fleet("kill", "killed")
    fleet("wait", code=1)

    status = fleet.status()
    rows = {row["id"]: row for row in status["workers"]}
    assert [rows[id]["status"] for id in rows] == ["FAILED", "FAILED", "KILLED", "SKIPPED"]
    assert "cap" in rows["capped"]["reason"] and "turn" in rows["talkative"]["reason"]
    costs = {"capped": 0.3, "talkative": agent.cost(cheap, cheap), "killed": agent.cost(cheap), "after": 0}
    assert {id: row["cost"] for id, row in rows.items()} == pytest.approx(costs)
    assert status["total_cost"] == pytest.approx(sum(costs.values()))


def test_a_missing_cli_is_refused_before_anything_starts(agent, fleet, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("tmux", "git", "bwrap"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    fleet.env["PATH"] = str(tmp_path / "bin")
    said = fleet.plan(scripted("first", "echo > ran"), worker(agent, "a")).run(code=2).text
    assert f"needs `{agent.name}`, which is not on PATH. Install it: npm install" in said
    assert not (fleet.root / "ran").exists() and not (fleet.root / "workers").exists()
