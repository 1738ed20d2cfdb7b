"""Login and `pass_env` values reach the job, and nothing that fleet stores or shows."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from fleet.base.locks import holder
from tests.support import model_server
from tests.support.agents import AGENTS, KEY
from tests.support.fleets import scripted
from tests.support.git import git, make_repository
from tests.support.model_server import ModelServer

SECRET = "q7Zx-4Jw9Kp2Vb8Nm5Rt3Yc6"


def stored(*folders):
    """The name and the content of every file."""
    paths = [path for folder in folders for path in folder.rglob("*")]
    return "\n".join(f"{path}\n{path.read_text(errors='replace') if path.is_file() else ''}" for path in paths)


def history(repo):
    return git(repo, "cat-file", "--batch-all-objects", "--batch")


def test_a_passed_value_is_nowhere_but_in_the_job(fleet, tmp_path):
    repo = make_repository(tmp_path / "repo")
    fleet.env["TOKEN"] = SECRET
    spill = """echo "out $TOKEN"; echo "err $TOKEN" >&2; echo "saved $TOKEN" > $WORKER_OUTPUT_DIR/file
        touch "$WORKER_OUTPUT_DIR/$TOKEN"; ln -s x "$WORKER_OUTPUT_DIR/link-$TOKEN"
        echo "key = $TOKEN" > settings; git add -A; git commit -qm "Use $TOKEN"; echo "length ${#TOKEN}" """
    fleet.plan(
        scripted("a", f"{spill}\n{fleet.hold('live')}", pass_env="TOKEN"),
        scripted("fails", f"{spill}; exit 1", pass_env="TOKEN"),
        scripted("checked", "true", pass_env="TOKEN", check='echo "check $TOKEN"; exit 1', retries=1),
        scripted("after", 'cat; cat settings; echo "mine: ${TOKEN:-unset}"', depends_on="a"),
        repo=str(repo),
        signals=True,
    ).launch()
    fleet.await_signal("live")

    socket = fleet.status()["tmux_socket"]
    tmux = ["tmux", "-S", socket, "show-environment", "-g", ";", "capture-pane", "-pt", "=fleet:=a", ";"]
    shown = subprocess.run([*tmux, "display", "-p", "#{pid}"], capture_output=True, text=True, check=True).stdout
    server = psutil.Process(int(shown.split()[-1]))
    assert "PATH=" in shown and SECRET not in shown + str(server.environ())
    commands = [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
    assert "fleet.runner" in str(commands) and SECRET not in str(commands)
    fleet.release("live")

    said = [fleet("wait", code=1), fleet("status", "--json"), fleet("feed"), fleet("view", "fails")]
    assert fleet.result("a").splitlines() == ["out [redacted]", f"length {len(SECRET)}"]
    assert fleet.result("after").splitlines()[-2:] == ["key = [redacted]", "mine: unset"]
    assert git(repo, "log", "-1", "--format=%s", "fleet/crew/workers/a") == "Use [redacted]"
    assert "it is redacted from settings" in said[0].text
    everything = stored(fleet.root, fleet.home) + history(repo) + "".join(done.text for done in said)
    assert "check [redacted]" in everything and "saved [redacted]" in everything
    assert [line for line in everything.splitlines() if SECRET in line] == []


def test_a_runner_that_dies_leaves_no_value_behind(fleet, tmp_path):
    repo = make_repository(tmp_path / "repo")
    fleet.env["TOKEN"] = SECRET
    spill = f'echo "a $TOKEN" > settings; cp settings $WORKER_OUTPUT_DIR; {fleet.hold("live")}'
    fleet.plan(scripted("a", f"test -e settings || {{ {spill}; }}", pass_env="TOKEN"), repo=str(repo), signals=True)
    fleet.launch()
    fleet.await_signal("live")
    (lock,) = fleet.root.glob(".fleet/run/jobs/*/claim/lock")
    os.kill(holder(lock), signal.SIGKILL)
    fleet("wait")
    assert git(repo, "show", "fleet/crew/workers/a:settings") == "a [redacted]"
    assert SECRET not in stored(fleet.root / "workers") + history(repo)


def in_pieces(events):
    """The scripted model's stream, with each delta cut into pieces as a real model's is."""

    def stream(step, model):
        for event in events(step, model):
            delta = event.get("delta", {})
            field = next((name for name in ("text", "partial_json") if name in delta), None)
            if field is None:
                yield event
            for at in range(0, len(delta.get(field, "")), 7):
                yield {**event, "delta": {**delta, field: delta[field][at : at + 7]}}

    return stream


@pytest.mark.parametrize("name", ["claude", "codex", "pi"])
def test_an_agent_that_repeats_a_secret_leaves_no_piece_of_it(fleet, monkeypatch, name):
    agent = AGENTS[name]
    monkeypatch.setitem(model_server.DIALECTS, "messages", in_pieces(model_server.DIALECTS["messages"]))
    with ModelServer() as server:
        fleet.env |= agent.set_up(fleet.home, server) | {"TOKEN": SECRET}
        save = agent.shell(f"echo $TOKEN; echo {SECRET} {KEY} > $WORKER_OUTPUT_DIR/file")
        server.script(save, agent.say(f"They are {SECRET} and {KEY}, in that order."))
        said = fleet.plan({"id": "a", "task": "Go.", "type": "code-run", "pass_env": "TOKEN", **agent.plan}).run()

    assert fleet.result("a") == "They are [redacted] and [redacted], in that order."
    assert (fleet.root / "workers/a/output/file").read_text() == "[redacted] [redacted]\n"
    assert all(json.loads(line) for line in Path(fleet.root, "workers/a/session.jsonl").read_text().splitlines())
    everything = stored(fleet.root) + said.text
    pieces = [SECRET[at : at + 6] for at in range(len(SECRET) - 5)]
    assert [piece for piece in (*pieces, KEY, KEY[:9]) if piece in everything] == []
