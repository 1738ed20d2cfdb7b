"""Workers for the items that a source or a checklist lists."""

import json

import pytest

from fleet.engine.events import Relaunched
from fleet.lifecycle.load import load_plan
from fleet.tasks.fingerprints import out_of_date
from tests.support.command_line import call
from tests.support.fake_host import FAILS
from tests.support.git import commit, files_of, git, write

RESULT = "fleet/crew/result"
PLANNER = {"id": "plan", "type": "read-only", "task": "Split it."}
PARTS = {
    "id": "part",
    "for_each": {"from": "plan", "max": 4},
    "task": "Do {item.task}",
    "target_files": ["{item.files}"],
}


def item(id, *files, **keys):
    return {"id": id, "task": f"the {id} part", "files": list(files or [id]), **keys}


def planned(fake, repo, answer, *others, **keys):
    """`answer` is read each time that the planner runs. Each item adds its id to its files."""

    def act(job):
        if job.title == "plan":
            return answer if isinstance(answer, str) else json.dumps(answer)
        for path in (job.cwd / name for name in json.loads(job.env.get("FLEET_ITEM_FILES", "[]"))):
            write(job.cwd, {path: (path.read_text() if path.exists() else "") + job.env["FLEET_ITEM_ID"]})
        return None

    return fake.plan(act, PLANNER, PARTS | keys, *others, repo=str(repo))


def test_each_item_gets_a_worker_and_their_work_is_merged(fake, repo):
    assert planned(fake, repo, [item("a"), item("b", "b1", "b2")]).run().status == "completed"
    assert files_of(repo, RESULT) == {"notes": "start", "a": "a", "b1": "b", "b2": "b"}
    assert {id: row.parent for id, row in fake.rows.items()} == {
        "plan": None,
        "part": None,
        "part-a": "part",
        "part-b": "part",
    }
    prompt = fake.started("part-a")[0].prompt
    assert "Do the a part" in prompt and "the b part" not in prompt


def test_the_source_is_told_the_shape(fake, repo):
    planned(fake, repo, []).run()
    prompt = fake.started("plan")[0].prompt
    assert all(word in prompt for word in ('"task"', '"files"', '"id"', '"after"', "at most 4 items"))


def test_no_items_is_a_success_that_dependents_are_told_of(fake, repo):
    last = {"id": "last", "type": "read-only", "task": "Sum up.", "depends_on": ["part"]}
    assert planned(fake, repo, [], last).run().status == "completed"
    assert "had no items" in fake.started("last")[0].prompt


def test_items_that_share_a_file_or_name_an_order_run_in_turn(fake, repo):
    planned(fake, repo, [item("c", after=["b"]), item("a", "both"), item("b", "both")]).run()
    assert files_of(repo, RESULT)["both"] == "ba" and fake.titles[1] == "part-b"


@pytest.mark.parametrize(
    ("answer", "hint"),
    [
        ("Here you are: []", "JSON alone"),
        ({"items": []}, "not a list"),
        ([item("a"), item("a", "b")], 'two items have the id "a"'),
        ([item("a", after=["b"]), item("b", after="a")], "wait for each other"),
        ([item("a", after=["z"])], "no item's id"),
        ([item(f"n{n}") for n in range(10_000)], "10,000 items. Fix: list at most 4"),
        ([{"task": "x"}], 'has no "files"'),
        (["text"], "not an object"),
        ([None], "item 1 is null"),
        ([item("a") | {"files": []}], "names no files"),
        ([item("a") | {"task": "\0"}], "NUL"),
        *(
            ([item("a", path)], "bad path")
            for path in ("../x", "/etc/x", ".", "./", ".git/config", "a/.GIT/x", "~/x", " ")
        ),
        ([item("a", "docs/x")], "so may the worker docs"),
    ],
)
def test_a_bad_answer_fails_the_source_with_a_reason_and_starts_nothing(fake, repo, answer, hint):
    planned(fake, repo, answer, {"id": "docs", "task": "Edit.", "target_files": ["docs/"]}).run()
    assert fake.statuses == {"plan": "FAILED", "part": "SKIPPED", "docs": "DONE"} and hint in fake.rows["plan"].reason


@pytest.mark.parametrize(("path", "fits"), [("src/a.py", True), ("src/x/", True), ("srcs/a", False), ("lib/", False)])
def test_within_bounds_the_paths(fake, repo, path, fits):
    planned(fake, repo, [item("a", path)], for_each={"from": "plan", "within": ["src/"]})
    fake.host.act = lambda job: json.dumps([item("a", path)])
    assert (fake.run().status == "completed") == fits


def test_an_items_path_is_never_a_glob(fake, repo):
    planned(fake, repo, [])
    fake.host.act = lambda job: json.dumps([item("a", "*")]) if job.title == "plan" else write(job.cwd, {"other": "x"})
    fake.run()
    assert "outside its target_files" in fake.rows["part-a"].reason


def test_an_unchanged_item_stays_finished_when_its_source_runs_again(fake, repo):
    answer = [item("a", "both"), item("b")]
    planned(fake, repo, answer).run()
    answer[:] = [item("new", "both"), item("a", "both")]
    assert fake.steer(Relaunched(["plan"])).status == "completed"
    assert fake.titles[3:] == ["plan", "part-new"] and files_of(repo, RESULT) == {"notes": "start", "both": "anew"}
    assert (fake.rows["part-b"].status, fake.rows["part-b"].attempts) == ("NOT_NEEDED", 1)


def test_a_finished_fleet_is_up_to_date(fake, repo):
    last = {"id": "last", "type": "read-only", "task": "Sum up.", "depends_on": ["part"]}
    planned(fake, repo, [item("a"), item("b")], last).run()
    assert out_of_date(load_plan(fake.layout, fake.state), fake.state) == {}
    assert fake.run().status == "completed" and len(fake.titles) == 4
    assert "`part-a`" in fake.started("last")[0].prompt


def test_of_a_commands_lines_the_first_are_taken_and_the_rest_counted(fake):
    lint = {"id": "lint", "provider": "command", "command": "lint"}
    fix = {"id": "fix", "for_each": {"from": "lint", "max": 2}, "task": "Fix {item}."}
    fake.plan(lambda job: "a.py\n\na.py\nb.py\nc.py\n", lint, fix).run()
    assert sorted(fake.titles) == ["fix-a-py", "fix-b-py", "lint"] and "left 1 more item" in fake.state.notices[0]


def test_the_lists_of_a_sources_items_are_joined(fake):
    def act(job):
        finding = job.env.get("FLEET_ITEM")
        return json.dumps(["real", "false"] if job.title == "find" else [finding] if finding == "real" else [])

    workers = [
        {"id": id, "task": "{item}", "for_each": {"from": source}}
        for source, id in [("find", "check"), ("check", "fix")]
    ]
    assert fake.plan(act, {"id": "find", "task": "Find."}, *workers).run().status == "completed"
    assert sorted(fake.titles) == ["check-false", "check-real", "find", "fix-real"]


def test_one_approval_covers_all_items_and_a_changed_item_waits_again(fake, repo):
    answer = [item("a"), item("b", after=["a"])]
    assert planned(fake, repo, answer, needs_approval=True).run().exit_code == 3
    assert fake.titles == ["plan"] and fake.statuses["part-b"] == "WAITING"
    assert fake.approve("part").status == "completed"
    answer.append(item("c"))
    assert fake.steer(Relaunched(["plan"])).exit_code == 3
    assert fake.statuses == {"plan": "DONE", "part": "WAITING", "part-a": "DONE", "part-b": "DONE", "part-c": "WAITING"}


TASKS = "# To do\n\n- [x] old\n- [ ] one\n  - [ ] detail\n* [ ] two\n\n```\n- [ ] quoted\n```\n\n1. [ ] three\n"


def listed(fake, repo, fails=(), **keys):
    def act(job):
        name = job.env["FLEET_ITEM"].split()[0]
        write(job.cwd, {name: " ".join(sorted(path.name for path in job.cwd.glob("[!.]*")))})
        return FAILS if name in fails else None

    worker = {"id": "do", "for_each": {"checklist": "TODO.md"}, "task": "{item}", "target_files": ["**"], **keys}
    return fake.plan(act, worker, repo=str(repo))


def test_a_checklist_gets_a_commit_for_each_entry_in_order(fake, repo):
    commit(repo, {"TODO.md": TASKS})
    assert listed(fake, repo).run().status == "completed"
    assert git(repo, "log", "--format=%s", f"main..{RESULT}").split() == ["three", "two", "one"]
    assert fake.started("do-one")[0].env["FLEET_ITEM"] == "one\n- [ ] detail"


@pytest.mark.parametrize("optional", [False, True])
def test_a_checklist_stops_at_a_failure_unless_it_is_optional(fake, repo, optional):
    write(fake.root, {"TODO.md": TASKS})
    assert listed(fake, repo, ["two"], optional=optional).run().exit_code == (not optional)
    assert files_of(repo, RESULT).get("three") == ("notes one" if optional else None)


def test_ticks_and_edits_elsewhere_cost_no_finished_work(fake, repo):
    write(fake.root, {"TODO.md": TASKS})
    listed(fake, repo).run()
    edited = (
        TASKS.replace("[ ] one", "[x] one").replace("[ ] detail", "[x] detail").replace("* [ ]", "- [ ] new\n* [ ]")
    )
    write(fake.root, {"TODO.md": f"Some words.\n\n{edited}"})
    assert out_of_date(load_plan(fake.layout, fake.state), fake.state) == {}
    for _ in range(2):
        assert fake.run().status == "completed" and fake.titles[3:] == ["do-new"]
    assert set(files_of(repo, RESULT)) == {"notes", "one", "two", "three", "new"}


@pytest.mark.parametrize(
    ("before", "after", "items"),
    [
        ("x ", "x ", 1),
        ("x ", "xx", 1),
        ("x ", "x", 1),
        ("x ", "xx ", 2),
        (" ", "x ", 2),
        (" ", " x", 2),
        ("  ", "x ", 2),
        ("  ", "xx", 2),
    ],
)
def test_an_entry_that_repeats_is_done_once_for_each_box_that_was_open(fake, repo, before, after, items):
    for boxes in (before, after, after):
        write(fake.root, {"TODO.md": "".join(f"- [{box}] test\n" for box in boxes)})
        assert listed(fake, repo).run().status == "completed"
    assert len(fake.titles) == fake.status.summary.done == items


def test_an_item_may_name_a_new_folder(fake, repo):
    planned(fake, repo, [])
    answer = json.dumps([item("a", "export")])
    fake.host.act = lambda job: answer if job.title == "plan" else write(job.cwd, {"export/csv.py": "x"})
    assert fake.run().status == "completed"


def test_a_corrected_list_outlasts_a_change_of_its_max(fake, repo):
    planned(fake, repo, [item("a"), item("wrong")], needs_approval=True).run()
    fake.layout.result("plan").write_text(json.dumps([item("a"), item("right")]))
    planned(fake, repo, [], for_each={"from": "plan", "max": 5}).run()
    assert set(files_of(repo, RESULT)) == {"notes", "a", "right"}


def test_finished_work_leaves_the_result_only_after_a_yes(fake, repo):
    write(fake.root, {"TODO.md": TASKS})
    listed(fake, repo).run()
    write(fake.root, {"TODO.md": TASKS.replace("[ ] three", "[x] three (done)")})
    said = call("run", "--no-sandbox", cwd=fake.root, code=2).err
    assert "their work will leave the result: do-three" in said and "--yes" in said
    assert fake.run().status == "completed" and "do-three has left the result" in fake.status.notices[0]


def test_an_item_that_was_skipped_after_it_finished_is_announced_when_it_changes(fake, repo):
    planned(fake, repo, [item("a")]).run()
    fake.host.act = lambda job: FAILS
    fake.steer(Relaunched(["plan", "part"]))
    assert fake.statuses["part-a"] == "SKIPPED" and out_of_date(load_plan(fake.layout, fake.state), fake.state) == {}
    planned(fake, repo, [item("a")], task="Now do {item.task}")
    assert out_of_date(load_plan(fake.layout, fake.state), fake.state) == {"part-a": "its prompt changed"}


def test_a_reworded_entry_keeps_its_place(fake, repo):
    for text in (TASKS, TASKS.replace("[ ] one", "[ ] first")):
        write(fake.root, {"TODO.md": text})
        assert listed(fake, repo, task="Do the entry.").run().status == "completed"
    assert git(repo, "log", "--format=%s", f"main..{RESULT}").split() == ["three", "two", "first"]


def test_a_merge_is_not_complete_while_the_checklist_has_a_new_entry(fake, repo):
    write(fake.root, {"TODO.md": TASKS})
    listed(fake, repo).run()
    write(fake.root, {"TODO.md": f"- [ ] new\n{TASKS}"})
    assert "yet to finish do-new" in fake.merge().reason


def test_an_entry_that_failed_its_review_can_be_ticked_off_by_hand(fake, repo):
    write(fake.root, {"TODO.md": "- [ ] one\n- [ ] two"})
    act = listed(fake, repo, candidates=2, review="Right?", revisions=0).host.act
    verdicts = {"do-one-review": "verdict: iterate", "do-two-review": "verdict: lgtm"}
    fake.host.act = lambda job: verdicts.get(job.title) or ("winner: A" if "judge" in job.title else act(job))
    assert fake.run().exit_code == 1
    write(fake.root, {"TODO.md": "- [x] one\n- [ ] two"})
    assert fake.run().status == "completed" and fake.titles.count("do-one-review") == 1


def test_untrusted_items_in_order_are_each_asked_for_in_their_turn(fake, repo):
    write(fake.root, {"TODO.md": TASKS})
    worker = {
        "id": "do",
        "for_each": {"checklist": "TODO.md"},
        "task": "x",
        "target_files": ["a"],
        "needs_approval": True,
    }
    fake.plan(
        lambda job: None, worker, repo=str(repo), config={"trust_repo": False, "untrusted_input": "approve"}
    ).run()
    assert [fake.statuses[id] for id in ("do-one", "do-two")] == ["WAITING", "PENDING"]


def test_an_optional_list_is_forgiven_with_the_items_of_an_earlier_run(fake, repo):
    answers = [FAILS, '["f"]']
    source = {"id": "plan", "task": "x", "type": "read-only", "optional": True}
    part = {"id": "p", "task": "{item}", "for_each": {"from": "plan"}, "target_files": ["{item}"], "optional": True}
    other = {"id": "g", "task": "x", "target_files": ["g"]}
    fake.plan(
        lambda job: answers.pop() if job.title == "plan" else None,
        source,
        other,
        part | {"depends_on": ["g"]},
        repo=str(repo),
    )
    assert fake.run().status == fake.steer(Relaunched(["plan", "p"])).status == "completed"
    assert fake.rows["p-f"].forgiven


def test_a_source_is_shown_its_lists_task_with_the_inputs_in_it(fake):
    part = {"id": "p", "task": "Build {input.what}: {item}", "for_each": {"from": "plan"}}
    fake.plan(lambda job: "[]", {"id": "plan", "task": "x"}, part, inputs={"what": {"default": "a shed"}}).run()
    assert "Build a shed: {item}" in fake.started("plan")[0].prompt


def test_an_approved_item_is_not_asked_for_again_while_its_sibling_waits_for_a_note(fake, repo):
    planned(fake, repo, [item("a"), item("b", after=["a"])], needs_approval=True, review="Right?")
    act = fake.host.act
    fake.host.act = lambda job: "verdict: escalate" if job.title.endswith("review") else act(job)
    fake.run()
    assert fake.approve("part").exit_code == 3
    assert fake.statuses["part"] == "PENDING" and not any(each.asks for each in fake.state.workers.values())
