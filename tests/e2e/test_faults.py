"""Faults aimed at one moment each. test_chaos.py has those that come at any moment."""

import json
import os
import signal

import pytest

from fleet.base.layout import Layout
from fleet.base.locks import holder
from fleet.engine.run import MOST_DEATHS
from fleet.runner.job import JobFolder
from tests.support.agents import AGENTS
from tests.support.chaos import GitTrap
from tests.support.fakes import answer, fake_claude
from tests.support.fleets import scripted, until
from tests.support.git import files_of, git, make_repository
from tests.support.loops import crash
from tests.support.model_server import ModelServer, hang
from tests.support.outcomes import assert_no_orphan, state_of


def folder_of(fleet, key):
    return JobFolder(Layout(fleet.root).job(key))


def kill_runner(folder):
    os.kill(until(lambda: holder(folder.path / "claim/lock"), "a runner"), signal.SIGKILL)
    until(lambda: not folder.alive, "the runner's end")


def test_a_job_counts_once_wherever_the_way_from_its_end_to_the_journal_is_cut(fleet, tmp_path):
    repo = make_repository(tmp_path / "repo", {"old": "1\n"})
    fake_claude(fleet, f"{fleet.hold('up')}; echo 2 > new; {answer(cost=0.25)}")
    trap, journal = GitTrap(fleet), Layout(fleet.root).journal
    fleet.plan({"id": "a", "task": "x", "target_files": "new"}, repo=str(repo), signals=True).launch()
    fleet.await_signal("up")
    crash(fleet)
    fleet.release("up")
    for when, command in (("after", "unpack-objects"), ("before", "update-ref"), ("after", "update-ref")):
        trap.set(when, command)
        fleet.run(code=1)
        assert trap.sprung and list(state_of(fleet).open) == ["work/a/1"]
    fleet.run()
    commit = git(repo, "rev-parse", "fleet/crew/workers/a")

    fleet("cleanup")  # its worktree is gone too, when the journal loses the job
    os.truncate(journal, journal.read_bytes().index(b'"intent"'))
    fleet.run()
    assert git(repo, "rev-parse", "fleet/crew/workers/a") == commit
    assert files_of(repo, "fleet/crew/result") == {"old": "1", "new": "2"}
    assert (fleet.signalled("up"), state_of(fleet).spent) == (["a"], 0.25)
    assert_no_orphan(fleet)


def test_an_agent_that_has_given_its_result_is_not_run_again_when_its_runner_dies(fleet):
    """Its runner waits a few seconds for it to exit, and is stopped in that time unless this machine is very slow."""
    fake_claude(fleet, f'{fleet.signal("up")}; echo "$TOKEN" > $WORKER_OUTPUT_DIR/note; {answer("42")}; sleep 1000')
    fleet.env["TOKEN"] = "a-secret-value"
    fleet.plan({"id": "a", "task": "x", "type": "write", "pass_env": "TOKEN"}, signals=True).launch()
    until((folder := folder_of(fleet, "work/a/1")).outcome)
    if pid := holder(folder.path / "claim/lock"):
        os.kill(pid, signal.SIGKILL)
    fleet("wait")
    assert (fleet.signalled("up"), fleet.result("a"), state_of(fleet).spent) == (["a"], "42", 0.1)
    assert (fleet.root / "workers/a/output/note").read_text() == "[redacted]\n"


def test_a_check_whose_runners_keep_dying_pauses_the_run_and_fails_nothing(fleet):
    checked = scripted("checked", fleet.signal("ran"), check=fleet.hold("check"))
    fleet.plan(checked, scripted("failing", f"{fleet.signal('ran')}; false"), signals=True).launch()
    for n in range(1, MOST_DEATHS + 1):
        fleet.await_signal("check", n)
        kill_runner(folder_of(fleet, next(key for key in state_of(fleet).open if "_check" in key)))
    assert f"checked was cut off {MOST_DEATHS} times in a row" in fleet("wait", code=3).text
    fleet.release("check")
    fleet("run", code=1)
    assert fleet.statuses() == {"checked": "DONE", "failing": "FAILED"}
    assert sorted(fleet.signalled("ran")) == ["checked", "failing"]  # it was the same run that went on


def test_a_supervisor_that_tidies_up_after_a_dead_one_can_still_stop_its_jobs(fleet):
    fleet.plan(scripted("a", "true"))("run")
    (tmp := folder_of(fleet, "work/a/1").tmp).mkdir()
    fleet.plan(scripted("a", "true"), scripted("b", fleet.hold("up")), signals=True).launch()
    fleet.await_signal("up")
    fleet("kill")
    assert not tmp.exists()
    assert_no_orphan(fleet)


def test_two_kills_and_two_merges_at_once(fleet, tmp_path):
    repo = make_repository(tmp_path / "repo")
    workers = scripted("a", "echo > a"), scripted("b", f"{fleet.hold('b')}; echo > b", depends_on="a")
    fleet.plan(*workers, repo=str(repo), signals=True, config={"gate": fleet.hold("gate")}).launch()
    fleet.await_signal("b")
    kills = [fleet.spawn("kill") for _ in range(2)]
    assert sorted(kill.communicate()[0] for kill in kills) == ["Killed the fleet.\n", "The fleet is not running.\n"]
    assert_no_orphan(fleet)

    fleet.release("b")
    fleet.run()
    merges = [fleet.spawn("merge", "--apply") for _ in range(2)]
    refused = until(lambda: next((merge for merge in merges if merge.poll() is not None), None))
    assert "The fleet is running" in refused.stdout.read()
    fleet.release("gate")
    assert sorted(merge.wait() for merge in merges) == [0, 2]
    assert set(files_of(repo, "fleet/crew/result")) == {"README.md", "a", "b"} and len(fleet.signalled("gate")) == 1


def test_a_real_agent_whose_runners_die_keeps_its_work_conversation_and_restrictions(fleet, tmp_path):
    agent, repo = AGENTS["claude"], make_repository(tmp_path / "repo")
    first, last = agent.shell("echo REMEM''BERED | tee -a ran").using(10_000, 1000), agent.say("Done.").using(300, 30)
    with ModelServer() as server:
        fleet.env |= agent.set_up(fleet.home, server)
        server.script(first, hang())
        worker = {"id": "a", "task": "x", "target_files": "ran", **agent.plan}
        fleet.plan(worker, repo=str(repo)).launch()
        server.wait_for(2)
        folder = folder_of(fleet, "work/a/1")
        until(lambda: folder.live().cost == pytest.approx(agent.cost(first)))
        until(lambda: any(b"REMEMBERED" in path.read_bytes() for path in folder.home.rglob("*.jsonl")))
        kill_runner(folder)
        kill_runner(folder_of(fleet, "work/a/2"))  # before its CLI has said a word
        server.script(last)
        fleet("wait")
        requests = server.requests()

    assert "REMEMBERED" in requests[-1].text and requests[-1].tools == requests[0].tools
    assert git(repo, "show", "fleet/crew/result:ran") == "REMEMBERED"
    row = json.loads(fleet("status", "--json").stdout)["workers"][0]
    assert (row["attempts"], row["cost"]) == (3, pytest.approx(agent.cost(first, last)))
