import pytest

from tests.support.git import commit, write

SETUP = """
mkdir -p .venv/bin build empty docs; echo tool >.venv/bin/tool; chmod +x .venv/bin/tool
ln -s bin/tool .venv/link; mkfifo .venv/fifo; echo made | tee build/out src/made docs/made ~/cache
"""


@pytest.mark.parametrize("copy", [None, (".env", "build/*.json", "loose")])
def test_ignored_files_are_copied_and_never_committed(make_bench, top, copy):
    write(top, {".env": "secret\n", "build/a.json": "json\n", "build/big": "", "loose": ""})
    write(top, {".worktreeinclude": "build/big\n" if copy else ".env\n*.json\nloose\n"})
    bench = make_bench(copy=copy)
    checkout = bench.throwaway()
    script = "cat .env build/*; test ! -e loose; test ! -e build/big; echo '!.env' >.gitignore; echo x >.env"
    assert bench.run(checkout, script) == "secret\njson"
    assert bench.changed(bench.checkouts.snapshot(checkout)) == {".gitignore": "M"}
    assert (top / ".env").read_text() == "secret\n"


def test_each_job_gets_a_private_copy_of_what_set_up_left(bench):
    setup, cache = bench.throwaway("setup"), bench.layout.run / "seeds" / "1"
    bench.run(setup, SETUP)
    bench.checkouts.save_setup_cache(setup, cache)
    bench.checkouts.discard(setup)
    bench.checkouts.save_setup_cache(setup, cache)
    script = """
    test -z "$(git status --porcelain)"; test -d empty; test -x .venv/link
    test "$(cat build/out src/made ~/cache | uniq)" = made
    echo spoilt | tee build/out build/more src/made ~/cache docs/mine; echo '!*' >.gitignore
    """
    for name in ("first", "second"):
        assert bench.work(script, name=name, setup_cache=cache) == {".gitignore": "M", "docs/mine": "A"}


def test_nothing_is_copied_through_a_committed_link_or_over_a_tracked_file(make_bench, top, tmp_path):
    write(top, {".env": "secret", "build/key": "secret"})
    bench = make_bench(copy=(".env", "build/**"))
    setup, cache = bench.throwaway("setup"), bench.layout.run / "seed"
    bench.run(setup, SETUP)
    bench.checkouts.save_setup_cache(setup, cache)
    outside = tmp_path / "outside"
    outside.mkdir()
    planter = bench.throwaway("planter")
    bench.run(planter, f"rm -r build; ln -s {outside} build; ln -s {outside} docs; ln -s {outside}/f empty")
    planted = bench.repository.commit(bench.checkouts.snapshot(planter), [bench.base], "Links\n", 1)
    assert bench.run(bench.throwaway(commit=planted, setup_cache=cache), "readlink docs") == str(outside)
    assert list(outside.iterdir()) == []
    tracked = commit(top, {"src/made": "tracked"})
    assert bench.run(bench.throwaway(commit=tracked, setup_cache=cache), "cat src/made") == "tracked"


def test_a_worktree_does_not_keep_its_copy_of_the_folders_that_set_up_made(bench, top, tmp_path):
    setup, cache = bench.throwaway("setup"), bench.layout.run / "seed"
    bench.run(setup, f"{SETUP}\nmkdir -p src/build lib/.venv; touch src/build/out lib/.venv/tool")
    bench.checkouts.save_setup_cache(setup, cache)
    write(tmp_path, {"outside/.venv/precious": ""})
    checkout = bench.worktree(commit=commit(top, {"src/build/tracked": ""}))._replace(setup_cache=cache)
    bench.run(checkout, f"test -e .venv/bin/tool; rm -r lib; ln -s {tmp_path}/outside lib; echo mine >docs/mine")
    bench.checkouts.discard(checkout)
    assert not any((checkout.path / name).exists() for name in (".venv", "build"))
    assert all((checkout.path / name).exists() for name in ("docs/mine", "src/build/tracked", "lib/.venv/precious"))
