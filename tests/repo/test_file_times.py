import pytest

from tests.support.git import commit, git

PROJECT = {
    "Makefile": "all: $(patsubst src/%.txt,build/%.out,$(wildcard src/*.txt))\n"
    "build/%.out: src/%.txt\n\t@mkdir -p build; cp $< $@; echo $*\n",
    "src/c.txt": "c\n",
    "docs/page.md": "",
}
MAKE = "make -s | sort | xargs"


def set_up(bench, script="make", name="setup", **changes):
    checkout, cache = bench.throwaway(name, **changes), bench.layout.run / "seeds" / name
    bench.run(checkout, script)
    bench.checkouts.save_setup_cache(checkout, cache)
    return cache


@pytest.fixture
def base(top):
    return commit(top, PROJECT)


@pytest.mark.parametrize(
    "files, rebuilt",
    [
        ({"a.txt": "unrelated"}, ""),
        ({"src/b.txt": "edited", "src/d.txt": "new"}, "b d"),
        ({"Makefile": PROJECT["Makefile"] + "# other flags\n"}, "b c"),
    ],
)
def test_a_job_rebuilds_what_changed_since_set_up_and_no_more(bench, top, base, files, rebuilt):
    cache = set_up(bench, commit=base)
    checkout = bench.throwaway(commit=commit(top, files), setup_cache=cache)
    assert bench.run(checkout, f"git diff-index --quiet HEAD; {MAKE}") == rebuilt


def test_all_is_rebuilt_once_a_file_is_removed(bench, top, base):
    cache = set_up(bench, commit=base)
    git(top, "rm", "-q", "src/c.txt")
    assert bench.run(bench.throwaway(commit=commit(top, {}), setup_cache=cache), MAKE) == "b"


def test_what_set_up_built_from_its_own_edit_is_rebuilt(bench, base):
    cache = set_up(bench, "echo edited >src/c.txt; make", commit=base)
    assert bench.run(bench.throwaway(commit=base, setup_cache=cache), f"{MAKE}; cat build/c.out") == "c\nc"


def test_a_file_that_is_as_in_the_base_is_rebuilt_if_a_later_set_up_built_another(bench, top, base):
    first = set_up(bench, commit=base)
    later = set_up(bench, name="later", commit=commit(top, {"src/c.txt": "other"}), setup_cache=first)
    assert bench.run(bench.throwaway(commit=base, setup_cache=later), f"{MAKE}; cat build/c.out") == "c\nc"


def test_only_a_folder_whose_files_changed_is_newer_than_the_build(bench, top, base):
    cache = set_up(bench, "make; mkdir docs/made; touch ~/built", commit=base)
    checkout = bench.throwaway(commit=commit(top, {"src/new": ""}), setup_cache=cache)
    assert bench.run(checkout, "find src docs build -type d -newer ~/built") == "src"
