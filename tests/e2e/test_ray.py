"""Fleets on a real two-node Ray cluster, whose nodes see neither the fleet's folder nor the repository."""

import json
import os
import signal
import subprocess

import pytest

from tests.support.agents import AGENTS, KEY
from tests.support.cluster import SETTINGS, Cluster
from tests.support.fleets import scripted, until
from tests.support.git import files_of, git, make_repository, users_state, write
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def cluster(tmp_path, fleet):
    cluster = Cluster(hidden=tmp_path)
    fleet.signals = cluster.signals
    fleet.env |= SETTINGS
    yield cluster
    fleet.close()
    cluster.close()


def notes(fleet):
    logs = fleet.root.glob(".fleet/run/jobs/*/log.jsonl")
    return [json.loads(line)[2] for log in logs for line in log.read_text().splitlines()]


def test_a_worktree_fleet_outlives_its_supervisor_and_a_node(fleet, cluster, tmp_path):
    repo = make_repository(tmp_path / "repo", {".gitignore": ".env\nbuilt\n", "a.txt": "a\n"})
    git(repo, "tag", "v1")
    write(repo, {".env": "copied\n"})
    before, claude = users_state(repo), AGENTS["claude"]
    with ModelServer() as server:
        login = claude.set_up(cluster.folder, server)
        cluster.add("head", cpus=3, env=login)
        cluster.add("doomed", cpus=1, gpus=2, resource="paid", env=login)
        first, second = claude.shell(f"echo half > paid.txt; {fleet.hold('paid')}"), claude.shell("echo all > paid.txt")
        server.script(first, second, claude.say("Paid for."))
        look = 'cat built .env "$FLEET_ROOT/shared/brief"; git describe --tags; pwd; echo "$NODE ${SECRET:-none}"'
        fleet.env["SECRET"] = "only-on-the-launcher"
        fleet.write("shared/brief", "shared\n")
        fleet.plan(
            scripted(
                "first",
                f"{look}; echo b >> a.txt; git commit -qam 'Add b'; echo saved > $WORKER_OUTPUT_DIR/file\n"
                + fleet.hold("first"),
                target_files="a.txt",
                pass_env=["NODE", "SECRET"],
                resources={"head": 1},
            ),
            scripted(
                "second",
                'cat a.txt "$FLEET_ROOT/workers/first/output/file" > b.txt; echo "GPU ${CUDA_VISIBLE_DEVICES:-none}"',
                target_files="b.txt",
                depends_on="first",
                resources={"CPU": 0, "GPU": 1},
            ),
            scripted("stuck", fleet.hold("stuck"), target_files="c.txt", resources={"CPU": 0, "head": 1}),
            {"id": "paid", "task": "Go.", "target_files": "paid.txt", "resources": {"paid": 1}, **claude.plan},
            repo=str(repo),
            signals=True,
            config={"setup": f"echo set up > built; {fleet.signal('setup')}", "copy": ".env", "gate": "test -e built"},
        )
        assert "pass_env names SECRET, which is not set" in fleet.launch("--ray", cluster.address).text
        for name in ("first", "stuck", "paid"):
            fleet.await_signal(name)
        spent = until(lambda: fleet.workers()["paid"]["cost"], "the cost of a running job")
        nodes = {id: worker["node"] for id, worker in fleet.workers().items()}
        assert nodes["first"] == nodes["stuck"] != nodes["paid"] and nodes["second"] is None
        assert nodes["paid"][:8] in fleet("status").text and "echo half" in fleet("view", "paid").text

        os.kill(fleet.status()["supervisor_pid"], signal.SIGKILL)
        until(lambda: fleet.status()["status"] == "interrupted")
        assert f"Ray cluster at {cluster.address}" in fleet.launch().text
        fleet("kill", "stuck")
        fleet.release("first")
        until(lambda: fleet.statuses()["second"] == "DONE")

        cluster.kill("doomed")
        until(lambda: "waiting for a node with 1 CPU, 1 paid" in (fleet.workers()["paid"]["last_msg"] or ""))
        cluster.add("spare", cpus=1, resource="paid", env=login)
        fleet("wait", code=1)

    workers = fleet.workers()
    assert fleet.statuses() == {"first": "DONE", "second": "DONE", "stuck": "KILLED", "paid": "DONE"}
    assert fleet.result("first").split("\n") == ["set up", "copied", "shared", "v1", str(repo), "head none", ""]
    assert fleet.result("second") in ("GPU 0\n", "GPU 1\n")
    assert (workers["first"]["attempts"], len(fleet.signalled("setup"))) == (1, 1)
    assert workers["paid"]["attempts"] == 2 and workers["paid"]["node"] not in nodes.values()
    assert workers["paid"]["cost"] > 2 * spent
    result = files_of(repo, "fleet/crew/result")
    assert result == {".gitignore": ".env\nbuilt", "a.txt": "a\nb", "b.txt": "a\nb\nsaved", "paid.txt": "all"}
    assert git(repo, "log", "-1", "--format=%s", "fleet/crew/workers/first") == "Add b"
    assert git(fleet.root / "worktrees/second", "status", "--porcelain") == ""
    assert (fleet.root / "worktrees/second/b.txt").exists() and users_state(repo) == before
    assert "Paid for." in (fleet.root / "workers/paid/session.jsonl").read_text()

    said = notes(fleet)
    assert sum("sent the repository" in note for note in said) == 3
    assert sum("what set-up left" in note for note in said) == 3
    assert KEY not in "".join(path.read_text(errors="replace") for path in fleet.root.rglob("*") if path.is_file())
    found = subprocess.run(["grep", "-rls", fleet.env["SECRET"], cluster.folder], capture_output=True, text=True)
    assert found.stdout == ""


def test_parallel_experiments_go_on_when_a_node_is_lost(fleet, cluster, tmp_path):
    cluster.add("head", cpus=1)
    cluster.add("doomed", cpus=1)
    repo = make_repository(tmp_path / "repo", {"program.md": "Raise it.\n", "keep": "1\n"})
    meet = f'{fleet.signal("both")}; until [ "$(wc -l < {fleet.signals}/both)" -ge 2 ]; do sleep 0.1; done'
    fleet.plan(
        problem={
            "workdir": str(repo),
            "mutable_files": "gain-*",
            "run_command": 'ls gain-* 2>/dev/null | wc -l > "$FLEET_ARTIFACTS/count"',
            "eval_command": 'cat "$FLEET_ARTIFACTS/count"',
            "metric_direction": "maximize",
            "eval_repeats": 1,
        },
        stop_when={"max_iterations": 2},
        search={"enabled": False},
        signals=True,
        config={
            "provider": "command",
            "command": f'{meet}; [ "$NODE" = head ] || {{ {fleet.hold("doomed")}; }}; touch "gain-$FLEET_ITERATION"',
            "pass_env": "NODE",
            "max_concurrent": 2,
        },
    ).launch("--ray", cluster.address)
    fleet.await_signal("doomed")
    cluster.kill("doomed")
    fleet("wait")

    status = fleet.status()
    assert [each["outcome"] for each in status["iterations"]] == ["baseline", "keep", "keep"]
    assert status["best_metric"] == 2 and status["workers"][0]["attempts"] == 3
    assert {"gain-1", "gain-2"} < set(files_of(repo, "fleet/crew/result"))

    needs_claude = fleet.plan({"id": "a", "task": "Go.", "target_files": "keep"}, repo=str(repo))
    fleet("reset", "--yes")
    fleet.env["ANTHROPIC_API_KEY"] = KEY
    refused = needs_claude.run("--ray", cluster.address, code=2).text
    assert "On the node" in refused and "needs a login for claude" in refused
