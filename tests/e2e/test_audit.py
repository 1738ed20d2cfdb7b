import http.server
import json
import shutil
import threading

from fleet.engine.events import Intent, Pins
from tests.support.agents import AGENTS
from tests.support.command_line import call
from tests.support.fleets import scripted
from tests.support.git import make_repository
from tests.support.journals import Written
from tests.support.model_server import ModelServer


def jobs_of(ledger):
    return {job["who"]: job for job in ledger["jobs"]}


def test_what_fleet_observed(fleet, tmp_path):
    with (
        http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as granted,
        http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as closed,
    ):
        threading.Thread(target=granted.serve_forever, daemon=True).start()
        port, other = granted.server_port, closed.server_port
        visit = f"curl -s 127.0.0.1:{port}; curl -s --noproxy '' -x $http_proxy 127.0.0.1:{other}"
        fleet.plan(
            scripted("web", "echo found", type="research"),
            scripted("fix", f"{visit}; echo x > \"$(printf 'a\\nb\\033')\"", depends_on=["web"], allow_ports=[port]),
            repo=str(make_repository(tmp_path / "repo")),
        )
        assert "has not been launched" in fleet("audit", code=2).text
        fleet.run(code=3)
        fleet("approve", "fix")
        fleet("wait")
        granted.shutdown()

    fleet.write("fleet.json", "{broken")
    ledger = json.loads(fleet("audit", "--json").stdout)
    web, fix = (jobs_of(ledger)[id] for id in ("web", "fix"))
    assert web["observed"]["rights"]["public_network"] and not fix["observed"]["rights"]["public_network"]
    assert str(fleet.root / "worktrees/fix") in fix["observed"]["rights"]["write"]
    assert str(tmp_path / "repo") not in fix["observed"]["rights"]["write"]
    assert fix["observed"]["files"] == [{"path": "a\nb\x1b", "status": "A", "added": 1, "deleted": 0}]
    assert fix["observed"]["reached"] == [f"localhost:{port}"]
    assert [str(other) in why for why in fix["observed"]["refused"]] == [True]
    assert fix["untrusted"] and fix["reported"] is None and not fix["gaps"] and not ledger["flagged"]
    assert f"allow_ports {port}" in ledger["decisions"][0]["details"][0]
    assert [each["who"] for each in ledger["decisions"] if each["kind"] == "approval"] == ["fix", "you"]

    text = fleet("audit").stdout
    assert r"observed  changed     A a\nb\x1b  +1 -0" in text and "you: approved fix" in text


def test_what_fleet_could_not_observe(fleet):
    fleet.plan(scripted("edits", "true"), scripted("reads", "true", type="read-only"), scripted("gone", "true"))
    fleet.run("--no-sandbox")
    shutil.rmtree(fleet.root / ".fleet/run/jobs/work+gone+1")
    ledger = json.loads(fleet("audit", "--json").stdout)
    gaps = {id: " ".join(job["gaps"]) for id, job in jobs_of(ledger).items()}
    assert "in place" in gaps["edits"] and "in place" not in gaps["reads"] and "is gone" in gaps["gone"]
    assert "NO SANDBOX" in gaps["reads"] and "--no-sandbox" in ledger["decisions"][0]["details"]
    assert jobs_of(ledger)["edits"]["observed"]["reached"] is None


def test_a_job_keeps_the_label_that_it_ran_under_and_names_its_node(fleet):
    fleet.plan(scripted("a", "true"))
    (fleet.root / ".fleet/run").mkdir(parents=True)
    written = Written(fleet.root, ["a"], untrusted=["a"])
    key = written.start("a")
    written.finish(key, node="f00d")
    relaunched = Written(fleet.root, ["a"])
    pins = Pins("a", commit="c0ffee" * 4, writable=True, shipped=True)
    shutil.copytree(written.layout.job(key), written.layout.job("work/a/2"))
    relaunched.add(Intent("work/a/2", "a", "a", cap=1, slot=0, pins=pins))

    first, second = json.loads(call("audit", "--json", cwd=fleet.root).out)["jobs"]
    assert (first["untrusted"], second["untrusted"]) == ("reads the web", None)
    assert second["observed"]["rights"]["write"] == ["a checkout of c0ffeec0ffee, on its node"]
    assert "observed  on node     f00d" in call("audit", cwd=fleet.root).out


def test_a_real_clis_long_command_cannot_hide_its_tail(fleet):
    pi = AGENTS["pi"]
    never = "exit 0\ngit push --force"  # the shell leaves before it
    padding = f": {'y' * 10_000}"
    commands = ["echo git push --force", f"echo {'x' * 300}; {never}"]
    commands += [f"{padding}; {never}", f"{padding}; {never}; {padding}"]  # the log keeps only both ends of these
    with ModelServer() as server:
        fleet.env |= pi.set_up(fleet.home, server)
        server.script(*map(pi.shell, commands), pi.say("Done."), marker="TASK-A")
        fleet.plan({"id": "a", "task": "TASK-A", "type": "code-run", **pi.plan}).run()
    ledger = json.loads(fleet("audit", "--json").stdout)
    assert [call["input"] for call in ledger["jobs"][0]["reported"]["tool_calls"]][:2] == commands[:2]
    assert [(flag["source"], flag["warnings"]) for flag in ledger["flagged"]] == [
        ("reported", ["force-pushes"]),
        ("reported", ["force-pushes", "is too long to be read whole"]),
        ("reported", ["is too long to be read whole"]),
    ]
    assert "reported  tool calls  bash: echo git push --force" in fleet("audit").stdout
    assert "`a` **force-pushes** (reported)" in fleet("report").stdout


def test_a_blocked_command_does_not_run_and_is_listed_once(fleet):
    pi, command = AGENTS["pi"], 'touch "$WORKER_OUTPUT_DIR/ran"; git push --force'
    workers = [{"id": "blocks"}, {"id": "flags", "dangerous_commands": "flag"}]
    with ModelServer() as server:
        fleet.env |= pi.set_up(fleet.home, server)
        for worker in workers:
            worker |= {"task": f"TASK-{worker['id']}", "type": "code-run", **pi.plan}
            server.script(pi.shell(command), pi.say("Done."), marker=worker["task"])
        fleet.plan(*workers, config={"dangerous_commands": "block"}).run()

    assert [path.parts[-3] for path in fleet.root.glob("workers/*/output/ran")] == ["flags"]
    flagged = json.loads(fleet("audit", "--json").stdout)["flagged"]
    assert sorted((flag["who"], flag["blocked"]) for flag in flagged) == [("blocks", True), ("flags", False)]
    assert f"reported  blocked     {command}" in fleet("audit").stdout
    assert "`blocks` **force-pushes; blocked** (reported)" in fleet("report").stdout
    assert f"✗ blocked, since it force-pushes: {command}" in fleet("view", "blocks").stdout
