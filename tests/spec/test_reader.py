import contextlib
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.base.jsonc import BadSyntax
from fleet.spec import reader
from fleet.spec.diagnostics import Diagnostics, PlanError
from fleet.spec.load import load
from tests.spec.plans import fleet, worker

CLEAN = '{\n"workers": [\n{"id": "a", "task": "Café // not a comment, ] /* */ #"}\n]\n}'
texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
scraps = st.sampled_from([*'{}[],:"\\/*#\n\r 1e-\ufeff\0', '"a"', "//", "/*", "*/", "NaN", "\\ud800", "null"])


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", ' // a "note\r').encode(),
        CLEAN.replace("\n", " /* a\nnote */ # another\n").encode(),
        CLEAN.replace('"}\n]', '",}, // last\n],').encode(),
        CLEAN.replace(": ", ":\u00a0").encode(),
    ],
)
def test_reads_as_the_clean_file_does(folder, data):
    assert folder.load(data) == folder.load(CLEAN.encode())
    assert folder.load(data).workers["a"].prompt == "Café // not a comment, ] /* */ #"


@pytest.mark.parametrize(
    ("data", "place", "hint"),
    [
        (b'{\n/* a\nb */ "a": 1\n  "b": 2}', "line 4, column 3", "missing comma"),
        (b'{"a": "one\ntwo"}', "line 1, column 7", "not closed"),
        (b"{\r\n'a': 1}", "line 2, column 1", "double quotes"),
        (b'{"a": "C:\\dir"}', "line 1, column 10", "backslash"),
        (b'{"a": [,]}', "line 1, column 8", "JSON value"),
        (b'{"a": 1', "line 1, column 8", "ends too early"),
        (b"```json\n{}\n```", "line 1, column 1", "Markdown"),
        (b"{} /* a", "line 1, column 4", "never closed"),
        (b" // only this", "line 1, column 1", "empty"),
        (b"[" * 100_000, "line 1, column 33", "deeper than 32"),
        (b'{\n"a": "caf\xe9"}', "fleet.json", "line 2, column 10"),
        (b"[]", "fleet.json", "expected an object"),
        (b" " * (8 * reader.MB + 1), "fleet.json", "8 MB"),
    ],
    ids=lambda value: value[:20] if isinstance(value, bytes) else "",
)
def test_an_unreadable_file_gets_a_position_and_a_fix(folder, data, place, hint):
    assert hint in folder.refused(data)[place]


def test_nesting_up_to_the_limit_is_read():
    text = "[" * 32 + "]" * 32
    assert reader.parse(text, Diagnostics()) == json.loads(text)


def test_duplicates_and_odd_values_have_places(folder):
    data = b'{"config": {"retries": NaN, "max_turns": 1e999, "max_concurrent": %s}, ' % (b"9" * 5000)
    data += b'"workers": [{"id": "a", "task": "x", "task": "y"}, {"id": "b", "task": "\\u0000"}]}'
    places = ["config.retries", "config.max_turns", "config.max_concurrent"]
    assert [problem.place for problem in folder.error(data).problems] == [
        *places,
        "workers[0].task",
        "workers[1].task",
    ]


SECRET = "sk-ant-" + "a1B2" * 8


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"TOKEN": SECRET}},
        {"env": {"MY_API_KEY": "a1B2" * 8}},
        {"env": {SECRET: "1"}},
        {"pass_env": [SECRET]},
        {"pass_env": "KEY=" + "a1B2" * 8},
        {"command": ["curl", f"Bearer {SECRET}"]},
        {"api_key": "a1B2" * 2},
        {SECRET: 1},
    ],
)
def test_an_api_key_is_refused_and_not_echoed(folder, keys):
    error = folder.error(fleet(worker("a", **keys)))
    assert "a1b2" not in (str(error) + repr(error.problems)).lower()


def test_a_placeholder_is_not_an_api_key(folder):
    env = {"OPENAI_API_KEY": "dummy", "NOTE": "task-0123456789abcdefghijklmnop"}
    assert folder.load(fleet(worker("a", env=env))).workers["a"].access.env == env


def test_a_missing_plan_or_a_fifo_is_refused_without_waiting(folder):
    with pytest.raises(PlanError, match="cannot read"):
        load(folder.root, cwd=folder.root)
    os.mkfifo(folder.root / "fleet.json")
    with pytest.raises(PlanError, match="not a regular file"):
        load(folder.root, cwd=folder.root)


@given(st.binary(max_size=60) | st.lists(scraps, max_size=25).map(lambda parts: "".join(parts).encode()))
def test_any_bytes_give_a_value_or_a_syntax_error(data):
    with contextlib.suppress(BadSyntax):
        json.dumps(reader.parse(reader.decode(data), Diagnostics()), allow_nan=False)


@pytest.mark.parametrize("piece", ['"', "/*", '\\"', '"\\', "/", ",", " ", "[]"])
def test_a_long_run_of_one_piece_is_refused_without_hanging(piece):
    with pytest.raises(BadSyntax):
        reader.parse(piece * (reader.MB // 4), Diagnostics())


@given(values, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_comments_and_trailing_commas_change_no_value(value, encoding):
    lines = json.dumps([value], indent=1, ensure_ascii=False).split("\n")
    lines[:-1] = [line if line[-1] in "[{," else line + "," for line in lines[:-1]]
    text = ' /* "[, */ // }"\r\n'.join(lines)
    assert reader.parse(reader.decode(text.encode(encoding)), Diagnostics()) == [value]
