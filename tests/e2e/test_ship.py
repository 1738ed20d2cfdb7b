"""`fleet ship`, with real git, tmux and bubblewrap."""

import os
import signal

from fleet.base.locks import holder
from tests.support.fleets import scripted, until
from tests.support.git import commit, files_of, git, make_repository, refs, users_state, write

SHIP = "fleet/crew/ship"


def test_a_clean_but_broken_merge_is_caught_mended_and_shipped_as_one_commit(fleet, tmp_path):
    top = make_repository(tmp_path / "repo", {"lib": "old\n", "one": "old\n"})
    config = {"gate": "for f in one two; do cmp lib $f || test ! -e $f || exit 1; done"}
    config |= {"provider": "command", "command": "cp lib two; echo Followed the rename."}
    rename = f"{fleet.signal('worked')}; echo new | tee lib > one; git commit -qam 'Rename old to new'"
    fleet.plan(scripted("w", rename, target_files=["lib", "one"]), repo=str(top), signals=True, config=config)
    fleet.cwd = top
    assert fleet.run().stdout.endswith(f"Take the result: fleet ship {fleet.root}\n")
    commit(top, {"two": "old\n"})
    write(top, {"draft": "mine"})
    before = users_state(top)

    text = fleet("ship", code=1).stdout
    assert "the gate failed" in text and "lib two differ" in text and text.endswith("--resolve\n")
    assert fleet.status()["status"] == "completed" and not refs(top, f"refs/heads/{SHIP}")
    text = fleet("ship", "--resolve", "--squash").stdout
    assert "The resolver changed two." in text and text.endswith(f"git merge --ff-only {SHIP}\n")
    assert users_state(top) == before and fleet.signalled("worked") == ["w"]
    assert git(top, "log", "--format=%s", f"main..{SHIP}") == "Rename old to new"

    git(top, "merge", "--quiet", "--ff-only", SHIP)
    assert files_of(top, "HEAD") == {"lib": "new", "one": "new", "two": "new"}
    assert "nothing to ship" in fleet("ship").stdout
    fleet("reset", "--yes")
    assert not refs(top, "refs/heads/fleet")


def test_a_ship_whose_supervisor_dies_goes_on_with_the_gate_that_it_had_started(fleet, tmp_path):
    top = make_repository(tmp_path / "repo", {"a": "a\n"})
    config = {"gate": f"test ! -e moved || {{ {fleet.hold('gating')}; }}"}
    fleet.plan(scripted("w", "echo b > a", target_files=["a"]), repo=str(top), signals=True, config=config).run()
    commit(top, {"moved": ""})
    first = fleet.spawn("ship")
    fleet.await_signal("gating")
    assert "is running" in fleet("ship", code=2).text
    os.kill(until(lambda: holder(fleet.root / ".fleet/supervisor.lock")), signal.SIGKILL)
    assert first.wait() == 1 and fleet.status()["status"] == "completed"
    fleet.release("gating")
    assert "It passes the gate" in fleet("ship").stdout and len(fleet.signalled("gating")) == 1
    assert git(top, "log", "--format=%s", f"main..{SHIP}") == "Change a"  # the worker had no task, and said nothing


def test_the_footers_of_an_agents_own_commits_are_shipped_without_its_secrets(fleet, tmp_path):
    top = make_repository(tmp_path / "repo", {"a": "a\n"})
    fleet.env["TOKEN"] = "a-long-secret-value"
    script = """echo b > a; git commit -qam One -m "Used $TOKEN." -m 'Refs: #1'
        echo c > a; git commit -qam Two -m 'Refs: #2'; git commit -q --amend -m Two -m 'Reviewed-by: Al'"""
    fleet.plan(scripted("w", script, target_files=["a"], pass_env=["TOKEN"]), repo=str(top)).run()
    fleet("ship")
    assert git(top, "log", "-1", "--format=%(trailers)", SHIP) == "Refs: #1\nReviewed-by: Al\nFleet-Worker: w"
    text = git(top, "log", "-1", "--format=%B", SHIP)
    assert "Used " in text and "secret-value" not in text
