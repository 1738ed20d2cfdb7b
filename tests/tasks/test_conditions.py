"""`when`, `optional`, `needs_approval` and `inputs`."""

import pytest

from fleet.lifecycle.load import load_plan
from fleet.tasks.fingerprints import out_of_date
from tests.support.fake_host import FAILS, Ends
from tests.support.git import files_of, write

RESULT = "fleet/crew/result"
TRIAGE = {
    "id": "triage",
    "type": "read-only",
    "task": "Sort it.",
    "output_schema": {"properties": {"kind": {"enum": ["bug", "docs"]}}},
}


def worker(id, *depends_on, **keys):
    return {"id": id, "task": f"Do {id}.", "depends_on": depends_on, **keys}


def branches(fake, repo, answer):
    def act(job):
        return answer if job.title == "triage" else write(job.cwd, {"notes": job.title})

    def branch(kind):
        return worker(kind, when={"from": "triage", "key": "kind", "is": kind}, target_files=["notes"])

    more, last = worker("more", "docs", target_files=["notes"]), worker("last", "bug", "more", target_files=["notes"])
    return fake.plan(act, TRIAGE, branch("bug"), branch("docs"), more, last, repo=str(repo))


def test_only_the_branch_whose_condition_holds_runs(fake, repo):
    assert branches(fake, repo, '{"kind": "bug"}').run().status == "completed"
    assert fake.titles == ["triage", "bug", "last"] and fake.statuses["more"] == "NOT_NEEDED"
    assert fake.rows["docs"].reason == 'the `kind` of triage is "bug", and it is for "docs"'
    assert out_of_date(load_plan(fake.layout, fake.state), fake.state) == {}
    assert fake.run().status == "completed" and len(fake.titles) == 3


@pytest.mark.parametrize("answer", ["{}", '{"kind": "Bug"}'])
def test_a_missing_or_misspelt_answer_does_not_pass_for_a_no(fake, repo, answer):
    assert branches(fake, repo, answer).run().exit_code == 1
    assert "NOT_NEEDED" not in fake.statuses.values()


def test_work_that_is_no_longer_needed_leaves_the_result(fake, repo):
    branches(fake, repo, '{"kind": "docs"}').run()
    fake.layout.result("triage").write_text('{"kind": "bug"}')
    assert fake.run().status == "completed" and fake.titles[4:] == ["bug", "last"]
    assert set(fake.state.left_out) == {"bug", "last"}


@pytest.mark.parametrize(
    ("said", "wanted", "holds"), [(" yes\n", "yes", True), ("1.0", [0, 1], True), ("1", True, False)]
)
def test_a_commands_whole_message_is_compared(fake, said, wanted, holds):
    probe = {"id": "probe", "provider": "command", "command": "probe"}
    fake.plan(lambda job: said, probe, worker("act", when={"from": "probe", "is": wanted})).run()
    assert fake.statuses["act"] == ("DONE" if holds else "NOT_NEEDED")


def extras(fake, repo, ends):
    def act(job):
        write(job.cwd, {job.title: "x"})
        return ends if job.title == "extra" else None

    names = {"first": [], "extra": ["first"], "other": [], "last": ["extra", "other"]}
    workers = (worker(id, *names[id], target_files=[id], optional=id == "extra") for id in names)
    return fake.plan(act, *workers, repo=str(repo), config={"max_budget_fleet": 4, "max_budget_usd": 1})


def test_dependents_go_on_without_an_optional_workers_changes(fake, repo):
    assert extras(fake, repo, FAILS).run().exit_code == 0
    assert set(files_of(repo, RESULT)) == {"notes", "first", "other", "last"}
    assert "extra: no luck" in fake.started("last")[0].prompt and "extra" in fake.state.notices[0]
    assert fake.merge().status == "completed"
    assert fake.run().exit_code == 0 and len(fake.started("last")) == 1


@pytest.mark.parametrize(("keys", "handed_on"), [({}, True), ({"output_schema": {"type": "object"}}, False)])
def test_a_failed_optional_command_hands_on_what_it_printed_unless_it_has_a_schema(fake, keys, handed_on):
    def act(job):
        return FAILS._replace(message="3 tests are red") if job.title == "probe" else None

    probe = {"id": "probe", "provider": "command", "command": "probe", "type": "read-only", "optional": True, **keys}
    assert fake.plan(act, probe, worker("other"), worker("last", "probe", "other")).run().exit_code == 0
    _, _, printed = fake.started("last")[0].prompt.partition("the failed command `probe` printed")
    assert ("3 tests are red" in printed) is handed_on


@pytest.mark.parametrize("ends", [Ends("stopped", "killed"), Ends("over", "budget", cost=4)])
def test_a_kill_or_a_spent_budget_is_not_forgiven(fake, repo, ends):
    assert extras(fake, repo, ends).run().exit_code == 1 and fake.statuses["last"] == "SKIPPED"


def test_a_worker_whose_dependencies_all_failed_is_skipped(fake):
    assert fake.plan(lambda job: FAILS, worker("a", optional=True), worker("b", "a")).run().exit_code == 1
    assert fake.statuses == {"a": "FAILED", "b": "SKIPPED"}


def test_one_approval_covers_a_written_list_in_order(fake):
    assert (
        fake.plan(lambda job: None, worker("a", for_each=["x", "y"], in_order=True, needs_approval=True))
        .run()
        .exit_code
        == 3
    )
    assert not fake.titles and fake.approve("a").status == "completed" and fake.titles == ["a-x", "a-y"]


def test_a_changed_input_reruns_only_the_workers_that_use_it(fake):
    tool = {"id": "tool", "provider": "command", "command": "make release"}
    workers = worker("uses", task="{input.my-goal} {input.other}"), worker("idle"), tool
    fake.plan(lambda job: None, *workers, inputs={"my-goal": {}})
    for fake.inputs in ({"my-goal": "one {input.my-goal}"}, {}, {"my-goal": "two"}):
        fake.run()
    assert sorted(fake.titles) == ["idle", "tool", "tool", "uses", "uses"]
    assert "one {input.my-goal} {input.other}" in fake.started("uses")[0].prompt
    assert fake.started("tool")[1].env["FLEET_INPUT_MY_GOAL"] == "two"


def test_an_optional_worker_whose_dependencies_conflict_is_forgiven(fake, repo):
    workers = worker("a", type="write"), worker("b", type="write"), worker("c", "a", "b", optional=True)
    assert fake.plan(lambda job: write(job.cwd, {"notes": job.title}), *workers, repo=str(repo)).run().exit_code == 0
    assert fake.rows["c"].forgiven


def test_an_approval_does_not_cover_wider_target_files(fake, repo):
    for files, go_on in ((["a"], fake.run), (["**"], lambda: fake.approve("a"))):
        fake.plan(lambda job: None, worker("a", needs_approval=True, target_files=files), repo=str(repo))
        assert go_on().exit_code == 3


def test_what_followed_a_forgiven_failure_is_announced_only_if_that_gets_another_go(fake, repo, capsys):
    extras(fake, repo, FAILS).run()
    fake.steer()
    assert "last" not in capsys.readouterr().err
    fake.run()
    assert "last: if the result of extra changes" in capsys.readouterr().err


def test_a_list_that_was_not_needed_leaves_nothing_out_of_date(fake):
    each = worker(
        "each", for_each={"from": "triage", "key": "items"}, when={"from": "triage", "key": "kind", "is": "bug"}
    )
    fake.plan(lambda job: '{"kind": "docs", "items": ["a"]}', TRIAGE, each, worker("last", "triage", "each")).run()
    assert fake.statuses == {"triage": "DONE", "each": "NOT_NEEDED", "last": "DONE"}
    assert out_of_date(load_plan(fake.layout, fake.state), fake.state) == {}
