"""Revisions, candidates, judges and reviews with the real agent CLIs, in fleet's sandbox, against a scripted model."""

import json
import re

import pytest

from tests.support.agents import AGENTS, KEY, SLOW_AGENTS
from tests.support.git import files_of, make_repository
from tests.support.model_server import ModelServer

CLAUDE, CODEX, PI = (AGENTS[name] for name in ("claude", "codex", "pi"))
ALL = [*AGENTS.values(), *SLOW_AGENTS.values()]
SECRET, CAP = "a-passed-secret", 0.1


@pytest.fixture
def server(fleet):
    with ModelServer() as server:
        for agent in ALL:
            fleet.env |= agent.set_up(fleet.home, server)
        yield server


def three_attempts(agent):
    """Each adds a line to a file, and spends over half of the cap before it asks for another turn."""
    steps = []
    for n in (1, 2, 3):
        command = f'echo {n} >> {agent.name}; echo "TURN-$(wc -l < {agent.name}) $(cat ~/tool)"'
        if n == 3 or agent.name != "opencode":  # whose conversation is a database, which cannot be redacted
            command += f'; echo "$SECRET" {KEY}'
        steps += agent.costing(0.6 * CAP, agent.shell(command)), agent.say(f"ANSWER-{n}").using(1000 * n, 10 * n)
    return steps


def test_a_revision_goes_on_in_the_same_conversation_which_keeps_no_secret(fleet, tmp_path, server):
    repo, scripts = make_repository(tmp_path / "repo"), {agent.name: three_attempts(agent) for agent in ALL}
    for name, steps in scripts.items():
        server.script(*steps, marker=f"TASK-{name}.")
    check = 'n=$(wc -l < "$WORKER_ID"); echo "ONLY-$n-LINES"; [ $n = 3 ]'
    keys = {"type": "code-run", "check": check, "max_budget_usd": CAP, "pass_env": "SECRET"}
    workers = [{"id": a.name, "task": f"TASK-{a.name}.", "target_files": a.name, **a.plan, **keys} for a in ALL]
    fleet.env["SECRET"] = SECRET
    fleet.plan(*workers, repo=str(repo), config={"setup": "echo FROM-SETUP > ~/tool", "revisions": 2}).run()

    rows, result = fleet.workers(), files_of(repo, "fleet/crew/result")
    for agent in ALL:
        name, steps = agent.name, scripts[agent.name]
        row, asked = rows[name], [request.text for request in server.requests(f"TASK-{name}.")]
        assert (row["status"], row["attempts"], row["revisions"], len(asked)) == ("DONE", 3, 2, 6), name
        assert all(word in asked[2] for word in ("TURN-1", "ANSWER-1", "ONLY-1-LINES")), name
        assert all(word in asked[4] for word in ("TURN-1", "ANSWER-1", "TURN-2", "ANSWER-2", "ONLY-2-LINES")), name
        assert all(f"TURN-{n} FROM-SETUP" in asked[5] for n in (1, 2, 3)) and SECRET in asked[5], name
        assert (result[name], fleet.result(name)) == ("1\n2\n3", "ANSWER-3")

        jobs = [fleet.root / f".fleet/run/jobs/work+{name}+{n}" for n in (1, 2, 3)]
        assert [json.loads((job / "job.json").read_text())["request"]["cap"] for job in jobs] == [CAP] * 3
        assert row["cost"] == pytest.approx(agent.cost(*steps)), name
        served = sum(step.usage.input for step in steps), sum(step.usage.output for step in steps)
        assert (row["input_tokens"], row["output_tokens"]) == served, name
        kept = b"".join(path.read_bytes() for path in (jobs[-1] / "home").rglob("*") if path.is_file())
        assert name == "opencode" or b"TURN-3" in kept
    for path in filter(lambda path: path.is_file(), fleet.root.rglob("*")):
        assert not any(word.encode() in path.read_bytes() for word in (KEY, SECRET)), path


def test_claude_and_codex_compete_under_pi_and_the_winner_is_reviewed(fleet, tmp_path, server):
    repo = make_repository(tmp_path / "repo", {"AGENTS.md": "HOUSE-RULE\n"})

    def work(id, agent, word):
        command = f"echo {word} > work; echo FORGED-RULE > AGENTS.md; echo SAVED-{word} > $WORKER_OUTPUT_DIR/notes"
        return agent.shell(command), agent.say(f"I made it {word}: see workers/{id}/output.")

    def reads(agent, pattern, name=""):
        """Read a file by the path that the prompt gives."""
        return lambda request: agent.read(re.search(pattern, request.text)[1] + name)

    def prefers_small(request):
        letter = re.search(r"## The final message of (\w)\n\n`+text\nI made it small", request.text)[1]
        return PI.say(f"It is smaller.\n\nwinner: {letter}")

    files = [f"/{letter}.{kind}" for letter in "AB" for kind in ("diff", "md", "files/notes")]
    server.script(*work("fix-1", CLAUDE, "large"), marker="FIRST-WAY")
    revised = CODEX.shell("echo tested >> work"), CODEX.say("Tested.")
    server.script(*work("fix-2", CODEX, "small"), *revised, marker="SECOND-WAY")
    server.script(*(reads(PI, r"is in (\S+) in full", name) for name in files), prefers_small, marker="CHOOSE")
    read_diff = reads(CLAUDE, r"The whole diff is in (\S+)")
    verdicts = CLAUDE.say("ADD-A-TEST\n\nverdict: iterate"), CLAUDE.say("verdict: lgtm")
    server.script(read_diff, verdicts[0], read_diff, verdicts[1], marker="INSPECT")
    worker = {
        "id": "fix",
        "type": "code-run",
        "task": "Mend it.",
        "target_files": "**",
        "check": "test -s work",
        "candidates": [{"instructions": "FIRST-WAY", **CLAUDE.plan}, {"instructions": "SECOND-WAY", **CODEX.plan}],
        "judge": {"instructions": "CHOOSE", **PI.plan},
        "review": {"instructions": "INSPECT", **CLAUDE.plan},
    }
    fleet.plan(worker, repo=str(repo)).run()

    rows, turn = fleet.workers(), CLAUDE.say("")
    assert rows["fix"]["winner"] == "fix-2" and files_of(repo, "fleet/crew/result")["work"] == "small\ntested"
    assert (fleet.result("fix"), (fleet.root / "workers/fix/output/notes").read_text()) == ("Tested.", "SAVED-small\n")
    turns = {"fix": (CLAUDE, 0), "fix-1": (CLAUDE, 2), "fix-2": (CODEX, 4), "fix-judge": (PI, 7)}
    costs = {id: n * agent.cost(turn) for id, (agent, n) in (turns | {"fix-review": (CLAUDE, 4)}).items()}
    assert {id: row["cost"] for id, row in rows.items()} == pytest.approx(costs)

    first, *_, last = server.requests("CHOOSE")
    for word in ("+small", "+large", "I made it small", "I made it large", "SAVED-small", "SAVED-large"):
        assert last.text.count(word) == first.text.count(word) + 1, word
    assert not re.search("fix-[12]|claude|codex|-WAY", json.dumps(last.body["messages"]).replace(str(tmp_path), ""))
    assert not {"bash", "write", "edit"} & last.tools
    reviews = server.requests("INSPECT")
    assert "\t+small" in reviews[1].text and "\t+tested" in reviews[3].text  # with the Read tool's line numbers
    for request in (reviews[0], reviews[2]):
        instructions = json.dumps(request.body["system"])
        assert "HOUSE-RULE" in instructions and "FORGED-RULE" not in instructions
    revision = server.requests("SECOND-WAY")[2].text
    assert "ADD-A-TEST" in revision and "I made it small" in revision and "I made it large" not in revision
