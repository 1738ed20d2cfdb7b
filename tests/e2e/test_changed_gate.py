"""A pass counts only for the gate that gave it."""

import pytest

from tests.support.fleets import scripted
from tests.support.git import make_repository, write
from tests.support.loops import outcomes, prompt_of, review_loop

WORK, LGTM = "echo $n >> work.txt", "echo 'verdict: lgtm'"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "repo", {".gitignore": "strict\n"})


@pytest.mark.parametrize("key", ["pass_env", "copy"])
def test_a_result_is_gated_again_when_the_gate_is_given_more(fleet, top, key):
    def plan(**config):
        config["gate"] = 'test -z "$STRICT" && test ! -e strict'
        return fleet.plan(scripted("a", "touch a", target_files=["a"]), repo=str(top), config=config)

    write(top, {"strict": ""})
    fleet.env["STRICT"] = "yes, very"
    plan().run()
    assert "passes the gate" not in plan(**{key: ["STRICT" if key == "pass_env" else "strict"]})("merge").text
    assert "the gate failed" in fleet.run(code=1).text


@pytest.mark.parametrize("in_worktrees", [False, True])
def test_approved_work_that_fails_a_new_gate_goes_back_to_the_builders(fleet, top, in_worktrees):
    keys = {"repo": str(top)} if in_worktrees else {}
    review_loop(fleet, [WORK], [LGTM], config={"gate": "true"}, **keys).run()
    stricter = {"gate": "echo TWO-LINES; [ $(wc -l < work.txt) = 2 ]"}
    assert "approval of round 1 was withdrawn" in review_loop(fleet, [WORK], [LGTM], config=stricter, **keys).run().text
    assert outcomes(fleet.status()) == ["lgtm", "gate_failed", "lgtm"]
    assert fleet.signalled("starts") == ["builder 1", "reviewer 1", "builder 3", "reviewer 3"]
    assert "TWO-LINES" in prompt_of(fleet, "builder", 3)


@pytest.mark.parametrize("change", [{"env": {"STRICT": "1"}}, {"setup": "touch strict"}], ids=["env", "setup"])
def test_with_no_round_left_the_run_fails_until_the_gate_passes_again(fleet, top, change):
    def loop(**config):
        config["gate"] = 'test -z "$STRICT" && test ! -e strict'
        return review_loop(fleet, [WORK], [LGTM], config=config, repo=str(top), stop_when={"max_iterations": 1})

    loop().run()
    assert "approved in round 1, but now the gate failed" in loop(**change).run(code=1).text
    status = fleet.status()
    assert (status["stop_reason"], status["lgtm_count"]) == ("max_iterations", 0)
    loop().run()
    assert fleet.status()["stop_reason"] == "approved" and len(fleet.signalled("starts")) == 2


def test_approved_work_that_passes_a_new_gate_stays_approved_and_is_gated_once(fleet):
    review_loop(fleet, [WORK], [LGTM]).run()
    text = review_loop(fleet, [WORK], [LGTM], config={"gate": fleet.signal("gated")}).run().text
    assert "ran on the work approved in round 1, and passed" in text and "Nothing ran" not in text
    assert "Nothing ran" in fleet.run().text
    assert len(fleet.signalled("gated")) == 1 and len(fleet.signalled("starts")) == 2


def test_a_pass_on_other_files_in_place_is_not_taken_for_a_pass_of_the_approved_work(fleet):
    def loop(**config):
        return review_loop(fleet, ["echo BUG > work.txt"], [LGTM], config=config, stop_when={"max_iterations": 1})

    loop().run()
    write(fleet.root, {"work.txt": "sound\n"})
    for _ in range(2):
        text = loop(gate="! grep BUG work.txt").run().text
        assert "has not passed the work approved in round 1" in text and "ran on the work approved" not in text
    write(fleet.root, {"work.txt": "BUG\n"})
    assert "approved in round 1, but now the gate failed" in fleet.run(code=1).text


def test_a_failure_on_other_files_in_place_is_not_laid_on_the_approved_work(fleet):
    review_loop(fleet, [WORK], [LGTM]).run()
    write(fleet.root, {"mine": ""})
    loop = review_loop(fleet, [WORK], [LGTM], config={"gate": "test ! -e mine"}, stop_when={"max_iterations": 1})
    assert "on your files, which differ from that work, the gate failed" in loop.run(code=1).text


def test_an_approved_loop_names_its_branch_once_the_files_in_place_have_changed(make_fleet, top):
    fleet = review_loop(make_fleet("repo/crew"), [WORK], [LGTM], config={"gate": "true"})
    assert "differ" not in fleet.run().text + fleet.run().text
    write(fleet.root, {"work.txt": None})
    assert "in crew/work.txt. That work is still on the branch fleet/crew/result." in fleet.run().text
    assert len(fleet.signalled("starts")) == 2
