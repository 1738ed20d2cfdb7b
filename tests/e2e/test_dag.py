"""DAG fleets of scripted workers: order, hand-offs, what counts as done, and reruns."""

import json
import re

from tests.support.fleets import scripted, until


def test_a_dependent_is_handed_its_dependencies_messages_and_files(fleet):
    fleet.write("workers/b/prompt.md", "Sum it up.\n  Exactly so: $HOME {x}\n")
    fleet.write("shared/input.txt", "shared words\n")
    fleet.plan(
        scripted("b", "cat; cat workers/a/output/data.txt shared/input.txt", depends_on=["a"], task="unused"),
        scripted("a", "echo figures > $WORKER_OUTPUT_DIR/data.txt; echo 'said ``` this'", outputs=["data.txt"]),
    )
    before = (fleet.root / "fleet.json").read_bytes()
    assert fleet.status()["status"] == "pending"

    printed = fleet("run").stdout

    seen = fleet.result("b")
    assert "Sum it up.\n  Exactly so: $HOME {x}\n" in seen
    assert "unused" not in seen
    assert "````text\nsaid ``` this\n````" in seen
    assert str(fleet.root / "workers/a/output") in seen
    assert seen.endswith("figures\nshared words\n")
    assert "completed: 2 done" in printed
    assert "\x1b" not in printed
    status = fleet.status()
    assert (status["status"], status["stop_reason"], status["sandbox"]) == ("completed", "done", "bwrap")
    assert status["summary"] == dict.fromkeys(status["summary"], 0) | {"total": 2, "done": 2}
    assert status["supervisor_pid"] is None
    assert (fleet.root / "fleet.json").read_bytes() == before
    assert (fleet.root / ".fleet").stat().st_mode & 0o777 == 0o700
    assert json.loads((fleet.root / "workers/a/session.jsonl").read_text())["text"] == "said ``` this\n"


def test_fleet_decides_what_is_done_and_only_dependents_are_skipped(fleet):
    fleet.plan(
        scripted("exits", "echo broken pipe dream >&2; exit 3"),
        scripted("forgets", "echo all saved", outputs=["report.md"]),
        scripted("unchecked", "true", check="echo two tests failed; exit 1"),
        scripted("slow", "sleep 1000", timeout_seconds=0.5),
        scripted("missing", ["no-such-program"]),
        scripted("child", "true", depends_on=["exits"]),
        scripted("grandchild", "true", depends_on=["child", "unrelated"]),
        scripted("unrelated", "touch made", check="test -f made"),
    )

    printed = fleet("run", code=1).stdout

    workers = fleet.workers()
    expected = {
        "exits": ("FAILED", "exit 3: broken pipe dream"),
        "forgets": ("FAILED", "report.md"),
        "unchecked": ("FAILED", "two tests failed"),
        "slow": ("FAILED", "timed out"),
        "missing": ("FAILED", "no-such-program"),
        "child": ("SKIPPED", "exits failed"),
        "grandchild": ("SKIPPED", "child was skipped"),
    }
    for id, (status, words) in expected.items():
        assert workers[id]["status"] == status
        assert words in workers[id]["reason"]
        assert words in printed
    assert workers["unrelated"]["status"] == "DONE"
    assert workers["child"]["attempts"] == 0
    assert fleet.status()["stop_reason"] == "workers_failed"


def test_a_retry_is_told_why_the_last_attempt_failed_and_inherits_no_output(fleet):
    learns = 'if grep -q "wanted 42"; then echo 42 > answer; else echo 41 > answer; fi'
    saves_once = '[ -e seen ] || { touch seen "$WORKER_OUTPUT_DIR/f"; exit 1; }'
    fleet.plan(
        scripted("learns", learns, retries=3, check="grep -q 42 answer || { echo wanted $((6 * 7)); false; }"),
        scripted("stale", saves_once, retries=1, outputs=["f"]),
    )
    fleet("run", code=1)
    workers = fleet.workers()
    assert (workers["learns"]["status"], workers["learns"]["attempts"]) == ("DONE", 2)
    assert (workers["stale"]["status"], workers["stale"]["attempts"]) == ("FAILED", 2)
    assert "did not save f" in workers["stale"]["reason"]


def test_the_longest_remaining_path_goes_first(fleet):
    note = fleet.signal("order")
    fleet.plan(
        scripted("lone", note),
        scripted("head", note, check="true"),
        scripted("middle", note, depends_on=["head"]),
        scripted("tail", note, depends_on=["middle"]),
        config={"max_concurrent": 1},
        signals=True,
    ).run()
    assert fleet.signalled("order")[:2] == ["head", "middle"]


def test_slots_are_limited_and_distinct_and_there_are_no_layers(fleet):
    def holding(id, **keys):
        return scripted(id, f"echo $FLEET_SLOT; {fleet.hold(id)}", **keys)

    fleet.plan(
        holding("slow"),
        holding("quick"),
        holding("next", depends_on=["quick"]),
        config={"max_concurrent": 2},
        signals=True,
    ).launch()
    fleet.await_signal("slow")
    fleet.await_signal("quick")
    assert fleet.statuses() == {"slow": "RUNNING", "quick": "RUNNING", "next": "PENDING"}
    fleet.release("quick")
    fleet.await_signal("next")
    fleet.release("next")
    fleet.release("slow")
    fleet("wait")
    assert {fleet.result("slow"), fleet.result("quick")} == {"0\n", "1\n"}
    assert fleet.result("next") == fleet.result("quick")


def test_launch_delay_spaces_the_starts(fleet):
    fleet.plan(scripted("a", "true"), scripted("b", "true"), config={"launch_delay_seconds": 3600}).launch()
    until(lambda: "DONE" in fleet.statuses().values(), "the first worker")
    assert sorted(worker["attempts"] for worker in fleet.workers().values()) == [0, 1]


def test_a_worker_starts_once_the_launch_delay_is_over(fleet):
    fleet.plan(scripted("a", "true"), scripted("b", "true"), config={"launch_delay_seconds": 0.2}).run()
    assert fleet.statuses() == {"a": "DONE", "b": "DONE"}


def test_reruns_work_like_make_and_say_why(fleet):
    echo = f"{fleet.signal('ran')}; grep ^edition || true"
    fleet.write("workers/a/prompt.md", "edition 1")
    workers = [scripted("a", echo), scripted("b", echo, depends_on=["a"]), scripted("c", echo)]
    fleet.plan(*workers, signals=True).run()
    fleet("run")
    fleet.plan(*workers, signals=True, config={"timeout_seconds": 99, "retries": 2})("run")
    assert sorted(fleet.signalled("ran")) == ["a", "b", "c"]

    fleet.write("workers/a/prompt.md", "edition 2")
    refusal = fleet("run", code=2).text
    assert "a: its prompt changed" in refusal
    assert "b: if the result of a changes" in refusal
    assert "c:" not in refusal
    assert "--yes" in refusal
    assert len(fleet.signalled("ran")) == 3
    fleet.run()
    assert fleet.signalled("ran")[3:] == ["a", "b"]

    fleet.write("workers/a/prompt.md", "edition 2\nand words that do not change its result")
    log = fleet.run().text
    assert re.search(r"a: DONE \(.*s, \$0.00\)", log) and "b: DONE (its earlier result stands)" in log
    assert fleet.signalled("ran")[5:] == ["a"]

    fleet.write("shared/new.txt", "x")
    assert "shared/ changed" in fleet.run().text
    assert sorted(fleet.signalled("ran")[6:]) == ["a", "b", "c"]


def test_failed_workers_run_again_and_a_changed_check_reruns_only_the_check(fleet):
    def plan(check):
        flaky = scripted("flaky", "test -e ready")
        after = scripted("after", "true", depends_on=["flaky"])
        return fleet.plan(scripted("a", fleet.signal("ran"), check=check), flaky, after, signals=True)

    plan("true").run(code=1)
    fleet.write("ready", "")
    assert "flaky runs again" in fleet("run").text
    assert "checks changed" in plan("false")("run", code=1).text
    assert fleet.statuses() == {"a": "FAILED", "flaky": "DONE", "after": "DONE"}
    plan("test -e ready")("run")
    assert fleet.signalled("ran") == ["a"]
    assert fleet.workers()["flaky"]["attempts"] == 2


def test_the_hook_runs_on_the_host_each_time_and_its_failure_fails_the_run(fleet):
    log = fleet.home / "hook.log"
    fleet.plan(scripted("a", "true"), on_complete_hook=f'echo "$FLEET_STATUS $PWD" >> {log}; test ! -e break')
    assert "on_complete_hook" in fleet("run", code=2).text
    fleet.run()
    fleet.write("break", "")
    assert "on_complete_hook failed" in fleet("run", code=1).text
    assert log.read_text() == f"completed {fleet.root}\n" * 2
    fleet("wait", code=1)
