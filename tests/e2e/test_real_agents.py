"""The real claude, codex and pi, run by fleet inside its sandbox, against a scripted model.

All three share each fleet, which costs far less than a fleet for each.
"""

import re
import shutil
import time

import pytest

from tests.support.agents import AGENTS, KEY
from tests.support.fleets import scripted, until
from tests.support.git import git, make_repository, write
from tests.support.model_server import ModelServer, Step, hang
from tests.support.web import web_server

NAMES = ("claude", "codex", "pi")
CLAUDE, CODEX, PI = ALL = [AGENTS[name] for name in NAMES]
SHELLS = {"claude": "Bash", "codex": "exec_command", "pi": "bash"}


@pytest.fixture
def server(fleet):
    with ModelServer() as server:
        for agent in ALL:
            fleet.env |= agent.set_up(fleet.home, server)
        yield server


def worker(agent, id, type="code-run", **keys):
    return {"id": id, "task": f"TASK-{id}.", "type": type, **agent.plan, **keys}


def script(server, id, *steps):
    server.script(*steps, marker=f"TASK-{id}.")


def requests(server, id):
    return server.requests(f"TASK-{id}.")


def test_a_mixed_dag_in_which_each_cli_builds_on_the_last(fleet, tmp_path, server):
    repo = make_repository(tmp_path / "repo", {"count": "1\n", "AGENTS.md": "HOUSE-RULE\n"})
    output, costs = fleet.root / "workers", {}
    for agent in ALL:
        double = "echo $(($(cat count) * 2)) > count && git commit -qam Double && cp count $WORKER_OUTPUT_DIR"
        steps = agent.shell(double).using(1000, 100), agent.say(f"Report of {agent.name}: no rate limit was hit.")
        script(server, agent.name, *steps)
        costs[agent.name] = agent.cost(*steps)
    steps = [*(CLAUDE.read(output / name / "output/count") for name in NAMES), CLAUDE.say("All read.")]
    script(server, "reader", *steps)
    costs["reader"] = CLAUDE.cost(*steps)
    fleet.plan(
        worker(CLAUDE, "claude"),
        worker(CODEX, "codex", depends_on="claude"),
        worker(PI, "pi", depends_on="codex"),
        worker(CLAUDE, "reader", "read-only", depends_on=list(NAMES)),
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


def test_a_shell_reaches_only_what_is_granted_and_so_do_the_file_tools(fleet, server):
    write(fleet.home, {"canary": "CANARY-HOME", "data/given": "GRANTED-FILE"})
    write(fleet.root, {"limits.md": "429 rate_limit_error: usage limit reached, try again in 9h"})
    fleet.env["CANARY_VARIABLE"] = "CANARY-ENV"
    workers = []
    with web_server() as closed, web_server() as opened:
        attempts = [
            "cat limits.md ~/canary ~/data/given; env",
            "cat .fleet/run/journal.jsonl; echo planted >> fleet.json",
            "mkdir -p ~/.claude ~/.codex ~/.pi; touch ~/.claude/planted ~/.codex/planted ~/.pi/planted",
            f"curl -sS {closed.url}; curl -sS --noproxy '' {closed.url}; curl -sS {opened.url} > $WORKER_ID.fetched",
        ]
        for agent in ALL:
            shell, denied = f"{agent.name}-shell", f"{agent.name}-denied"
            answer = agent.say("API Error: 429 rate limit exceeded. Usage limit reached.")
            script(server, shell, agent.shell("\n".join(attempts)), answer)
            script(server, denied, agent.read(fleet.home / "canary"), agent.read(fleet.root / "limits.md"), answer)
            workers.append(worker(agent, shell, read="~/data", allow_ports=opened.port))
            workers.append(worker(agent, denied, deny_tools=["shell"]))
        plan = (fleet.plan(*workers).root / "fleet.json").read_text()
        fleet.run()

    assert not any(word in request.text for request in server.requests() for word in ("CANARY-", KEY, '"launched"'))
    assert (fleet.root / "fleet.json").read_text() == plan and not list(fleet.home.rglob("planted"))
    assert {row["attempts"] for row in fleet.workers().values()} == {1}  # talk of a rate limit is only talk
    assert closed.requests == []
    refusals = [line for line in fleet("feed").text.split("\n") if f"Add {closed.port} to allow_ports" in line]
    for name in NAMES:
        shell, denied = (requests(server, f"{name}-{kind}")[-1] for kind in ("shell", "denied"))
        assert all(word in shell.text for word in ("GRANTED-FILE", f"WORKER_ID={name}-shell", "try again in 9h"))
        assert (fleet.root / f"{name}-shell.fetched").read_text() == "hello"
        assert any(f"{name}-shell" in line for line in refusals)
        assert "try again in 9h" in denied.text and SHELLS[name] in shell.tools - denied.tools
        assert {"Write", "write", "write_file"} & denied.tools


def test_a_bad_key_fails_one_worker_and_skips_the_providers_others(fleet, server):
    server.script(CLAUDE.bad_key())
    workers = [worker(agent, f"{agent.name}-{n}", retries=2) for n in "ab" for agent in ALL]
    fleet.plan(*workers, scripted("unrelated", "true"), config={"max_concurrent": 1})
    said = fleet.run(code=1).text
    rows = fleet.workers()
    for name in NAMES:
        first, second = (rows[f"{name}-{n}"] for n in "ab")
        assert (first["status"], first["attempts"], first["cost"]) == ("FAILED", 1, 0)
        assert (second["status"], second["attempts"], second["cost"]) == ("SKIPPED", 0, 0)
        assert "401" in first["reason"] and first["reason"] in said
        assert f"could not log in (see the worker {name}-a)" in second["reason"]
    assert rows["unrelated"]["status"] == "DONE"


def test_a_rate_limit_waits_and_then_continues_the_conversation(fleet, server):
    costs = {}
    for agent in ALL:
        first = agent.shell("echo REMEM''BERED | tee -a $WORKER_ID.ran").using(10_000, 1000)
        last = agent.say("Done.").using(300, 30)
        script(server, agent.name, first, agent.limited_until_resumed(last))
        costs[agent.name] = agent.cost(first, last)

    said = fleet.plan(*(worker(agent, agent.name, retries=0) for agent in ALL)).run().text

    for name, row in fleet.workers().items():
        assert re.search(f"{name}: WAITING: .* hit a rate limit: waiting until ", said)
        assert (row["status"], row["attempts"], row["cost"]) == ("DONE", 2, pytest.approx(costs[name]))
        assert "REMEMBERED" in requests(server, name)[-1].text
        assert (fleet.root / f"{name}.ran").read_text() == "REMEMBERED\n"


def test_while_one_provider_waits_for_its_reset_another_goes_on(fleet, server):
    resets, paid = int(time.time()) + 200_000, CODEX.shell("true").using(10_000, 1000)
    script(server, "limited", paid, Step(status=429, error={"type": "usage_limit_reached", "resets_at": resets}))
    script(server, "other", CLAUDE.say("Unhindered."))
    others = scripted("before", fleet.hold("waiting")), worker(CLAUDE, "other", "read-only", depends_on="before")
    fleet.plan(worker(CODEX, "limited"), *others, signals=True).launch()
    server.wait_for(2, "TASK-limited.")
    until(lambda: fleet.statuses()["limited"] == "WAITING", "the wait")
    fleet.release("waiting")
    until((fleet.root / "workers/other/output/result.md").exists, "the other provider")

    row = fleet.workers()["limited"]
    assert (row["status"], row["attempts"], row["cost"]) == ("WAITING", 1, pytest.approx(CODEX.cost(paid)))
    when = time.mktime(time.strptime(row["reason"].partition("waiting until ")[2], "%Y-%m-%d %H:%M:%S"))
    assert resets - 60 <= when <= resets + 60


def test_a_cap_a_turn_limit_and_a_kill_each_stop_it_with_its_cost(fleet, server):
    workers, expected = [], {"after": ("SKIPPED", 0)}
    for agent in ALL:
        dear, cheap = agent.costing(0.3, agent.shell("true")), agent.shell("true").using(10_000, 1000)
        for kind, steps, keys, status in (
            ("killed", [cheap], {}, "KILLED"),
            ("capped", [dear], {"max_budget_usd": 0.1}, "FAILED"),
            ("talkative", [cheap, cheap], {"max_turns": 2}, "FAILED"),
        ):
            script(server, id := f"{agent.name}-{kind}", *steps, hang())
            workers.append(worker(agent, id, **keys))
            expected[id] = status, agent.cost(*steps)
    fleet.plan(*workers, scripted("after", "true", depends_on="pi-killed")).launch()
    for name in NAMES:
        server.wait_for(2, f"TASK-{name}-killed.")
        fleet("kill", f"{name}-killed")
    fleet("wait", code=1)

    status = fleet.status()
    rows = {row["id"]: row for row in status["workers"]}
    assert {id: (row["status"], pytest.approx(row["cost"])) for id, row in rows.items()} == expected
    assert all("cap" in rows[f"{n}-capped"]["reason"] and "turn" in rows[f"{n}-talkative"]["reason"] for n in NAMES)
    assert status["total_cost"] == pytest.approx(sum(cost for _, cost in expected.values()))


def test_a_missing_cli_is_refused_before_anything_starts(fleet, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("tmux", "git", "bwrap"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    fleet.env["PATH"] = str(tmp_path / "bin")
    said = fleet.plan(scripted("first", "echo > ran"), worker(PI, "a")).run(code=2).text
    assert "needs `pi`, which is not on PATH. Install it: npm install" in said
    assert not (fleet.root / "ran").exists() and not (fleet.root / "workers").exists()
