"""`common_files` in every merge. The lock file lists the files named `*.dep`, as its command would write it."""

import json
import subprocess

import pytest

from fleet.engine.journal import Journal
from fleet.lifecycle.outline import criteria
from fleet.repo.repository import Repository
from fleet.spec.load import load
from fleet.views.merge import merge_plan
from tests.support.fake_host import FAILS, Crash
from tests.support.git import commit, files_of, git, write

RESULT = "fleet/crew/result"
RULES = {"notes": "union", "lock": {"command": "ls *.dep > lock; echo stray > stray"}}


def editor(id, **keys):
    return {"id": id, "task": f"Add {id}.", "target_files": [f"{id}.dep"], **keys}


def works(job):
    """Each worker adds a dependency and a note. The gate wants the lock file to be right, and nothing broken."""
    names = "".join(f"{name}\n" for name in sorted(path.name for path in job.cwd.glob("*.dep")))
    if job.title == "regenerate":
        if "unlockable" in names:
            return FAILS
        subprocess.run(job.command, shell=True, cwd=job.cwd, check=True)
    elif job.title == "gate":
        return FAILS if "broken" in names or (names and (job.cwd / "lock").read_text() != names) else None
    else:
        (job.cwd / f"{job.title}.dep").touch()
        subprocess.run(f"ls *.dep > lock; echo {job.title} >> notes", shell=True, cwd=job.cwd, check=True)
    return None


def plan(fake, repo, *workers, rules=RULES, act=works, **keys):
    return fake.plan(act, *workers, repo=str(repo), config={"gate": "test", "common_files": rules}, **keys)


def landed(repo, path):
    return files_of(repo, RESULT)[path].split()


def test_a_combination_is_regenerated_once_and_keeps_only_that_file(fake, repo):
    assert plan(fake, repo, *map(editor, "abc")).run().status == "completed"
    assert landed(repo, "lock") == ["a.dep", "b.dep", "c.dep"] and "stray" not in files_of(repo, RESULT)
    assert landed(repo, "notes")[-3:] == ["a", "b", "c"]
    assert len(fake.started("regenerate")) == len(fake.started("gate")) == 1


def test_a_file_that_git_merges_cleanly_is_regenerated_too(fake, repo):
    commit(repo, {"lock": "1\n2\n3\n4\n5\n"})

    def edits_one_end(job):
        if job.title in "ab":
            (job.cwd / f"{job.title}.dep").touch()
            lock = job.cwd / "lock"
            return lock.write_text(lock.read_text().replace({"a": "1", "b": "5"}[job.title], job.title)) and None
        return works(job)

    plan(fake, repo, *map(editor, "ab"), act=edits_one_end).run()
    assert landed(repo, "lock") == ["a.dep", "b.dep"]


def test_a_file_that_only_one_side_changed_is_not_regenerated(fake, repo):
    def b_leaves_the_lock(job):
        return (job.cwd / "notes").write_text("b") and None if job.title == "b" else works(job)

    assert plan(fake, repo, *map(editor, "ab"), act=b_leaves_the_lock).run().status == "completed"
    assert not fake.started("regenerate")


def test_a_dependent_starts_on_regenerated_files_and_a_second_run_repeats_nothing(fake, repo):
    seen = []

    def looks(job):
        seen.extend((job.cwd / "lock").read_text().split() if job.title == "c" else ())
        return works(job)

    plan(fake, repo, *map(editor, "ab"), editor("c", depends_on=["a", "b"]), act=looks).run()
    assert seen == ["a.dep", "b.dep"]
    before = fake.titles, git(repo, "rev-parse", RESULT)
    assert fake.run().status == "completed" and (fake.titles, git(repo, "rev-parse", RESULT)) == before


def test_a_failed_command_is_a_conflict_of_the_branch_that_causes_it(fake, repo):
    stop = plan(fake, repo, *map(editor, ["a", "unlockable", "z"])).run()
    assert stop.stop_reason == "merge_incomplete" and landed(repo, "lock") == ["a.dep", "z.dep"]
    assert fake.state.landed.conflicts == {"unlockable": ["lock"]}
    assert "which makes lock again, failed" in fake.state.left_out["unlockable"]


def test_a_dependent_does_not_start_if_the_command_fails(fake, repo):
    plan(fake, repo, editor("a"), editor("unlockable"), editor("c", depends_on=["a", "unlockable"])).run()
    assert not fake.started("c") and "which makes lock again, failed" in fake.rows["c"].reason


def test_bisection_gates_only_regenerated_files(fake, repo):
    plan(fake, repo, *map(editor, ["a", "broken", "z"])).run()
    assert landed(repo, "lock") == ["a.dep", "z.dep"] and not fake.state.landed.conflicts


@pytest.mark.parametrize("event", ["Ended", "Memo"])
def test_a_crash_does_not_repeat_the_command(fake, repo, monkeypatch, event):
    append = Journal.append

    def crash_once(journal, entry):
        if type(entry).__name__ == event and entry.key.startswith("regenerate"):
            raise Crash
        append(journal, entry)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", crash_once)
        assert plan(fake, repo, *map(editor, "ab")).run() is None
    assert fake.run().status == "completed" and len(fake.started("regenerate")) == 1


def test_changed_rules_rebuild_the_result_and_rerun_no_worker(fake, repo):
    assert plan(fake, repo, *map(editor, "ab"), rules=list(RULES)).run().stop_reason == "merge_incomplete"
    changed = load(plan(fake, repo, *map(editor, "ab")).root, cwd=repo)
    assert criteria(changed) != fake.state.launch.criteria
    preview = merge_plan(changed, fake.state, Repository(repo))
    assert not preview.applied and all(row.lands for row in preview.branches) and not fake.started("regenerate")
    assert fake.run().status == "completed" and len(fake.started("a")) == len(fake.started("b")) == 1


def test_items_that_name_a_common_file_run_side_by_side_even_outside_within(fake, repo):
    items = json.dumps([{"id": id, "files": [f"part-{id}.dep", "lock"]} for id in "ab"])
    source = {"id": "plan", "type": "read-only", "task": "Plan."}
    parts = editor("part", for_each={"from": "plan", "within": "*.dep"}, target_files=["{item.files}", "notes"])
    stop = plan(fake, repo, source, parts, act=lambda job: items if job.title == "plan" else works(job)).run()
    assert stop.status == "completed" and [list(each.after) for each in fake.state.items["part"]] == [[], []]
    assert "lock (made again by `ls *.dep" in fake.started("part-a")[0].prompt


def test_a_file_that_is_not_common_still_fails_the_attempt(fake, repo):
    plan(fake, repo, editor("a"), rules=["lock"]).run()
    assert fake.rows["a"].reason == "it changed files outside its target_files: notes"


def test_a_round_of_the_review_loop_merges_by_the_rules(fake, repo):
    workers = editor("a", type="write"), editor("b", type="write"), {"id": "review", "task": "Review."}
    act = lambda job: "verdict: lgtm" if job.title == "review" else works(job)  # noqa: E731
    assert plan(fake, repo, *workers, act=act, type="iterative").run().status == "completed"
    assert landed(repo, "lock") == ["a.dep", "b.dep"]


def test_a_command_may_add_and_delete_files_of_its_glob_binary_ones_too(fake, repo):
    def generates(job):
        if job.title in "ab":
            write(job.cwd, {f"made/{job.title}": job.title})
        return works(job) if job.title == "regenerate" else None

    rules = {"made/": {"command": r"rm made/a; printf 'x\0y' > made/both"}}
    plan(fake, repo, *map(editor, "ab"), rules=rules, act=generates).run()
    assert files_of(repo, RESULT) == {"notes": "start", "made/b": "b", "made/both": "x\0y"}


def test_a_command_may_not_write_a_file_that_needs_a_filter(fake, repo):
    commit(repo, {".gitattributes": "*.key filter=git-crypt\n", "lock.key": "encrypted"})
    plan(fake, repo, *map(editor, "ab"), rules={"notes": "union", "lock*": {"command": "echo plain > lock.key"}}).run()
    assert "through a filter" in fake.state.left_out["b"] and landed(repo, "lock.key") == ["encrypted"]


def test_a_resolution_is_used_again_when_other_work_has_changed_the_lock_file(fake, repo):
    def act(job):
        if job.title in ("a", "b", "resolve"):
            write(job.cwd, {"both": job.title})
        return None if job.title == "resolve" else works(job)

    rules = RULES | {"both": "merge"}
    assert plan(fake, repo, *map(editor, "ab"), rules=rules, act=act).run().stop_reason == "merge_incomplete"
    assert fake.merge(resolve=True).status == "completed"
    assert plan(fake, repo, *map(editor, "abc"), rules=rules, act=act).run().status == "completed"
    assert landed(repo, "lock") == ["a.dep", "b.dep", "c.dep"] and len(fake.started("resolve")) == 1
