"""`kill`, `pause`, `relaunch-worker`, `pick`, `reset` and `git clean`, on fleets that grow and choose."""

import pytest

from tests.support.fleets import scripted, until
from tests.support.git import files_of, git, make_repository, refs
from tests.support.outcomes import state_of

RESULT = "fleet/crew/result"
PREFERS_THE_SECOND = 'grep -q "^+.*-2" $FLEET_CANDIDATES/A.diff && echo winner: A || echo winner: B'


@pytest.fixture
def repo(tmp_path):
    return make_repository(tmp_path / "repo")


def agent(command):
    return {"provider": "command", "command": command}


def contest(fleet, repo, second="true", judge="true", review="true"):
    """Each script runs before that agent's own work."""
    work = "echo $WORKER_ID > file"
    fix = scripted(
        "fix",
        work,
        target_files="file",
        candidates=[agent(work), agent(f"{second}; {work}")],
        judge=agent(f"{judge}; {PREFERS_THE_SECOND}"),
        review=agent(f"{review}; echo verdict: lgtm"),
    )
    return fleet.plan(
        fix, scripted("last", "cat file", type="read-only", depends_on=["fix"]), repo=str(repo), signals=True
    )


def parts(fleet, before="true", **keys):
    each = scripted("part", f"{before}; echo $FLEET_ITEM > $WORKER_OUTPUT_DIR/out", for_each={"from": "list"}, **keys)
    last = scripted("last", 'cat "$FLEET_ROOT"/workers/part-*/output/out', depends_on=["part"])
    return fleet.plan(scripted("list", "echo a; echo b"), each, last, signals=True)


def attempts(fleet):
    return {id: row["attempts"] for id, row in fleet.workers().items() if id not in ("fix", "part")}


def test_a_killed_list_stops_all_its_items_and_a_relaunch_brings_them_back(fleet):
    parts(fleet, fleet.hold("item"), type="reviewer", review=agent("echo verdict: lgtm")).launch()
    fleet.await_signal("item", 2)
    fleet("kill", "part")
    fleet("wait", code=1)
    statuses = fleet.statuses()
    assert [statuses[id] for id in ("part", "part-a", "part-b", "last")] == ["KILLED"] * 3 + ["SKIPPED"]
    fleet.release("item")
    fleet("relaunch-worker", "part")
    fleet("wait")
    assert fleet.result("last").split() == ["a", "b"] and attempts(fleet)["list"] == 1


def test_a_written_lists_id_stands_for_its_items(fleet):
    fleet.plan(scripted("each", fleet.hold("item"), for_each=["a", "b"], in_order=True), signals=True).launch()
    fleet.await_signal("item")
    fleet("kill", "each")
    fleet("wait", code=1)
    assert fleet.statuses() == {"each-a": "KILLED", "each-b": "KILLED"}
    fleet.release("item")
    fleet("relaunch-worker", "each")
    fleet("wait")


def test_a_paused_list_goes_on_and_a_relaunch_reaches_no_further_than_it_must(fleet):
    parts(fleet, fleet.hold("item"), in_order=True).launch()
    fleet.await_signal("item")
    fleet("pause")
    fleet.release("item")
    fleet("wait", code=3)
    assert fleet.statuses() == {"list": "DONE", "part-a": "DONE"} | dict.fromkeys(["part", "part-b", "last"], "PENDING")
    fleet("resume")
    fleet("wait")
    assert "part-a: if the result of list changes" in fleet("relaunch-worker", "list").text
    fleet("wait")
    fleet("relaunch-worker", "part-b")
    fleet("wait")
    assert attempts(fleet) == {"list": 2, "part-a": 1, "part-b": 2, "last": 3}


def test_an_item_that_its_source_no_longer_lists_is_stopped(fleet):
    lists = scripted("list", f"cat {fleet.signals}/items")
    each = scripted("part", fleet.hold("item"), for_each={"from": "list"})
    (fleet.signals / "items").write_text("a\nb\n")
    fleet.plan(lists, each, signals=True).launch()
    fleet.await_signal("item", 2)
    (fleet.signals / "items").write_text("a\n")
    fleet("relaunch-worker", "list")
    until(lambda: [step.worker for step in state_of(fleet).open.values()] == ["part-a"])
    fleet.release("item")
    fleet("wait")
    assert fleet.statuses()["part-b"] == "NOT_NEEDED" and fleet.signalled("item").count("part-a") == 1


@pytest.mark.parametrize(("victim", "code", "landed"), [("fix-2", 0, "fix-1"), ("fix", 1, None)])
def test_a_candidate_is_killed_alone_or_with_its_worker(fleet, repo, victim, code, landed):
    contest(fleet, repo, second=fleet.hold("second")).launch()
    fleet.await_signal("second")
    until(lambda: fleet.statuses()["fix-1"] == "DONE")
    assert "have not all ended" in fleet("pick", "fix-1", code=2).text
    fleet("kill", victim)
    fleet("wait", code=code)
    assert files_of(repo, RESULT).get("file") == landed
    fleet.release("second")
    fleet("relaunch-worker", "fix-2")
    fleet("wait")
    assert files_of(repo, RESULT)["file"] == "fix-2" and attempts(fleet)["fix-1"] == 1


@pytest.mark.parametrize("role", ["judge", "review"])
def test_a_killed_judge_or_reviewer_holds_the_work_back_until_it_is_relaunched(fleet, repo, role):
    contest(fleet, repo, **{role: fleet.hold("asked")}).launch()
    fleet.await_signal("asked")
    fleet("kill", f"fix-{role}")
    fleet("wait", code=1)
    assert fleet.statuses()["fix"] == "KILLED" and "file" not in files_of(repo, RESULT)
    fleet.release("asked")
    fleet("relaunch-worker", f"fix-{role}")
    fleet("wait")
    assert files_of(repo, RESULT)["file"] == "fix-2" and attempts(fleet)["fix-2"] == 1


def test_a_pick_stops_the_judge_and_a_later_one_asks_before_it_pays_again(fleet, repo):
    contest(fleet, repo, judge=fleet.hold("judge")).launch()
    fleet.await_signal("judge")
    fleet("pick", "fix-1")
    fleet("wait")
    assert fleet.result("last").strip() == "fix-1" and fleet.statuses()["fix-judge"] == "NOT_NEEDED"
    said = fleet("pick", "fix-2", code=2).text
    assert "last: if the result of fix changes" in said and "fix-review: it reviews the winner" in said
    fleet("pick", "fix-2", "--yes")
    fleet("wait")
    assert fleet.result("last").strip() == files_of(repo, RESULT)["file"] == "fix-2"


def test_a_pick_stops_the_revision_of_the_earlier_winner(fleet, repo):
    objects = "grep -q 2 file && echo verdict: iterate && exit"
    contest(fleet, repo, second=f"[ -e file ] && {{ {fleet.hold('revising')}; }}", review=objects).launch()
    fleet.await_signal("revising")
    fleet("pick", "fix-1", "--yes")
    fleet("wait")
    loser = fleet.workers()["fix-2"]
    assert (loser["status"], loser["reason"]) == ("KILLED", "you picked fix-1")
    assert files_of(repo, RESULT)["file"] == "fix-1"


def test_a_reset_leaves_nothing_of_items_or_their_crews(fleet, repo):
    work = agent("echo $WORKER_ID > $FLEET_ITEM")
    each = scripted("part", "true", for_each={"from": "list"}, target_files="{item}", candidates=[work, work])
    each["judge"] = agent(PREFERS_THE_SECOND)
    fleet.plan(scripted("list", "echo a", type="read-only"), each, repo=str(repo)).run()
    fleet("reset", "--hard", "--yes")
    assert not refs(repo, "refs/heads/fleet") and not list(fleet.root.glob("workers/part-*"))
    fleet.run()
    assert files_of(repo, RESULT)["a"] == "part-a-2"


def test_git_clean_costs_no_item_unless_it_takes_the_journal(fleet):
    parts(fleet)
    make_repository(fleet.root)
    git(fleet.root, "add", "fleet.json")
    fleet.run()
    git(fleet.root, "clean", "-fd")
    fleet("run")
    assert set(attempts(fleet).values()) == {1} and (fleet.root / "workers/part-b/output/out").exists()
    git(fleet.root, "clean", "-fdx")
    assert "paid for, again: list, part-a, part-b" in fleet("run", code=2).text
    fleet.run()
    assert fleet.result("last").split() == ["a", "b"]
