"""A fleet that is copied, moved or renamed works on the project that holds it, or is refused."""

import shutil
import subprocess

import pytest

from fleet.base.locks import holder
from fleet.hosts.runtime import runtime_folder
from tests.support.fakes import answer, fake_claude
from tests.support.fleets import scripted, until
from tests.support.git import files_of, git, make_repository


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "project", {"a": "start\n"})


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def copy(source, target):
    subprocess.run(["cp", "-a", source, target], check=True)


@pytest.mark.parametrize("transfer", [copy, shutil.move])
def test_a_fleet_in_place_edits_the_project_that_holds_it(make_fleet, top, transfer):
    make_fleet(top / ".fleets/crew").plan(scripted("w", "echo first >> ../../a")).run()
    transfer(top, there := top.with_name("there"))
    original = snapshot(top)
    make_fleet(there / ".fleets/crew").plan(scripted("w", "echo second >> ../../a")).run()
    assert (there / "a").read_text() == "start\nfirst\nsecond\n" and snapshot(top) == original


@pytest.mark.parametrize("where", ["in place", "in worktrees", "with no repository"])
def test_a_copied_loop_goes_on_and_is_reset_in_the_copy_alone(make_fleet, top, where):
    def loop(project, rounds):
        builder = scripted("builder", "echo $FLEET_ITERATION >> a")
        reviewer = scripted("reviewer", "echo verdict: iterate", type="reviewer")
        keys = {"repo": "."} if where == "in worktrees" else {}
        return make_fleet(project).plan(builder, reviewer, fleet_name="c", stop_when={"max_iterations": rounds}, **keys)

    if where == "with no repository":
        shutil.rmtree(top / ".git")
    loop(top, 1).run(code=1)
    copy(top, there := top.with_name("there"))
    original, copied = snapshot(top), loop(there, 2)
    copied.run(code=1)
    work = files_of(there, "fleet/c/result")["a"] if where == "in worktrees" else (there / "a").read_text()
    assert work.split() == ["start", "1", "2"]
    copied("reset", "--hard")
    assert snapshot(top) == original


def test_a_fleet_that_was_taken_out_of_its_project_is_refused_until_a_reset(make_fleet, top, tmp_path):
    make_fleet(top / "crew").plan(scripted("w", "true")).run()
    copy(top / "crew", (other := make_repository(tmp_path / "other")) / "renamed")
    taken = make_fleet(other / "renamed").plan(scripted("w", "touch ../new"))
    assert f"works in place in {top}" in taken.run(code=2).text
    taken("reset")
    taken.run()
    assert (other / "new").exists() and not (top / "new").exists()


def test_a_journal_is_refused_in_a_clone_that_lacks_the_fleets_refs(make_fleet, top):
    make_fleet(top / "crew").plan(scripted("w", "echo x > a", target_files=["a"])).run()
    git(top, "clone", "--quiet", top, clone := top.with_name("clone"))
    copy(top / "crew", clone / "crew")
    assert "refs/fleet-state/crew/, and that is gone" in make_fleet(clone / "crew").run(code=2).text


def test_a_job_that_ends_after_its_fleet_was_renamed_runs_once(make_fleet, top):
    fleet = make_fleet(top / "crew")
    save = 'echo "$ANTHROPIC_API_KEY" > "$WORKER_OUTPUT_DIR/saved"'
    fake_claude(fleet, f"{save}; {fleet.hold('busy')}; {answer('ANSWER', cost=0.3)}")
    agent = {"id": "a", "type": "code-run", "task": "Work.", "outputs": ["saved"]}
    reader = scripted("b", "cat workers/a/output/saved", depends_on=["a"])
    fleet.plan(agent, reader, signals=True, config={"gateway": False}).launch()  # so that it has a secret to save
    fleet.await_signal("busy")
    old, fleet.root = fleet.root, fleet.root.rename(top / "renamed")
    fleet.release("busy")
    until(lambda: holder(fleet.root / ".fleet/supervisor.lock") is None, "the supervisor's end")

    assert "moved since a began" in fleet.run().text
    assert fleet.signalled("busy") == ["a"] and fleet.status()["total_cost"] == pytest.approx(0.3)
    assert fleet.result("b") == "[redacted]\n"
    assert not old.exists() and not runtime_folder(old).exists()
