"""Reading a Markdown task list, and a source's answer, whatever they hold."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.spec.answers import items_in
from fleet.spec.checklist import entries_of
from fleet.spec.diagnostics import BadValue
from fleet.spec.items import after_of, id_of
from fleet.spec.plan import Listing
from tests.spec.plans import fleet, worker


@pytest.mark.parametrize(
    ("markdown", "entries"),
    [
        ("- [ ] a\n* [ ] b\n+ [ ] c\n1. [ ] d\n2) [ ] e", [*"abcde"]),
        ("- [x] a\r\n- [X] b\r\n- [ ] c\r\n", ["c"]),
        (
            "- [ ] a\n  more\n\n  - [ ] b\n\n  ```\n  - [ ] c\n  ```\n\nText.",
            ["a\nmore\n\n- [ ] b\n\n```\n- [ ] c\n```"],
        ),
        ("- [ ] a\n\t- b", ["a\n- b"]),
        ("  - [ ]   a  \n  - [ ] b", ["a", "b"]),
        ("```\n- [ ] a\n```\n\n    - [ ] b\n\n> - [ ] c\n\n<!--\n- [ ] d\n-->", []),
        ("- a\n  - [ ] b\n- [] c\n- [ ]\n- [ ]d", []),
        ("- [ ] a\n---\n# Next\n- [ ] b", ["a", "b"]),
    ],
)
def test_only_unticked_top_level_entries_count(markdown, entries):
    assert [entry.text for entry in entries_of(markdown) if not entry.ticked] == entries


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_checklist_is_read_as_people_save_it(folder, encoding):
    (folder.root / "TODO.md").write_text("- [ ] café\r\n", encoding=encoding)
    assert folder.load(fleet(worker("a", for_each={"checklist": "TODO.md"}))).workers["a"].listing.entries == ("café",)


def test_a_list_without_entries_gets_a_warning(folder):
    folder.write("TODO.md", text="- one\n- two\n")
    assert "no entry" in folder.load(fleet(worker("a", for_each={"checklist": "TODO.md"}))).warnings[0]


_WORDS = st.text("abc ", min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["-", "*", "+", "1."]), st.booleans(), _WORDS, st.sampled_from(["", "\n", "\n# Title\n"])
        )
    )
)
def test_every_entry_is_found_whatever_lies_between(rows):
    markdown = "".join(f"{mark} [{'x' if ticked else ' '}] {text}\n{gap}" for mark, ticked, text, gap in rows)
    assert entries_of(markdown) == [(text, ticked) for _, ticked, text, _ in rows]


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["a", "b", "", "\0", "\ud800"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["id", "after", "x"]), inner),
)


@given(st.lists(_JSON, max_size=4) | _JSON, st.booleans())
def test_any_answer_gives_a_reason_or_items_that_can_run_in_turn(answer, of_command):
    with contextlib.suppress(BadValue):
        items = items_in(json.dumps(answer), Listing(3, False), of_command=of_command).items
        assert len(items) <= 3
        assert all(set(after_of(item)) <= set(map(id_of, items[:n])) for n, item in enumerate(items))
