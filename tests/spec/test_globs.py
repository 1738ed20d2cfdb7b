import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.spec import globs, graph, overlap
from fleet.spec.diagnostics import BadValue

tokens = st.sampled_from(["a", "b", ".", "*", "?", "[ab]", "[!a]", "[a-c]", "{a,b}", "{,b}"])
segments = st.just("**") | st.lists(tokens, min_size=1, max_size=2).map("".join)
patterns = st.builds(
    lambda parts, end: "/".join(parts) + end,
    st.lists(segments, min_size=1, max_size=3),
    st.sampled_from(["", "", "/"]),
).filter(lambda pattern: not re.search(r"\.\.|(^|/)\{,b\}", pattern))
NAMES = [name for size in (1, 2) for name in map("".join, itertools.product("ab.", repeat=size)) if name.strip(".")]
PATHS = ["/".join(parts) for depth in (1, 2, 3) for parts in itertools.product(NAMES, repeat=depth)]


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("*.py", ["a.py", ".hidden.py", "a\nb.py"], ["src/a.py", "a.PY", "a.py\n"]),
        ("src/**/*.py", ["src/a.py", "src/.x/y/a.py"], ["a.py", "src2/a.py"]),
        ("src/", ["src/a", "src/a/.b"], ["src", "srcs/a"]),
        ("src/**", ["src/a", "src/a/b"], ["src"]),
        ("./src//a.py", ["src/a.py"], ["a.py"]),
        ("{docs/,README.md}", ["docs/a/b", "README.md"], ["docs", "x/README.md"]),
        ("[ab]?.c", ["a1.c", "b..c"], ["c1.c", "a/.c"]),
        (r"app/\[id\].tsx", ["app/[id].tsx"], ["app/i.tsx"]),
        ("**", ["a", ".git/x"], []),
    ],
)
def test_matching(pattern, inside, outside):
    matches = globs.matcher([pattern])
    assert [path for path in inside + outside if matches(path)] == inside


def test_no_globs_match_nothing():
    assert not globs.matcher([])("a")


@given(st.text("ab*?[]{},\\!~-$(|) é", min_size=1, max_size=6))
def test_escaped_text_matches_only_itself(name):
    for pattern in (globs.escape(name), f"{{other,{globs.escape(name)}}}", f"**/{globs.escape(name)}"):
        globs.check(pattern)
        matches = globs.matcher([pattern])
        assert matches(name)
        assert not any(map(matches, {"a", "b", "ab", name + "a"} - {name}))
        assert overlap.witness(pattern, globs.escape(name)) == name


@pytest.mark.parametrize("pattern", ["/etc/*", "../x", "a/{b,..}/c", "~/x", "!a", r"src\a.py", "{1..99999}"])
def test_a_glob_that_cannot_work_is_refused(pattern):
    with pytest.raises(BadValue):
        globs.check(pattern)


@settings(max_examples=300)
@given(patterns, patterns)
def test_overlap_agrees_with_brute_force(first, second):
    one, other = globs.matcher([first]), globs.matcher([second])
    if path := overlap.witness(first, second):
        assert one(path)
        assert other(path)
        assert not {"", ".", ".."} & set(path.split("/"))
    else:
        assert [path for path in PATHS if one(path) and other(path)] == []


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        ("src/**", "**/*.md", "src/.md"),
        ("a*", "*b", "ab"),
        ("[α-γ]", "[!α-β]", "γ"),  # noqa: RUF001
        ("[[:digit:]]", "[!0-8]", "9"),
        ("[]]", "?", "]"),
        (".?", "?.", None),
        ("*.py", "*.md", None),
        ("a", "a/**", None),
    ],
)
def test_witnesses(first, second, path):
    assert overlap.witness(first, second) == path


@given(st.lists(st.tuples(st.lists(patterns, max_size=2), st.sets(st.integers(0, 5), max_size=2)), max_size=6))
def test_the_index_finds_what_comparing_all_pairs_finds(workers):
    edges = {str(n): [str(other) for other in after if other < n] for n, (_, after) in enumerate(workers)}
    targets = {str(n): own for n, (own, _) in enumerate(workers)}
    expected = {
        (first, second)
        for first, second in itertools.combinations(edges, 2)
        if second not in graph.descendants(edges, [first])
        and any(overlap.witness(one, other) for one in targets[first] for other in targets[second])
    }
    assert {found[:2] for found in overlap.overlaps(edges, targets)} == expected


@pytest.mark.parametrize("form", ["src/m{}/**", "**/test_{}.py", "src/*/m{}/*", "t/m{}_*.py"])
def test_usual_globs_are_never_compared_in_pairs(form, monkeypatch):
    compared = []
    monkeypatch.setattr(overlap, "_common_path", lambda *pair: compared.append(pair))
    targets = {str(n): [form.format(n)] for n in range(500)}
    assert list(overlap.overlaps(dict.fromkeys(targets, ()), targets)) == []
    assert compared == []


@pytest.mark.parametrize(("pattern", "path"), [("*a" * 30 + "*b", "a" * 200), ("**/a/" * 30 + "b", "a/" * 200 + "c")])
def test_a_glob_with_many_stars_comes_to_an_end(pattern, path):
    assert not globs.matcher([pattern])(path)
