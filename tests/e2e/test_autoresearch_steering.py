"""Notes, `rewind` and `try` in real fleets, with scripted workers."""

import signal

from tests.support.git import git, write
from tests.support.loops import outcomes, prompt_of, research

RESULT = "fleet/crew/result"
MUTABLE = {"mutable_files": ["score", "extra"]}
# It looks for the notes wherever it can: in its files, its variables, and every object and ref that git shows it.
PRYING = (
    'cat score; { grep -rs CANAR[Y] . "$FLEET_ROOT" "$HOME"; env; git cat-file --batch-all-objects --batch; '
    "git for-each-ref; } | grep -ac -e 'CANAR[Y]' -e '/note[s]/' | sed 's/^/found: /'; git log -1 --format='saw %s'"
)


def branch_with(fleet, name, files):
    git(fleet.root, "worktree", "add", "-q", "-b", name, place := fleet.home / name, RESULT)
    write(place, files)
    git(place, "add", "-A")
    git(place, "commit", "-qm", f"The change of {name}")


def test_notes_reach_the_next_attempt_and_no_eval_and_a_near_miss_can_be_built_on(fleet):
    noting = 'echo "$WORD" | rev > "$FLEET_NOTES"; echo 0 > score; echo kept > extra'
    building = 'git cherry-pick -n "$(grep -o "^1\\. .*\\[[0-9a-f]*" "$SIGNALS/prompt-experiment-2" | sed "s/.*\\[//")"'
    config = {"env": {"SIGNALS": str(fleet.signals), "WORD": "YRANAC"}}
    research(
        fleet,
        [noting, f"{building} && echo 2 > score", "true"],
        problem={"eval_command": PRYING, **MUTABLE},
        config=config,
    ).run()
    assert outcomes(fleet.status()) == ["baseline", "discard", "keep", "discard"]
    prompt = prompt_of(fleet, "experiment", 3)
    assert "CANARY" in prompt and prompt.count("\nfound: 0\n") == 3 and "saw Candidate" in prompt
    assert git(fleet.root, "show", f"{RESULT}:extra") == "kept"


def test_a_gamed_keep_is_undone_and_what_came_after_it_is_tried_again(fleet):
    attempts = ["echo 99 > score", "echo 5 > score2; echo 'Add an honest five'", "echo 2 > score"]
    problem = {"eval_command": "cat score* | awk '{sum += $1} END {print sum}'"}
    research(fleet, attempts, problem=problem, max_iterations=2).run()
    said = fleet("rewind", 0, "--note", "No more 99.").text
    assert "The baseline is the best again, with 1." in said and "# 2: Add an honest five" in said
    assert "was reverted" in fleet("rewind", 2, code=None).text and fleet.status()["best_metric"] == 1

    honest = said.partition("# 2:")[0].split()[-1]
    assert "Attempt 3: keep 6 (better by 5)" in fleet("try", honest).text
    branch_with(fleet, "worse", {"score": "0"})
    assert "Attempt 4: discard 5 (worse by 1)" in fleet("try", "worse", code=1).text
    status = fleet.status()
    assert (status["status"], status["stop_reason"], fleet.signalled("starts")) == (
        "completed",
        "max_iterations",
        ["experiment 1", "experiment 2"],
    )

    research(fleet, attempts, files={}, problem=problem).run()
    assert outcomes(fleet.status()) == ["baseline", "reverted", "reverted", "keep", "discard", "keep"]
    assert "They say: No more 99." in prompt_of(fleet, "experiment", 5)
    assert git(fleet.root, "show", f"{RESULT}:score", f"{RESULT}:score2").split() == ["2", "5"]


def test_a_try_joins_a_running_loop_and_a_rewind_waits_for_its_end(fleet):
    research(
        fleet, [f"{fleet.hold('thinking')}; echo 3 > score"], problem=MUTABLE, config={"max_concurrent": 2}
    ).launch()
    fleet.await_signal("thinking")
    assert "The fleet is running" in fleet("rewind", 0, code=None).text
    branch_with(fleet, "mine", {"score": "9"})
    assert "Attempt 2: keep 9" in fleet("try", "mine").text
    fleet.release("thinking")
    fleet("wait")
    status = fleet.status()
    assert (outcomes(status), status["best_metric"]) == (["baseline", "discard", "keep"], 9)
    assert fleet.signalled("thinking") == ["experiment"]


def test_a_try_that_is_interrupted_is_over_and_leaves_the_loop_as_it_had_ended(fleet):
    slow = f"[ $(cat score) = 9 ] && {{ {fleet.hold('measuring')}; }}; cat score"
    research(fleet, ["echo 2 > score"], problem={"eval_command": slow, **MUTABLE}).run()
    branch_with(fleet, "mine", {"score": "9"})
    trying = fleet.spawn("try", "mine")
    fleet.await_signal("measuring")
    trying.send_signal(signal.SIGINT)
    assert "stopped before it was decided" in trying.communicate()[0] and trying.returncode == 130
    status = fleet.status()
    assert (status["status"], outcomes(status), status["best_metric"]) == (
        "completed",
        ["baseline", "keep", "crash"],
        2,
    )
