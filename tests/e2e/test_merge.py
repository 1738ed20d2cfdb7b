"""The result branch, the gate and `fleet merge`."""

import json

import pytest

from tests.support.fleets import scripted
from tests.support.git import files_of, git, make_repository, refs

RESULT = "fleet/crew/result"
NOT_BOTH = "if [ -e left ] && [ -e right ] && [ ! -e glue ]; then echo left and right need glue; exit 1; fi"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "repo", {"notes": "start\n"})


def adds(name, **keys):
    return scripted(name, f"echo {name} > {name}", target_files=[name], **keys)


def merge(fleet, *flags, code=0):
    return {
        row["id"]: row for row in json.loads(fleet("merge", "--json", "--yes", *flags, code=code).stdout)["branches"]
    }


def resolver(fleet, command):
    """The fleet-wide settings, which are the resolver's."""
    prompts = fleet.signals / "prompts"
    return {"provider": "command", "command": f"{fleet.signal('resolver')}; cat >> {prompts}; {command}"}


def test_a_dag_merges_on_request_and_a_conflict_is_left_out_until_it_is_resolved(fleet, top):
    def plan(mend="true", extra="old", **config):
        fleet.plan(
            scripted("other", f"touch {extra}; mkdir -p .github/workflows; echo on > .github/workflows/ci.yml"),
            scripted("a", "echo a > notes"),
            scripted("b", "echo b > notes", task="Write b into the notes"),
            scripted("after-b", "touch after-b", depends_on=["b"]),
            *config.pop("more", ()),
            repo=str(top),
            config={**resolver(fleet, mend), **config},
            signals=True,
        )

    plan(more=[scripted("both", "true", depends_on=["a", "b"])])
    assert "--apply" in fleet.run(code=1).text
    both = fleet.workers()["both"]
    assert (both["attempts"], both["reason"]) == (0, "its dependencies conflict: b and a both changed notes")

    plan(retries=1)
    text = fleet("merge").stdout
    assert "A .github/workflows/ci.yml  +1 -0  ! runs later as you" in text and "M notes  +1 -1\n" in text
    assert "b: 1 file, +1 -1; LEFT OUT: it conflicts with the work merged before it, in notes" in text
    assert not refs(top, f"refs/heads/{RESULT}")

    rows = merge(fleet, "--resolve", code=1)
    assert rows["b"]["conflicts"] == ["notes"] and "conflict markers remain in notes" in rows["b"]["reason"]
    assert rows["after-b"]["reason"] == "it builds on b, which was left out"
    assert len(fleet.signalled("resolver")) == 2 and files_of(top, RESULT)["notes"] == "a"
    prompts = (fleet.signals / "prompts").read_text()
    assert "Resolve the conflicts" in prompts and "Write b into the notes" in prompts and "markers remain" in prompts

    plan("grep '^[ab]$' notes > Makefile; cp Makefile notes")
    text = fleet("merge", "--resolve").stdout
    assert "then the resolver: 2 files" in text and "A Makefile  +2 -0  ! runs later as you" in text
    assert files_of(top, RESULT)["notes"] == "a\nb" and "after-b" in files_of(top, RESULT)

    # The resolution is kept, but does not bring back the work that it was first merged with.
    plan(extra="new")
    assert "Build the result branch" in fleet.run().text
    fleet("merge", "--apply")
    assert set(files_of(top, RESULT)) == {".github/workflows/ci.yml", "Makefile", "after-b", "new", "notes"}
    assert files_of(top, RESULT)["notes"] == "a\nb" and len(fleet.signalled("resolver")) == 3
    assert git(top, "branch", "--no-merged", RESULT) == ""


def test_of_two_that_fail_together_the_second_lands_only_once_it_is_mended(fleet, top):
    mend = f"""if [ -e {fleet.signals}/able ]; then touch glue
        elif [ -e {fleet.signals}/slow ]; then {fleet.hold("busy")}
        else touch useless; fi"""
    config = {"gate": NOT_BOTH, **resolver(fleet, mend)}
    fleet.plan(adds("left"), adds("right"), adds("free"), repo=str(top), config=config, signals=True)
    text = fleet.run(code=1).text
    assert "right was left out: with it merged, the gate failed" in text and "need glue" in text
    assert fleet.status()["stop_reason"] == "merge_incomplete"
    assert set(files_of(top, RESULT)) == {"notes", "left", "free"}
    assert files_of(top, "fleet/crew/workers/right")["right"] == "right"

    text = fleet("merge", "--resolve", code=1).stdout
    assert "it was not resolved" in text and "  | left and right need glue\n" in text
    assert "useless" not in files_of(top, RESULT)
    assert "left and right need glue\n```" in (fleet.signals / "prompts").read_text()

    (fleet.signals / "slow").touch()
    merging = fleet.spawn("merge", "--resolve")
    fleet.await_signal("busy")
    merging.terminate()
    assert merging.wait() == 143

    (fleet.signals / "able").touch()
    assert [file["path"] for file in merge(fleet, "--resolve")["right"]["resolver_files"]] == ["glue"]
    resolved = git(top, "rev-parse", RESULT)
    assert set(files_of(top, RESULT)) == {"notes", "left", "right", "free", "glue"}

    fleet.run()
    assert git(top, "rev-parse", RESULT) == resolved and len(fleet.signalled("resolver")) == 3


def test_new_work_that_breaks_the_gate_does_not_push_out_what_had_landed(fleet, top):
    config = {"gate": f"{fleet.signal('gated')}; {NOT_BOTH}"}
    fleet.plan(adds("right"), repo=str(top), config=config, signals=True).run()
    result = git(top, "rev-parse", RESULT)
    text = fleet.plan(adds("left"), adds("right"), repo=str(top), config=config, signals=True).run(code=1).text
    assert "left was left out" in text
    assert git(top, "rev-parse", RESULT) == result
    assert len(fleet.signalled("gated")) == 4  # what had landed once, and both together three times


def test_branches_that_pass_only_together_land_in_spite_of_a_broken_one(fleet, top):
    gate = 'test ! -e broken && test "$(ls rename callers 2>/dev/null | wc -l)" -ne 1'
    workers = adds("rename"), adds("broken"), adds("callers", depends_on=["rename"])
    fleet.plan(*workers, repo=str(top), config={"gate": gate}).run(code=1)
    assert set(files_of(top, RESULT)) == {"notes", "rename", "callers"}
    assert [name for name, row in merge(fleet).items() if not row["lands"]] == ["broken"]


def test_a_result_without_changes_must_pass_the_gate_too(fleet, top):
    idle = scripted("idle", "true", target_files=["fixed"])
    text = fleet.plan(idle, repo=str(top), config={"gate": "test -e fixed"}).run(code=1).text
    assert "On the base commit too" in text and "idle was left out: it changed nothing" in text
    text = fleet.plan(idle, repo=str(top), config={"gate": "test -e notes"})("merge", "--apply").text
    assert "nothing to merge" in text and "left out" not in text
    assert "No file was changed by idle" in text and "out of date" not in text

    text = fleet.plan(idle | {"command": "date"}, repo=str(top), config={"gate": "false"})("merge").text
    assert "passes the gate" not in text and "The work of idle is out of date" in text


def test_a_gate_that_fails_on_the_base_too_is_not_searched_or_paid_for_at_every_branch(fleet, top):
    def plan(gate):
        config = {"gate": f"{fleet.signal('gated')}; {gate}", **resolver(fleet, "true")}
        return fleet.plan(*map(adds, "abcd"), repo=str(top), config=config, signals=True)

    text = plan("echo no such fixture; false").run(code=1).text
    assert "a was left out, like 3 more: with all the work merged" in text and "On the base commit too" in text
    assert "Take the result" not in text
    assert len(fleet.signalled("gated")) == 3 + 2 + 4 * 2  # all of them, the base, and each set of all but one

    text = fleet("merge", "--resolve", code=1).text
    assert len(fleet.signalled("resolver")) == 1 and text.count("| no such fixture") == 1

    plan("test -e a && test -e b && test ! -e c")("merge", "--apply", code=1)
    assert set(files_of(top, RESULT)) == {"notes", "a", "b", "d"}


def test_a_fleet_that_ran_in_place_has_nothing_to_merge(fleet):
    fleet.plan(scripted("a", "true")).run()
    assert "Set `repo`" in fleet("merge", code=2).text


def test_a_branch_is_shown_with_the_conflicts_that_kept_it_out_and_no_others(fleet, top):
    """Without the gate, `second` would conflict with `first`."""
    workers = scripted("first", "echo 1 > notes; touch bad"), scripted("second", "echo 2 > notes; touch bad2")
    fleet.plan(*workers, repo=str(top), config={"gate": "test ! -e bad && test ! -e bad2"}).run()
    assert merge(fleet)["second"]["conflicts"] == ["notes"] and "preview" in fleet("merge").stdout
    second = merge(fleet, "--apply", code=1)["second"]
    assert "the gate failed" in second["reason"] and second["conflicts"] == []


def test_a_merge_does_not_call_a_fleet_completed_while_a_new_worker_has_not_run(fleet, top):
    fleet.plan(adds("a"), repo=str(top)).run()
    fleet.plan(adds("a"), scripted("audit", "true", type="read-only"), repo=str(top))
    assert "has yet to finish audit" in fleet("merge", "--apply").text
    assert fleet.status()["status"] == "failed"


def test_a_branch_that_was_moved_back_is_not_said_to_hold_the_users_commits(fleet, top):
    fleet.plan(adds("a"), repo=str(top)).run()
    first = git(top, "rev-parse", "fleet/crew/workers/a")
    fleet.plan(adds("a") | {"command": "echo again > a"}, repo=str(top)).run()
    git(top, "update-ref", "refs/heads/fleet/crew/workers/a", first)
    assert "did not make" not in fleet("merge", "--apply").text
