"""Blame needs a failure that repeats, and a gate that fails by chance is named as flaky."""

import json

import pytest

from tests.support.fleets import scripted
from tests.support.git import files_of, git, make_repository
from tests.support.loops import crash, outcomes, prompt_of, review_loop

RESULT = "fleet/crew/result"
SOUND = "test ! -e broken"
LGTM = "echo 'verdict: lgtm'"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "repo", {"notes": "start\n"})


def adds(name):
    return scripted(name, f"echo {name} > {name}", target_files=[name])


def gate(fleet, unlucky, test=SOUND, held=0):
    """A gate whose runs with these numbers fail, whatever the files. The run numbered `held` waits for the test."""
    return f"""{fleet.signal("gated")}; n=$(wc -l < {fleet.signals}/gated)
        if [ $n = {held} ]; then {fleet.hold("held")}; fi
        case " {" ".join(map(str, unlucky))} " in *" $n "*) echo connection reset; exit 1;; esac; {test}"""


def plan(fleet, top, workers, gate, **config):
    return fleet.plan(*workers, repo=str(top), config={"gate": gate, **config}, signals=True)


def details(fleet):
    events = map(json.loads, (fleet.root / ".fleet/run/journal.jsonl").read_text().splitlines())
    return [event for event in events if "left_out" in event][-1]


def test_one_failure_by_chance_costs_one_more_run_and_is_named(fleet, top):
    text = plan(fleet, top, map(adds, "abcd"), gate(fleet, [1])).run().text
    assert set(files_of(top, RESULT)) == {"notes", *"abcd"} and len(fleet.signalled("gated")) == 2
    assert "The gate is flaky: it failed once (exit 1: connection reset)" in text and details(fleet)["flaky"]
    assert "flaky" in fleet("merge").stdout
    assert "flaky" in fleet.run().text and len(fleet.signalled("gated")) == 2


@pytest.mark.parametrize("names", ["a", "abcd"])
def test_two_failures_by_chance_leave_nothing_out(fleet, top, names):
    assert "it failed twice" in plan(fleet, top, map(adds, names), gate(fleet, [1, 2])).run().text
    assert set(files_of(top, RESULT)) == {"notes", *names}


def test_a_broken_branch_is_left_out_after_few_runs_and_the_gate_is_not_called_flaky(fleet, top):
    text = plan(fleet, top, map(adds, ["a", "broken", "c", "d"]), gate(fleet, [])).run(code=1).text
    assert set(files_of(top, RESULT)) == {"notes", *"acd"} and len(fleet.signalled("gated")) == 8
    assert "flaky" not in text and details(fleet)["flaky"] is False


@pytest.mark.parametrize("unlucky", [3, 5], ids=["on the base", "on a sound branch"])
def test_a_failure_by_chance_while_halving_blames_only_the_broken_branch(fleet, top, unlucky):
    text = plan(fleet, top, map(adds, ["a", "broken", "c", "d"]), gate(fleet, [unlucky])).run(code=1).text
    assert set(files_of(top, RESULT)) == {"notes", *"acd"}
    assert "flaky" in text and "On the base commit too" not in text


@pytest.mark.parametrize("words", ["other words", "connection reset"], ids=["unlike the real one", "like it"])
def test_a_failure_by_chance_does_not_part_branches_that_pass_only_together(fleet, top, words):
    both = f"test -e a && test -e b && {SOUND}"  # so the base fails too, and all but one are tried at once
    plan(fleet, top, map(adds, ["a", "b", "broken"]), gate(fleet, [6], f"{both} || {{ echo {words}; exit 1; }}")).run(
        code=1
    )
    assert set(files_of(top, RESULT)) == {"notes", *"ab"}


def test_a_worker_that_changed_nothing_is_not_blamed_for_a_flaky_base(fleet, top):
    text = plan(fleet, top, [scripted("idle", "true", target_files=["x"])], gate(fleet, [1, 2])).run().text
    assert "flaky" in text and "left out" not in text


def test_the_resolver_is_not_paid_again_for_a_failure_by_chance(fleet, top):
    first_try = f"[ -e glue ] && [ ! -e {fleet.signals}/tried ] && touch {fleet.signals}/tried && exit 1"
    resolver = {"provider": "command", "command": f"{fleet.signal('resolver')}; touch glue", "retries": 1}
    plan(fleet, top, [adds("broken")], f"{first_try}; [ -e glue ] || {SOUND}", **resolver).run(code=1)
    assert "flaky" in fleet("merge", "--resolve").text
    assert len(fleet.signalled("resolver")) == 1 and "glue" in files_of(top, RESULT)


def test_a_crash_between_the_runs_repeats_none_and_lands_the_same(fleet, top):
    plan(fleet, top, map(adds, ["a", "broken", "c", "d"]), gate(fleet, [5], held=7)).launch()
    fleet.await_signal("held")
    crash(fleet)
    fleet.release("held")
    assert "flaky" in fleet.run(code=1).text
    assert set(files_of(top, RESULT)) == {"notes", *"acd"} and len(fleet.signalled("gated")) == 9


def test_a_gate_that_passes_in_a_later_run_is_not_called_flaky(fleet, top):
    """The user may have mended its surroundings meanwhile."""
    plan(fleet, top, [adds("a")], f"test ! -e a || test -e {fleet.signals}/database").run(code=1)
    (fleet.signals / "database").touch()
    assert "flaky" not in fleet.run().text and git(top, "show", f"{RESULT}:a") == "a"


def test_builders_are_not_paid_another_round_for_a_failure_by_chance(fleet, top):
    loop = review_loop(fleet, ["echo $n >> work.txt"], [LGTM], config={"gate": gate(fleet, [1])}, repo=str(top))
    assert "flaky" in loop.run().text and outcomes(fleet.status()) == ["lgtm"]
    assert "flaky" in prompt_of(fleet, "reviewer", 1)
    assert "flaky" in fleet.run().text and len(fleet.signalled("gated")) == 2


@pytest.mark.parametrize("approved", [False, True], ids=["in a round", "after an approval"])
def test_in_place_a_gate_gets_no_second_run_on_what_its_first_left(fleet, approved):
    def loop(**config):
        return review_loop(fleet, ["echo $n >> work.txt"], [LGTM], config=config, stop_when={"max_iterations": 1})

    if approved:
        loop().run()
    like_make = f"{fleet.signal('gated')}; test -e test.log || {{ touch test.log; exit 1; }}"
    assert "flaky" not in loop(gate=like_make).run(code=1).text and len(fleet.signalled("gated")) == 1
