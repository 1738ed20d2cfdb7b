"""Worktree fleets through the `fleet` command: from the user's repository to one result branch."""

import json
import shutil

import pytest

from tests.support.agents import AGENTS
from tests.support.fleets import TOP, scripted
from tests.support.git import commit, files_of, git, make_repository, refs, users_state, write
from tests.support.model_server import ModelServer

RESULT = "fleet/crew/result"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "my repo é", {"a": "a\n", "b": "b\n", "lib/x": "x\n", "lib/y": "y\n"})


@pytest.fixture
def fleet(make_fleet, top):
    return make_fleet(top / "fleets/crew")


def editor(id, command, *files, **keys):
    return scripted(id, command, target_files=list(files or [id]), **keys)


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_edges_carry_code_into_one_branch_and_a_dirty_checkout_is_untouched(fleet, top, tmp_path):
    tripwire = program(tmp_path / "hooks/reference-transaction", f"touch {tmp_path}/tripped")
    shutil.copy(tripwire, tripwire.with_name("post-checkout"))
    git(top, "tag", "-m", "Release", "v1")
    git(top, "switch", "--quiet", "-c", "feature")
    write(top, {"a": "staged\n", "draft": "untracked\n"})
    git(top, "add", "a")
    settings = {"commit.gpgSign": "true", "gpg.program": tripwire, "core.hooksPath": tripwire.parent}
    for key, value in settings.items():
        git(top, "config", key, value)
    uses_git = """set -e
        echo lost > a; git stash -q; echo wrong > a; git commit -qam Wrong; git reset -q --hard HEAD^
        echo new >> a; git commit -qam 'Extend a'; git branch -f feature; git branch --show-current
        git describe --abbrev=0; git tag -d v1 > /dev/null"""
    reads = "cat a b; ! touch c 2>/dev/null && cat"
    fleet.plan(
        editor("first", uses_git, "a"),
        editor("each", 'echo "$FLEET_ITEM" >> "$FLEET_ITEM"', "{item}", for_each={"glob": "lib/*"}, task="Do {item}"),
        editor(
            "last", "cat a lib/* > b; mkdir __pycache__; touch __pycache__/b.pyc", "b", depends_on=["first", "each"]
        ),
        scripted("reader", reads, type="read-only", depends_on=["last"]),
        config={"gate": "grep -q new b"},
    )
    before = users_state(top)
    fleet.cwd = top
    text = fleet.run().stdout

    assert text.splitlines()[-1].startswith("Take the result: fleet ship ")
    merged = {"a": "a\nnew", "b": "a\nnew\nx\nlib/x\ny\nlib/y", "lib/x": "x\nlib/x", "lib/y": "y\nlib/y"}
    assert files_of(top, RESULT) == merged
    assert {"Extend a", "Do lib/x", "Do lib/y"} <= set(git(top, "log", "--format=%s", RESULT).splitlines())
    assert fleet.result("first").split() == ["fleet/crew/workers/first", "v1"]
    assert fleet.result("reader").startswith("a\nnew\na\nnew\n") and "+lib/y" in fleet.result("reader")
    assert users_state(top) == before and (top / "a").read_text() == "staged\n"
    assert not (tmp_path / "tripped").exists() and "No file was" not in text and "did not make" not in text

    status = fleet.status()
    rows = {row["id"]: row for row in status["workers"]}
    assert (status["status"], status["stop_reason"], status["result_branch"]) == ("completed", "done", RESULT)
    assert rows["reader"]["branch"] is None
    worktree = fleet.root / "worktrees/last"
    assert git(worktree, "rev-parse", "HEAD") == git(top, "rev-parse", rows["last"]["branch"]) == rows["last"]["commit"]
    assert str(worktree) in git(top, "worktree", "list", "--porcelain", "-z")
    assert git(worktree, "status", "--porcelain") == "?? __pycache__/"


def test_work_that_is_out_of_scope_or_unsafe_fails_and_stays_reachable(fleet, top):
    commit(top, {".gitattributes": "* -diff\n"})
    git(top, "switch", "--quiet", "--detach")
    write(top, {"draft": "unseen\n"})
    fleet.plan(
        editor("deletes", "rm a"),
        editor("renames", "git mv b renames; git commit -qm Move"),
        editor("nests", "git init -q nests; echo kept > nests/file", "nests/"),
        editor("follows", "touch follows", depends_on=["deletes"]),
        editor("tidy", "git mv lib/x lib/z; rm lib/y", "lib/"),
    )
    text = fleet.run(code=1).text
    rows = fleet.workers()
    assert "will not see 1 uncommitted file: draft" in text
    assert rows["deletes"]["reason"].endswith("outside its target_files: a")
    assert rows["renames"]["reason"].endswith("outside its target_files: b")
    assert "nested git repository in nests/" in rows["nests"]["reason"]
    assert (rows["follows"]["status"], rows["tidy"]["status"]) == ("SKIPPED", "DONE")
    assert set(files_of(top, RESULT)) == {".gitattributes", "a", "b", "lib/z"}
    assert files_of(top, "refs/fleet-archive/crew/run-1/work/nests/1")["nests/file"] == "kept"
    assert git(top, "rev-parse", "fleet/crew/workers/deletes") == git(top, "rev-parse", "HEAD")


@pytest.mark.parametrize("flags", [(), ("--no-sandbox",)])
def test_fleets_own_git_obeys_nothing_that_a_worker_wrote(fleet, top, tmp_path, flags):
    tripwire = program(tmp_path / "bin/tripwire", f"touch {tmp_path}/tripped")
    git(top, "config", "core.hooksPath", ".husky")
    plants = f"""set -e; private=$(git rev-parse --absolute-git-dir); git init -q --bare "$TMPDIR/other"
        for config in "$private/config" "$TMPDIR/other/config"; do
            for key in core.fsmonitor filter.x.clean diff.external; do git config -f "$config" $key {tripwire}; done
        done
        echo '* filter=x' > .gitattributes; mkdir .husky; ln -s {tripwire} .husky/reference-transaction
        echo "$TMPDIR/other" > "$private/commondir"; echo "gitdir: $TMPDIR/other" | tee .git || true"""
    fleet.plan(editor("w", plants, "**"), config={"gate": "true"}).run(*flags)
    fleet("cleanup")
    assert {".gitattributes", ".husky/reference-transaction"} <= set(files_of(top, RESULT))
    assert not (tmp_path / "tripped").exists()


def test_sixteen_workers_start_while_locks_are_held(make_fleet, top):
    fleet, items = make_fleet("crew"), [f"n{n}" for n in range(16)]
    fleet.cwd = top  # the fleet's folder is in no repository, so this one is meant
    for lock in ("config.lock", "index.lock"):
        (top / ".git" / lock).touch()
    fleet.plan(editor("w", 'touch "$FLEET_ITEM"', "{item}", for_each=items), config={"max_concurrent": 16})
    fleet.run()
    assert set(items) <= set(files_of(top, RESULT))
    branches = {"main", RESULT, *(f"fleet/crew/workers/w-{item}" for item in items)}
    assert set(refs(top, "refs/heads")) == {f"refs/heads/{branch}" for branch in branches}


def test_a_rerun_does_only_what_changed(fleet, top):
    def run(first, check):
        fleet.plan(
            editor("a", f"{fleet.signal('ran')}; {first}"),
            editor(
                "b", f"{fleet.signal('ran')}; cp a b", depends_on=["a"], check=f"{fleet.signal('checked')}; {check}"
            ),
            config={"gate": fleet.signal("gated")},
            signals=True,
        )
        fleet.run()
        return fleet.signalled("ran"), len(fleet.signalled("checked")), len(fleet.signalled("gated"))

    assert run("echo one > a", "true") == (["a", "b"], 1, 1)
    first = git(top, "rev-parse", RESULT)
    commit(top, {"later": "the base is pinned\n"})
    assert run("printf 'one\\n' > a", "test -s b") == (["a", "b", "a"], 2, 1)
    assert git(top, "rev-parse", RESULT) == first
    assert run("echo two > a", "test -s b") == (["a", "b", "a", "a", "b"], 3, 2)
    assert files_of(top, RESULT) == {"a": "two", "b": "two", "lib/x": "x", "lib/y": "y"}
    assert git(top, "for-each-ref", "--contains", first, "refs/fleet-archive/crew")


def test_a_glob_matches_what_workers_see_whatever_the_users_checkout_holds(fleet, top):
    write(top, {"lib/untracked": "", "fleets/crew/shared/input": ""})
    fleet.plan(editor("w", "true", "unused/{item}", for_each={"glob": "./{lib/*,*/,**/input}"})).run()
    ran = {"w-lib", "w-lib-x", "w-lib-y", "w-fleets", "w-fleets-crew-shared-input"}
    git(top, "mv", "lib", "moved")
    commit(top, {})
    assert {row["id"] for row in json.loads(fleet("merge", "--json").stdout)["branches"]} == ran


def test_a_change_reaches_dependents_through_a_worker_that_sees_no_code(fleet, top):
    for word in ("one", "two"):
        fleet.plan(
            editor("a", f"echo {word} > a"),
            scripted("blind", "true", type="read-only", hide_repo=True, depends_on=["a"]),
            editor("b", "cp a b", depends_on=["blind"]),
        )
        fleet.run()
        assert files_of(top, RESULT)["b"] == word


def test_branches_that_the_user_took_over_stay_where_they_are(fleet, top):
    fleet.plan(editor("a", "echo one > a")).run()
    mine = commit(fleet.root / "worktrees/a", {"a": "by hand\n"})
    git(top, "switch", "--quiet", RESULT)
    before = git(top, "rev-parse", "HEAD")

    text = fleet.plan(editor("a", "echo two > a")).run(code=1).text
    assert f"The branch {RESULT} is checked out in {top}" in text
    assert "The branch fleet/crew/workers/a was moved by someone else" in text
    assert git(top, "rev-parse", "HEAD", "fleet/crew/workers/a").split() == [before, mine]

    git(top, "switch", "--quiet", "main")
    assert "fleet/crew/workers/a has commits that fleet did not make" in fleet("merge", "--apply").text
    assert files_of(top, RESULT)["a"] == "two"


def test_what_would_go_wrong_later_is_refused_before_anything_runs(make_fleet, fleet, top):
    other = make_fleet("elsewhere/crew")
    fleet.plan(editor("a", "echo one > a")).run()
    assert f"belongs to the fleet in {fleet.root}" in other.plan(editor("b", "true"), repo=str(top)).run(code=2).text

    def plan(**keys):
        return other.plan(
            editor("b", "echo two > b", **keys.pop("worker", {})), repo=str(top), fleet_name="new", **keys
        )

    assert "The branch main exists already" in plan(worker={"branch": "main"}).run(code=2).text
    git(top, "update-index", "--add", "--cacheinfo", f"160000,{git(top, 'rev-parse', 'HEAD')},vendor")
    commit(top, {".gitmodules": '[submodule "vendor"]\npath = vendor\nurl = ../vendor\n'}, "Add a submodule")
    assert "pins the submodule vendor" in plan().run(code=2).text
    assert not refs(top, "refs/heads/fleet/new")

    plan(base="HEAD^", worker={"branch": "topic/b"}).run()
    assert files_of(top, "topic/b")["b"] == files_of(top, "fleet/new/result")["b"] == "two"


def test_a_fleet_at_the_top_of_the_repository_keeps_its_own_files_out_of_commits(make_fleet, top):
    fleet = make_fleet(top)
    fleet.plan(editor("all", "true", "shared/**"), fleet_name="crew")
    assert "Move the fleet into a folder of its own" in fleet.run(code=2).text

    fleet.write("shared/note", "from shared\n")
    fleet.plan(editor("all", 'cp shared/note a; touch "$WORKER_OUTPUT_DIR/saved"', "**"), fleet_name="crew").run()
    assert files_of(top, RESULT) == {"a": "from shared", "b": "b", "lib/x": "x", "lib/y": "y"}
    assert (top / "workers/all/output/saved").exists() and (top / "a").read_text() == "a\n"
    git(top, "merge", "--quiet", RESULT)


def test_real_agents_edit_and_commit_in_their_worktrees(fleet, top):
    claude, codex = AGENTS["claude"], AGENTS["codex"]
    with ModelServer() as server:
        fleet.env |= claude.set_up(fleet.home, server) | codex.set_up(fleet.home, server)
        edits = {claude: claude.write(top / "claude", "by claude\n"), codex: codex.patch("codex", "by codex")}
        for agent, edit in edits.items():
            commits = agent.shell(f"git add -A && git commit -m 'Commit of {agent.name}'")
            server.script(edit, commits, agent.say("Done."), marker=f"TASK-{agent.name}")
        fleet.plan(*({"id": a.name, "task": f"TASK-{a.name}", "target_files": [a.name], **a.plan} for a in edits)).run()
    for name in ("claude", "codex"):
        assert files_of(top, RESULT)[name] == f"by {name}" and not (top / name).exists()
        assert git(top, "log", "-1", "--format=%s", f"fleet/crew/workers/{name}") == f"Commit of {name}"


def test_the_example_runs_from_a_copy(make_fleet, tmp_path):
    fleet = make_fleet(shutil.copytree(TOP / "examples/refactor", tmp_path / "copy"))
    project = fleet.root / "project"
    git(project, "init", "--quiet")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "-m", "Start the shop")
    fleet("run")
    assert len(git(project, "grep", "-l", "format_cents", "fleet/refactor/result").splitlines()) == 4
