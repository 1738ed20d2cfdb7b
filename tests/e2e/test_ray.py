"""Fleets on a real two-node Ray cluster, whose nodes see neither the fleet's folder nor the repository."""

import json
import os
import signal
import subprocess

import pytest

from fleet.base.locks import holder
from tests.support.agents import AGENTS, KEY
from tests.support.cluster import SETTINGS, Cluster
from tests.support.fleets import scripted, until
from tests.support.git import files_of, git, make_repository, users_state, write
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(hidden=tmp_path)
    yield cluster
    cluster.close()


def test_two_fleets_on_a_cluster_that_loses_a_node_under_each(cluster, make_fleet, tmp_path):
    """They share the cluster because its nodes are slow to start."""
    crew, lab = make_fleet("crew"), make_fleet("lab")
    for fleet in (crew, lab):
        fleet.signals = cluster.signals
        fleet.env |= SETTINGS
    a_worktree_fleet_outlives_its_supervisor_and_a_node(crew, cluster, tmp_path)
    parallel_experiments_go_on_when_a_node_is_lost(lab, cluster, tmp_path)


def test_items_candidates_a_judge_a_review_and_a_revision_in_the_same_conversation(cluster, fleet, tmp_path):
    repo, claude, secret = make_repository(tmp_path / "repo"), AGENTS["claude"], "only-on-the-node"
    look = 'echo "SEES-$(ls "$FLEET_ROOT/workers" | tr "\\n" +) $(cat ~/tool) $SECRET"'
    first = claude.shell(f'echo "first $FLEET_ITEM_NAME" > work; {look}'), claude.say("FIRST-ANSWER")
    second = claude.shell('echo revised >> work; echo "STILL $(cat ~/tool)"'), claude.say("Revised.")
    judge = 'cd "$FLEET_CANDIDATES"; grep -q +other ?.diff && echo "winner: $(grep -l FIRST-ANSWER ?.md | cut -c1)"'
    review = 'grep -q +revised "$FLEET_DIFF" && echo verdict: lgtm || printf "REVISE-IT\\n\\nverdict: iterate"'
    part = {
        "id": "part",
        "type": "code-run",
        "task": "Go.",
        "for_each": {"from": "list"},
        "target_files": "work",
        "candidates": [claude.plan, {"provider": "command", "command": "echo other > work"}],
        "judge": {"provider": "command", "command": judge},
        "review": {"provider": "command", "command": review},
        "pass_env": "SECRET",
    }
    fleet.env |= SETTINGS
    ask = "import urllib.request as r; r.urlopen('$ANTHROPIC_BASE_URL/v1/messages', open(0, 'rb').read()).read()"
    body = json.dumps({"model": "own", "messages": [{"role": "user", "content": "FROM-A-PROGRAM"}]})
    lists = f"""echo '{body}' | python3 -c "{ask}" && echo '[{{"id": "a", "name": "item"}}]'"""
    source = scripted("list", lists, type="read-only", model_api="anthropic", price={"input": 1000, "output": 0})
    fleet.plan(source, part, repo=str(repo), config={"setup": "echo FROM-SETUP > ~/tool"})
    with ModelServer() as server:
        server.script(*first, *second)
        server.script(claude.say("Hello."), marker="FROM-A-PROGRAM")
        cluster.add("head", cpus=2, env=claude.set_up(cluster.folder, server) | {"SECRET": secret})
        fleet.run("--ray", cluster.address)

    rows, asked = fleet.workers(), [request.text for request in server.requests("")]
    assert (rows["list"]["cost"], rows["list"]["metered"], rows["part-a-1"]["metered"]) == (0.1, "gateway", "gateway")
    assert [request.key for request in server.requests("FROM-A-PROGRAM")] == [KEY]
    assert rows["part-a"]["winner"] == "part-a-1"
    assert files_of(repo, "fleet/crew/result")["work"] == "first item\nrevised"
    assert all(rows[f"part-a-{name}"]["node"] for name in ("1", "2", "judge", "review"))
    assert rows["part-a-1"]["cost"] == pytest.approx(claude.cost(*first, *second))
    assert f"SEES-list+part-a-1+ FROM-SETUP {secret}" in asked[1]
    assert all(word in asked[2] for word in ("FROM-SETUP [redacted]", "FIRST-ANSWER", "REVISE-IT"))
    assert "STILL FROM-SETUP" in asked[3]
    for path in filter(lambda path: path.is_file(), fleet.root.rglob("*")):
        assert not any(word.encode() in path.read_bytes() for word in (KEY, secret)), path


def notes(fleet):
    logs = fleet.root.glob(".fleet/run/jobs/*/log.jsonl")
    return [json.loads(line)[2] for log in logs for line in log.read_text().splitlines()]


def record(fleet, worker, attempt, name):
    """Waiting on a job's own files costs far less than asking `fleet status` again and again."""
    path = fleet.root / f".fleet/run/jobs/work+{worker}+{attempt}/{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def a_worktree_fleet_outlives_its_supervisor_and_a_node(fleet, cluster, tmp_path):
    """It leaves the nodes head and spare."""
    repo = make_repository(tmp_path / "repo", {".gitignore": ".env\nbuilt\n", "a.txt": "a\n"})
    git(repo, "tag", "v1")
    write(repo, {".env": "copied\n"})
    before, claude = users_state(repo), AGENTS["claude"]
    setup = f"echo set up > built; {fleet.signal('setup')}; mkdir node_modules; cd node_modules; seq 70 | xargs touch"
    config = {"setup": setup, "copy": ".env", "gate": "rm built node_modules/1 && stat -fc %T . | grep overlay"}
    with ModelServer() as server:
        login = claude.set_up(cluster.folder, server)
        cluster.add("head", cpus=3, env=login, head=9, seat=1)
        cluster.add("doomed", cpus=1, gpus=2, env=login, paid=9)
        first, second = claude.shell(f"echo half > paid.txt; {fleet.hold('paid')}"), claude.shell("echo all > paid.txt")
        server.script(first, second, claude.say("Paid for."))
        look = 'cat built .env "$FLEET_ROOT/shared/brief"; git describe --tags; pwd; echo "$NODE ${SECRET:-none}"'
        alone = f"exec 9> {fleet.signals}/lock; flock 9"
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
            scripted("stuck", f"{alone}; {fleet.hold('stuck')}", target_files="c", resources={"CPU": 0, "head": 1}),
            scripted("silent", fleet.hold("silent"), target_files="d", resources={"CPU": 0, "paid": 1}),
            scripted("unplaced", "true", target_files="e", resources={"GPU": 8}),
            {"id": "paid", "task": "Go.", "target_files": "paid.txt", "resources": {"paid": 1}, **claude.plan},
            repo=str(repo),
            signals=True,
            config=config,
        )
        warned = fleet.launch("--ray", cluster.address).text
        assert "pass_env names SECRET, which is not set" in warned and "No node has 1 CPU, 8 GPU" in warned
        for name in ("first", "stuck", "silent", "paid"):
            fleet.await_signal(name)
        until(lambda: record(fleet, "paid", 1, "live")["cost"], "the cost of a running job")
        running = fleet.workers()
        spent, nodes = running["paid"]["cost"], {id: worker["node"] for id, worker in running.items()}
        assert spent > 0
        assert nodes["first"] == nodes["stuck"] != nodes["paid"] and nodes["second"] is None
        assert nodes["paid"][:8] in fleet("status").text and "echo half" in fleet("view", "paid").text

        os.kill(holder(fleet.root / ".fleet/run/jobs/work+stuck+1/claim/lock"), signal.SIGKILL)
        fleet.await_signal("stuck", times=2)  # it has the lock, so the job of the killed relay is gone

        os.kill(holder(lock := fleet.root / ".fleet/supervisor.lock"), signal.SIGKILL)
        until(lambda: holder(lock) is None)
        assert f"Ray cluster at {cluster.address}" in fleet.launch().text
        fleet("kill", "stuck")
        fleet("kill", "unplaced")
        fleet.release("first")
        until(lambda: record(fleet, "second", 1, "end"))

        cluster.freeze("doomed")
        fleet("kill", "silent", "--force")
        assert any("does not answer, so Ray is left to end the job" in note for note in notes(fleet))
        cluster.kill("doomed")
        until(lambda: "waiting for a node with 1 CPU, 1 paid" in record(fleet, "paid", 2, "live").get("last_msg", ""))
        cluster.add("spare", cpus=1, env=login, paid=9, seat=1)
        fleet("wait", code=1)

    workers = fleet.workers()
    done, killed = ("first", "second", "paid"), ("stuck", "silent", "unplaced")
    statuses = {id: worker["status"] for id, worker in workers.items()}
    assert statuses == dict.fromkeys(done, "DONE") | dict.fromkeys(killed, "KILLED")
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

    fleet.plan(scripted("home", "cat built", target_files="f"), repo=str(repo), signals=True, config=config)
    fleet.run("--ray", "none")
    assert (fleet.result("home"), fleet.workers()["home"]["node"]) == ("set up\n", None)
    assert len(fleet.signalled("setup")) == 2  # what a node built need not fit this machine


def parallel_experiments_go_on_when_a_node_is_lost(fleet, cluster, tmp_path):
    repo = make_repository(tmp_path / "problem", {"program.md": "Raise it.\n", "keep": "1\n"})
    meet = f'{fleet.signal("both")}; until [ "$(wc -l < {fleet.signals}/both)" -ge 2 ]; do sleep 0.1; done'
    mark = f'"{fleet.signals}/cut-off-$FLEET_ITERATION"'  # only that experiment gains, since each eval is dear
    cut_off = f'[ "$NODE" = head ] || {{ touch {mark}; {fleet.hold("spare")}; }}'
    fleet.plan(
        problem={
            "workdir": str(repo),
            "mutable_files": "gain-*",
            "run_command": 'ls gain-* 2>/dev/null | wc -l > "$FLEET_ARTIFACTS/count"',
            "eval_command": 'cat "$FLEET_ARTIFACTS/count"',
            "keep_artifacts": "best",
            "metric_direction": "maximize",
            "eval_repeats": 1,
        },
        stop_when={"max_iterations": 2},
        search={"enabled": False},
        signals=True,
        config={
            "provider": "command",
            "command": f'{meet}; {cut_off}; if [ -e {mark} ]; then touch gain-1; fi; echo LESSON >> "$FLEET_NOTES"',
            "pass_env": "NODE",
            "max_concurrent": 2,
            "resources": {"seat": 1},
        },
    ).launch("--ray", cluster.address)
    fleet.await_signal("spare")
    cluster.kill("spare")
    fleet("wait")

    status = fleet.status()
    assert sorted(each["outcome"] for each in status["iterations"]) == ["baseline", "discard", "keep"]
    assert status["best_metric"] == 1 and status["workers"][0]["attempts"] == 3
    assert "gain-1" in files_of(repo, "fleet/lab/result")
    assert (fleet.root / ".fleet/run/notes.md").read_text() == "LESSON\n" * 2
    assert [path.read_text() for path in fleet.root.glob("artifacts/*/count")] == ["1\n"]

    needs_codex = fleet.plan({"id": "a", "task": "Go.", "provider": "codex", "target_files": "keep"}, repo=str(repo))
    fleet("reset", "--yes")
    fleet.env["OPENAI_API_KEY"] = KEY
    refused = needs_codex.run("--ray", cluster.address, code=2).text
    assert "On the node" in refused and "needs a login for codex" in refused
