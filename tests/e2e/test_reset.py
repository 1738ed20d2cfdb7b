"""`cleanup` and `reset`, which save before they remove."""

import re
import shutil

import pytest

from tests.support.fleets import scripted
from tests.support.git import commit, files_of, git, make_repository, refs, users_state, write

RESULT = "fleet/crew/result"
WORKER = scripted("w", 'ls ? > made; echo saved > "$WORKER_OUTPUT_DIR/saved"', target_files=["made"])


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "repo", {"a": "a\n"})


@pytest.fixture
def crew(make_fleet, top):
    """A worktree fleet that has run."""
    fleet = make_fleet(top / "crew").plan(WORKER, config={"setup": "touch ~/installed"})
    fleet.run()
    return fleet


def listing(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(path) for path in paths if not {".fleet", ".git"} & set(path.parts)}


def test_cleanup_saves_uncommitted_work_and_leaves_the_users_own_worktree(crew, top):
    write(crew.root / "worktrees/w", {"a": "edited\n", "new": "untracked\n"})
    git(top, "worktree", "add", "--quiet", "--detach", crew.root / "worktrees/mine")
    (ref,) = re.findall(r"uncommitted work is in (\S+)\.", crew("cleanup").stdout)
    assert files_of(top, ref) == {"a": "edited", "made": "a", "new": "untracked"}
    assert not (crew.root / "worktrees/w").exists() and "worktrees/w" not in git(top, "worktree", "list")

    crew.run()
    assert crew.workers()["w"]["attempts"] == 1 and "made" in files_of(top, RESULT)

    crew("reset", "--hard")
    assert refs(top, "refs/fleet-archive") == [ref] and not refs(top, "refs/heads/fleet")
    assert (crew.root / "worktrees/mine/a").exists() and not (crew.root / "workers/w/output").exists()


def test_reset_archives_the_run_even_with_a_broken_plan_and_the_next_starts_afresh(crew, top):
    result, files = git(top, "rev-parse", RESULT), listing(crew.root)
    crew.write("fleet.json", "{ broken")
    text = crew("reset", "--hard", "--dry-run").stdout
    assert f"the branch {RESULT}" in text and f"the worktree {crew.root}/worktrees/w" in text
    assert listing(crew.root) == files and git(top, "rev-parse", RESULT) == result

    commit(top, {"b": "b\n"})
    before, seeds = users_state(top), list(crew.root.glob(".fleet/run/seeds/*/home/installed"))
    (ref,) = re.findall(rf"Archived the branch {RESULT} as (\S+)\.", crew("reset").stdout)
    assert git(top, "rev-parse", ref) == result and not refs(top, "refs/heads/fleet")
    assert listing(crew.root) == {"fleet.json"} and users_state(top) == before
    assert [path.read_text() for path in crew.root.glob(".fleet/archive/*/workers/w/output/saved")] == ["saved\n"]
    assert seeds and not list(crew.root.rglob("installed"))

    crew.plan(WORKER)
    assert "no run to reset" in crew("reset", "--hard").stdout
    crew.run()
    assert files_of(top, RESULT)["made"] == "a\nb"


def test_without_its_journal_a_fleet_still_gives_up_its_branches_and_deletes_no_file(crew, top):
    shutil.rmtree(crew.root / ".fleet")
    crew.write("fleet.json", "{ broken")
    assert "only fleet.json leads to" in crew("reset", code=2).text
    assert "deleted none" in crew.plan(WORKER)("reset", "--hard").stdout
    assert not refs(top, "refs/heads/fleet") and listing(crew.root) == {"fleet.json"}
    assert list(crew.root.glob(".fleet/archive/*/workers/w/output/saved"))


def test_a_fleet_whose_repository_has_moved_is_reset_there(crew, top):
    moved = top.rename(top.with_name("moved"))
    crew.root = moved / "crew"
    assert f"Archived the branch {RESULT}" in crew("reset").stdout
    assert not refs(moved, "refs/heads/fleet") and listing(crew.root) == {"fleet.json"}
    assert refs(moved, "refs/fleet-state") == ["refs/fleet-state/crew/run"]


@pytest.mark.parametrize("how", ["--soft", "--hard"])
def test_a_running_fleet_is_reset_only_by_force_and_the_users_files_stay(make_fleet, top, how):
    fleet = make_fleet(top)
    own = ["workers/w/prompt.md", "workers/w/output/mine", "iterations/1/mine", "shared/input"]
    write(top, dict.fromkeys(own, "mine\n"))
    fails_once = "[ -e in-place ] || { touch in-place; exit 1; }"
    work = f'{fails_once}; touch "$WORKER_OUTPUT_DIR/saved"; {fleet.hold("busy")}'
    fleet.plan(scripted("w", work, retries=1), signals=True).launch()
    fleet.await_signal("busy")
    since = ["workers/email/output/source.py", "iterations/notes.md"]
    write(top, dict.fromkeys(since, "mine\n"))

    assert "The fleet is running" in fleet("reset", how, code=2).text
    fleet("reset", how, "--force")
    assert listing(top) == {"a", "fleet.json", "in-place", *own, *since}
    assert len(list(top.glob(".fleet/archive/*/workers/w/output/saved"))) == (how == "--soft")
    assert fleet.status()["status"] == "pending"


def test_a_loop_in_place_starts_again_from_its_first_round_and_keeps_the_files(make_fleet, top):
    fleet = make_fleet(top / "crew")
    builder = scripted("builder", 'echo "round $FLEET_ITERATION" >> ../a')
    fleet.plan(builder, scripted("review", "echo verdict: lgtm", type="reviewer"), type="iterative").run()
    fleet("reset", "--hard")
    assert listing(fleet.root) == {"fleet.json"} and not refs(top, "refs/heads/fleet")
    fleet.run()
    assert (top / "a").read_text() == "a\nround 1\nround 1\n"
