"""What agents and their surroundings do that a user should never have to think about."""

import os
import subprocess
import uuid

import pytest

from tests.support.fakes import answer, emit, fake_claude, processes_naming
from tests.support.fleets import scripted, until


def marked_sleep():
    """A `sleep` whose command line no other process has."""
    return f"sleep 1000.{uuid.uuid4().int % 10**12}"


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
def test_an_agent_that_lingers_after_its_result_is_done_and_leaves_nothing(fleet, flags):
    child = marked_sleep()
    fake_claude(fleet, f"trap '' INT TERM; {answer('the result', cost=0.25)}; {child} & {child}")
    fleet.plan({"id": "agent", "task": "x"}, scripted("program", f"echo over; {child} &")).run(*flags)
    workers = fleet.workers()
    assert (workers["agent"]["status"], workers["agent"]["cost"]) == ("DONE", 0.25)
    assert (fleet.result("agent"), fleet.result("program")) == ("the result", "over\n")
    assert not processes_naming(child)


def test_silence_is_a_stall_but_slow_talk_is_not(fleet):
    talks = "for i in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25; do echo .; sleep 0.2; done"
    fleet.plan(scripted("mute", "echo hm; sleep 1000"), scripted("slow", talks), config={"idle_timeout_seconds": 4})
    fleet("run", code=1)
    assert fleet.statuses() == {"mute": "FAILED", "slow": "DONE"}
    assert "stalled" in fleet.workers()["mute"]["reason"]


def test_exit_0_is_not_success(fleet):
    error = emit(type="result", subtype="success", is_error=True, num_turns=1, result="API Error: no such model")
    no_turn = emit(type="result", subtype="success", is_error=False, num_turns=0, result="")
    fake_claude(fleet, f"case $WORKER_ID in error) {error};; no-turn) {no_turn};; fine) {answer()};; esac")
    fleet.plan(*({"id": id, "task": "x"} for id in ("error", "no-turn", "no-result", "fine")))("run", code=1)
    assert fleet.statuses() == {"error": "FAILED", "no-turn": "FAILED", "no-result": "FAILED", "fine": "DONE"}
    assert "no such model" in fleet.workers()["error"]["reason"]


def test_workers_get_end_of_input_though_fleets_own_stdin_stays_open(fleet):
    fleet.plan(scripted("reader", "cat > /dev/null; echo the end", check="cat"))
    assert fleet.spawn("run", stdin=subprocess.PIPE).wait() == 0
    assert fleet.result("reader") == "the end\n"


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
def test_kill_ends_a_stubborn_worker_and_its_detached_grandchild_but_no_bystander(fleet, flags):
    sleep = marked_sleep()
    stubborn = f"trap '' INT TERM HUP; (setsid {sleep} &); {fleet.signal('up')}; while :; do {sleep}; done"
    fleet.plan(scripted("stubborn", stubborn), signals=True).launch(*flags)
    bystander = subprocess.Popen(sleep.split())
    try:
        until(lambda: len([p for p in processes_naming(sleep) if p.info["cmdline"][0] == "sleep"]) == 3)
        fleet("kill")
        assert [process.pid for process in processes_naming(sleep)] == [bystander.pid]
    finally:
        bystander.kill()
        bystander.wait()
    status = fleet.status()
    assert (status["status"], status["stop_reason"], status["workers"][0]["status"]) == ("killed", "killed", "KILLED")


def test_fleets_and_workers_with_similar_names_are_each_addressed_alone(make_fleet):
    names = {"one/a": "a", "two/a": "a", "a.b": "a.b", "a_b": "a_b"}
    fleets = {path: make_fleet(path) for path in names}
    for each in fleets.values():
        each.plan(scripted("w1", each.hold("up")), scripted("w10", each.hold("up")), signals=True).launch()
    for each in fleets.values():
        each.await_signal("up", 2)
    first = fleets["one/a"]

    assert "Several fleets are named a" in first("kill", "a", root=False, code=2).text
    (first.root.parent / ".git").mkdir()  # of the two, only this one is in the repository that the user is in
    first.cwd = first.root.parent
    assert str(first.root) in first("status", "a", "--json", root=False).stdout
    first("kill", "a.b", root=False)
    first("kill", "w1")
    assert all(str(each.root) in first("list", "--json", root=False).stdout for each in fleets.values())

    for each in fleets.values():
        each.release("up")
        each("wait", code=None)
    assert first.statuses() == {"w1": "KILLED", "w10": "DONE"}
    assert fleets["a.b"].statuses() == {"w1": "KILLED", "w10": "KILLED"}
    assert fleets["two/a"].statuses() == fleets["a_b"].statuses() == {"w1": "DONE", "w10": "DONE"}


def test_the_users_own_tmux_has_no_effect_and_is_not_touched(fleet, tmp_path):
    (fleet.home / ".tmux.conf").write_text(
        "set -g base-index 1\nset -g destroy-unattached on\nset -g default-shell /bin/false\n"
    )
    theirs = ["tmux", "-S", f"/tmp/fleet-test-{uuid.uuid4().hex}", "-f", os.devnull]
    subprocess.run([*theirs, "new-session", "-d", "-s", "fleet", "sleep 1000"], check=True)
    try:
        fleet.env |= {"TMUX": f"{theirs[2]},1,0", "TMUX_PANE": "%0", "SHELL": "/bin/false"}
        fleet.plan(scripted("a", "true"), scripted("b", 'test -z "$TMUX"', depends_on=["a"]))("run")
        assert len(subprocess.check_output([*theirs, "list-windows", "-a"]).splitlines()) == 1
    finally:
        subprocess.run([*theirs, "kill-server"], check=True)
        os.unlink(theirs[2])


def test_workers_get_the_launchers_variables_not_those_of_an_older_tmux_server(fleet):
    report = scripted("a", 'echo "$FLAVOUR/$CLAUDECODE/$UNLISTED/$LITERAL"', pass_env="FLAVOUR", env={"LITERAL": "x y"})
    fleet.plan(report, config={"keep_panes_open": True})
    fleet.env |= {"FLAVOUR": "old", "CLAUDECODE": "1", "UNLISTED": "private"}
    fleet.run()
    assert fleet.result("a") == "old///x y\n"
    fleet.env["FLAVOUR"] = "new"
    fleet("relaunch-worker", "a")
    fleet("wait")
    assert fleet.result("a") == "new///x y\n"


def test_a_large_prompt_and_environment_arrive_whole_from_an_awkward_folder(make_fleet):
    fleet = make_fleet('it\'s a "fleet" #(touch x) $HOME; é日本;/' + "long" * 50 + ";")
    prompt = "".join(f"line {n} é ; #(x) '\"\n" for n in range(15_000))
    fleet.write("workers/a/prompt.md", prompt)
    save = 'cd "$WORKER_OUTPUT_DIR"; cat > prompt; printf %s "$BIG" > env; printf %s "$FLEET_ROOT"'
    fleet.plan(scripted("a", save, env={"BIG": "é;" * 25_000}), fleet_name="awkward")("run")
    output = fleet.root / "workers/a/output"
    assert len(prompt.encode()) > 300_000
    assert prompt in (output / "prompt").read_text()
    assert (output / "env").read_text() == "é;" * 25_000
    assert fleet.result("a") == str(fleet.root)


def test_floods_and_bytes_that_are_not_text_leave_capped_logs(fleet):
    fleet.plan(
        scripted("endless", "head -c 100000000 /dev/zero | tr '\\0' x; echo; echo the end"),
        scripted("binary", r"printf 'a\377\376\000\033[2Jb\n'; printf '\377' >&2"),
    )("run")
    assert fleet.result("endless").endswith("xx\nthe end\n")
    assert all(path.stat().st_size < 70 * 2**20 for path in (fleet.root / ".fleet").rglob("*"))
    assert r"a��\x00\x1b[2Jb" in fleet("view", "binary").stdout
