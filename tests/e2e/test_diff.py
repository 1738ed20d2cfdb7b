"""`fleet diff`, on real runs."""

import os
import pty
import subprocess

import pytest

from tests.support.fleets import scripted
from tests.support.git import files_of, git, make_repository, users_state

EDIT = r"printf '\0\1\377' > blob; printf 'a\033[2Jb\r\n' > text; chmod +x text; ln -s text link; rm README.md"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "my repo")


def applied(fleet, top, *args):
    """The tree that the piped diff makes of main."""
    patch = fleet.home / "patch"
    with patch.open("wb") as file:
        assert fleet.spawn("diff", *args, stdout=file, stderr=None).wait() == 0
    git(top, "apply", "--cached", patch)
    tree = git(top, "write-tree")
    git(top, "reset", "-q")
    return tree


def changed(fleet, *args):
    return [line.split()[0] for line in fleet("diff", *args, "--stat").stdout.splitlines()[:-1]]


def test_the_result_and_each_workers_own_work(fleet, top):
    fleet.plan(
        scripted("edit", EDIT, target_files=["blob", "text", "link", "README.md"]),
        scripted("bad", "echo half > half; exit 1", target_files=["half"], depends_on=["edit"]),
        scripted("after", "touch after", target_files=["after"], depends_on=["bad"]),
        scripted("look", "true", type="read-only"),
        repo=str(top),
        type="worktree",
    ).run(code=1)
    before = users_state(top)
    assert changed(fleet, "bad") == ["half"] and "bad is FAILED" in fleet("diff", "bad").stderr
    assert "after has not run" in fleet("diff", "after", code=2).stderr
    assert "has no worker nobody" in fleet("diff", "nobody", code=2).stderr
    assert (looked := fleet("diff", "look")).stdout == "" and "does not edit" in looked.stderr
    assert "has not succeeded" in fleet("diff", "--stat").stderr and users_state(top) == before
    assert applied(fleet, top) == git(top, "rev-parse", "fleet/crew/result^{tree}")

    screen, terminal = pty.openpty()
    assert fleet.spawn("diff", "edit", stdout=terminal, stderr=subprocess.DEVNULL).wait() == 0
    shown = os.read(screen, 65536).decode()
    os.close(screen), os.close(terminal)
    assert r"+a\x1b[2Jb\r" in shown and "\x1b[2J" not in shown and "Binary files" in shown


def test_items_candidates_and_the_final_fix(fleet, top):
    items = scripted("part", "echo $FLEET_ITEM | tee -a log > $FLEET_ITEM", for_each=["x", "y"], in_order=True)
    candidates = [{"command": "echo 1 > one"}, {"command": "echo 2 > two; exit 1"}]
    reviewer = {"provider": "command", "command": "test -e fixed && echo 'verdict: lgtm' || echo 'verdict: iterate'"}
    fleet.plan(
        items | {"target_files": ["{item}", "log"]},
        scripted("best", "true", target_files=["one", "two"], candidates=candidates),
        repo=str(top),
        type="worktree",
        config={"provider": "command", "command": "touch fixed"},
        final_review=[reviewer],
    ).run()
    assert changed(fleet, "part-y") == ["log", "y"]
    assert files_of(top, applied(fleet, top, "part")) == {"README.md": "hello", "log": "x\ny", "x": "x", "y": "y"}
    assert (changed(fleet, "best"), changed(fleet, "best-2")) == (["one"], ["two"])
    assert changed(fleet, "final-fix") == ["fixed"]
    assert fleet("shell", "best", "--", "ls").stdout.split() == ["README.md", "one"]
    assert "Name one: part-x, part-y" in fleet("shell", "part", code=2).stderr


@pytest.mark.parametrize("keys", [{"repo": ".."}, {}], ids=["in worktrees", "in place"])
def test_a_loops_builder_shows_its_latest_round(make_fleet, top, keys):
    fleet = make_fleet("my repo/crew")
    review = "test $FLEET_ITERATION = 2 && echo 'verdict: lgtm' || echo 'verdict: iterate'"
    fleet.plan(
        scripted("build", 'cd "$(git rev-parse --show-toplevel)"; touch made-$FLEET_ITERATION'),
        scripted("review", review, type="reviewer"),
        type="iterative",
        **keys,
    ).run()
    assert (changed(fleet, "build"), changed(fleet, "1")) == (["made-2"], ["made-1"])
    assert changed(fleet) == ["made-1", "made-2"]
    assert "has not decided 3" in fleet("diff", "3", code=2).stderr


def test_items_that_share_a_file_make_one_patch_of_what_has_ended(fleet, top):
    work = f"echo $FLEET_ITEM >> README.md; test $FLEET_ITEM != z || {{ {fleet.hold('z')}; }}"
    part = scripted("part", work, for_each=["x", "y", "z"], target_files=["{item}"])
    config = {"common_files": {"README.md": "union"}, "max_concurrent": 1}
    fleet.plan(part, repo=str(top), type="worktree", config=config, signals=True).launch()
    fleet.await_signal("z")
    assert files_of(top, applied(fleet, top, "part")) == {"README.md": "hello\nx\ny"}
    assert "it is RUNNING" in fleet("diff", "part-z", code=2).stderr
    assert "no result yet" in fleet("diff", code=2).stderr


def test_a_fleet_that_keeps_no_commits_says_so(fleet):
    fleet.plan(scripted("a", "touch made")).run()
    assert "keeps no commits" in fleet("diff", "a", code=2).stderr
