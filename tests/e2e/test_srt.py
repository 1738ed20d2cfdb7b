"""Whole fleets in the back end that macOS uses. test_rights.py runs the table of worker types in it too."""

import pytest

from tests.support.agents import AGENTS, KEY
from tests.support.fleets import scripted
from tests.support.git import files_of, make_repository, users_state, write
from tests.support.loops import research
from tests.support.model_server import ModelServer
from tests.support.web import web_server


@pytest.fixture
def fleet(fleet):
    fleet.env["FLEET_SANDBOX"] = "srt"
    return fleet


def test_a_worktree_fleet_with_set_up_a_gate_and_a_real_cli(fleet, tmp_path):
    claude = AGENTS["claude"]
    repo = make_repository(tmp_path / "my repo", {".gitignore": "deps/\n", "count": "1\n"})
    write(fleet.home, {"canary": "CANARY-HOME", ".npmrc": "GRANTED-FILE"})
    write(repo, {"deps/canary": "CANARY-CHECKOUT"})
    fleet.env["CANARY_VARIABLE"] = "CANARY-ENV"
    before = users_state(repo)
    with ModelServer() as server, web_server() as closed:
        fleet.env |= claude.set_up(fleet.home, server)
        shell = f"""cat deps/made {fleet.home}/canary '{repo}/deps/canary'; env
            curl -sS {closed.url}; curl -sS --noproxy '' {closed.url}
            echo 2 > count && git add -A && git commit -qm Double && cp count $WORKER_OUTPUT_DIR"""
        server.script(claude.shell(shell), claude.say("Doubled."), marker="TASK-A")
        worker = {"id": "a", "task": "TASK-A", "type": "code-run", "target_files": ["count"], **claude.plan}
        config = {"setup": "mkdir deps && cp ~/.npmrc deps/made", "read": ["~/.npmrc"]}
        config["gate"] = f"grep GRANTED deps/made && ! touch '{repo}/deps/canary'"
        fleet.plan(worker, repo=str(repo), type="worktree", config=config).run()
        seen = server.requests("TASK-A")[-1]

    assert "GRANTED-FILE" in seen.text and "allow_ports" in seen.text and not closed.requests
    assert "CANARY-" not in seen.text and KEY not in seen.text and seen.key == KEY
    assert files_of(repo, "fleet/crew/result") == files_of(repo, "main") | {"count": "2"}
    assert (fleet.root / "workers/a/output/count").read_text() == "2\n" and fleet.result("a") == "Doubled."
    assert fleet.status()["sandbox"] == "srt" and users_state(repo) == before


def test_what_it_cannot_enforce_is_refused_at_launch(fleet):
    fleet.plan(scripted("a", "true", gpu=True))
    assert "cannot give a job a GPU" in fleet.run(code=2).text
    fleet.plan(scripted("a", "test ! -e $FLEET_ROOT/fleet.json", hide_repo=True)).run()


def test_the_holdout_is_hidden_in_a_checkout_that_stands_elsewhere(fleet):
    files = {"program.md": "Raise it.\n", "model.sh": "echo 1 # VISIBLE\n", "unseen.sh": "echo 7 # SECRET\n"}
    problem = {"eval_command": "sh model.sh", "mutable_files": "model.sh", "holdout_command": "sh unseen.sh"}
    research(fleet, ['cat model.sh unseen.sh > "$SIGNALS/seen"; true'], files=files, problem=problem).run()
    assert (fleet.signals / "seen").read_text() == files["model.sh"] and fleet.status()["holdout_baseline"] == 7
