import pytest

from tests.support.git import commit, git, write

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


UNLISTED = {  # a makefile that lists few of its dependencies
    "Makefile": "include flags.cfg\nbuild/m: m.c\n\t@mkdir -p build; touch $@; echo $(shell cat VERSION)\n",
    "m.c": '#include "outer.h"\n  # include <sys/link.h>\n',
    "inc/outer.h": '#include "inner.h"\n',
    **dict.fromkeys(["inc/inner.h", "inc/target.h", "inc/unused.h", "flags.cfg", "lib/CMakeLists.txt"], ""),
    "VERSION": "built",
}


def test_what_a_build_does_not_list_is_noticed_all_the_same(bench, top):
    (top / "link.h").symlink_to("inc/target.h")
    git(top, "add", "link.h")
    base = commit(top, UNLISTED)
    cache = set_up(bench, commit=base)

    def after(files):
        printed = bench.run(bench.throwaway(commit=commit(top, files), setup_cache=cache), script)
        git(top, "reset", "-q", "--hard", base)
        return printed

    script = "find . -name CMakeLists.txt -newer build/m; make -s"
    assert after({}) == ""
    assert after({"inc/unused.h": "#\n", "for/a/glob.c": ""}) == "./lib/CMakeLists.txt"
    for path in ("inc/inner.h", "hides/inner.h", "inc/target.h", "flags.cfg"):
        assert after({path: "#\n"}).endswith("built"), path
    assert after({"VERSION": "again"}).endswith("again")
    (top / "link.h").unlink()
    (top / "link.h").symlink_to("inc/unused.h")
    git(top, "add", "link.h")
    assert after({}).endswith("built")


def test_an_object_that_the_user_built_after_set_up_is_not_taken_for_the_jobs(make_bench, top, base):
    write(top, {".env": "A=1"})
    bench = make_bench(copy=(".env", "build/*"))
    checkout = bench.throwaway(commit=base, setup_cache=set_up(bench, commit=base))
    assert bench.run(checkout, MAKE) == ""
    write(top, {"build/c.out": "of the user's own edit"})
    assert make_bench(copy=(".env", "build/*")).run(checkout, f"{MAKE}; cat build/c.out") == "b c\nc"
