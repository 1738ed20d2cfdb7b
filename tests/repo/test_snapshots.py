import os

import pytest

from fleet.base.errors import FleetError
from fleet.repo.checkouts import UnsafeWork
from fleet.repo.in_place import SnapshotRequest
from fleet.repo.manifest import scan, stamps
from tests.support.git import commit, git


def test_every_kind_of_change_is_recorded(bench):
    script = r"""
    rm a.txt; mkdir a.txt; echo x >a.txt/inner; rm -r src; ln -s a.txt src; chmod +x .gitignore
    echo x >"$(printf 'caf\351\nx')"; echo x >./-rf
    """
    odd = os.fsdecode(b"caf\xe9\nx")
    added = dict.fromkeys(["a.txt/inner", "src", odd, "-rf"], "A")
    assert bench.work(script) == {**added, "a.txt": "D", "src/b.txt": "D", ".gitignore": "M"}
    assert bench.work("true") == {}


def test_ignored_files_and_caches_stay_out_unless_tracked(make_bench, top, home):
    commit(top, {"__pycache__/tracked.pyc": "1", "build/tracked": "1"})
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text("*.swp\n")
    script = """
    echo 2 | tee __pycache__/tracked.pyc __pycache__/new.pyc build/tracked build/new .env a.swp
    echo '!__pycache__' >>.gitignore; echo '!*.pyc' >>.gitignore
    """
    assert set(make_bench().work(script)) == {"__pycache__/tracked.pyc", "build/tracked", ".gitignore"}


def test_fleets_own_entries_stay_as_in_the_commit(make_bench, top):
    commit(top, {"fleets/f/fleet.json": "{}", "fleets/f/shared/in": "x"})
    script = "cd fleets/f; echo x >fleet.json; rm -r shared; mkdir workers; touch workers/x .paused notes"
    assert make_bench().work(script) == {"fleets/f/notes": "A"}


def test_index_and_time_tricks_hide_no_edit(bench):
    script = """
    git update-index --assume-unchanged a.txt; git update-index --skip-worktree src/b.txt
    echo new >"$(git rev-parse --git-dir)/info/exclude"; touch new; echo a.txt >>.gitignore
    old=$(mktemp); cp -p src/b.txt $old; echo c >src/b.txt; touch -r $old src/b.txt; echo x >a.txt
    """
    assert bench.work(script) == {"a.txt": "M", "src/b.txt": "M", ".gitignore": "M", "new": "A"}


def test_a_folder_that_takes_anothers_place_is_noticed(make_bench, top):
    commit(top, {"v1/version": "1", "v2/version": "2"})
    assert make_bench().work("rm -r v1; mv v2 v1") == {"v1/version": "M", "v2/version": "D"}


def test_a_file_that_is_only_touched_keeps_its_line_endings(make_bench, top):
    commit(top, {"dos": "line\r\n"})
    commit(top, {".gitattributes": "* text=auto\n"})
    assert make_bench().work("touch dos") == {}


def test_a_file_that_was_written_a_moment_ago_does_not_pass_for_touched(tmp_path):
    """Git would read it again, and might change its line endings outside the worker's target_files."""
    for n in range(10):
        (tmp_path / str(n)).write_text("line\r\n")
        assert scan(tmp_path, stamps(tmp_path), lambda path: False).touched == []


def test_attributes_change_no_content_and_run_nothing(make_bench, top, tripwire):
    attributes = "* ident export-ignore filter=x\nwide working-tree-encoding=UTF-16\n*.bat text eol=crlf filter=y\n"
    commit(top, {"run.bat": "echo\n", "id": "$Id$\n"})
    commit(top, {".gitattributes": attributes})
    git(top, "config", "--file", os.path.expanduser("~/.gitconfig"), "filter.x.smudge", tripwire)
    git(top, "config", "filter.y.clean", tripwire)
    bench = make_bench()
    checkout = bench.throwaway()
    assert bench.run(checkout, "touch run.bat; echo '$Id: code $' >id; echo odd >wide; cat run.bat") == "echo\r"
    tree = bench.checkouts.snapshot(checkout)
    assert bench.changed(tree) == {"id": "M", "wide": "A"}
    assert bench.repository.read(tree, "id") == b"$Id: code $\n"
    assert not tripwire.with_name("tripped").exists()


def test_fifos_and_locked_files_neither_block_nor_hide(bench):
    script = "mkfifo src/.gitignore .gitattributes; mkdir d; echo x >d/f; echo x >a.txt; chmod 0 d/f d a.txt src"
    assert bench.work(script) == {"d/f": "A", "a.txt": "M"}


@pytest.mark.parametrize("folder", ["lib", "src/b.txt"])
def test_a_nested_repository_is_refused_and_its_files_are_kept(bench, folder):
    checkout = bench.throwaway()
    bench.run(checkout, f"echo x >a.txt; rm src/b.txt; git init -q {folder}; echo x >{folder}/code")
    with pytest.raises(UnsafeWork, match=f"nested git repository in {folder}/") as refusal:
        bench.checkouts.snapshot(checkout)
    assert bench.changed(refusal.value.tree) == {"a.txt": "M", "src/b.txt": "D", f"{folder}/code": "A"}


def test_a_repository_in_a_tracked_folder_is_refused_too(bench):
    with pytest.raises(UnsafeWork, match="in src/,"):
        bench.work("git init -q src")


def test_a_repository_in_an_ignored_folder_is_permitted(bench):
    assert bench.work("git init -q build/dependency; echo x >a.txt") == {"a.txt": "M"}


def test_no_git_folder_that_a_worker_wrote_is_obeyed(make_bench, tripwire):
    """Without a sandbox, so that a program run by any of fleet's git calls would leave its mark."""
    bench = make_bench("none")
    checkout = bench.worktree()
    script = f"""
    plant() {{ git -C "$1" config core.fsmonitor {tripwire}; git -C "$1" config filter.x.clean {tripwire}; }}
    git init -q lib; echo x >lib/f; git -C lib add f; git -C lib -c user.name=x -c user.email=x commit -qm x
    git init -q build/evil; plant build/evil; plant lib; plant .
    echo '* filter=x' | tee .gitattributes >lib/.gitattributes; echo y >lib/f
    echo "$PWD/build/evil/.git" >"$(git rev-parse --git-dir)/commondir"
    echo "gitdir: $PWD/build/evil/.git" >.git
    """
    bench.run(checkout, script)
    with pytest.raises(UnsafeWork):
        bench.checkouts.snapshot(checkout)
    assert git(checkout.path, "branch", "--show-current") == checkout.branch
    assert "uncommitted work is in" in bench.checkouts.cleanup(force=False)[0]
    assert not tripwire.with_name("tripped").exists()


def test_objects_that_git_calls_harmful_are_not_imported(bench):
    checkout = bench.throwaway()
    bench.run(checkout, r"""printf '[submodule "../x"]\n path = x\n url = ./x\n' >.gitmodules""")
    with pytest.raises(FleetError, match="gitmodulesName"):
        bench.checkouts.snapshot(checkout)


def test_a_failure_in_the_sandbox_is_told_in_gits_own_words(bench):
    bench.refs.pin_base(bench.base)
    with pytest.raises(FleetError, match=r"failed: fatal: [a-z ]+ 1{40}$"):
        bench.checkouts.snapshot_in_place(SnapshotRequest("1" * 40), bench.layout.run)


def test_subjects_are_plain_text_from_the_private_reflog_alone(bench, top):
    checkout = bench.throwaway()
    bench.run(checkout, r"""git commit -q --allow-empty -m "$(printf 'Clear\033[2J')" """)
    assert bench.checkouts.messages(checkout) == [r"Clear\x1b[2J"]
    bench.run(checkout, f"""ln -s '{top}/.git/logs' "$(git rev-parse --git-dir)/logs" """)
    assert bench.checkouts.messages(checkout) == []
