import contextlib
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.base.errors import FleetError
from fleet.engine.journal import Journal
from fleet.runner.job import End

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@contextlib.contextmanager
def journal_of(costs, note=""):
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal(Path(folder, "journal.jsonl"))
        journal.append("launched", again=True, task="run")
        journal.append("note", text=note)
        for n, cost in enumerate(costs):
            journal.append("intent", key=f"work/a/{n}", title="a", worker="a", cap=2, slot=0, pins={})
            journal.append("end", key=f"work/a/{n}", commit=None, **End("ok", cost=cost)._asdict())
        yield journal


@given(st.lists(st.none() | st.floats(0, 9), max_size=5), st.text())
def test_a_reader_folds_the_state_that_the_writer_had(costs, note):
    with journal_of(costs, note) as journal:
        state = Journal(journal.path).state
    assert vars(state) == vars(journal.state)
    assert state.notes == [note]
    assert state.spent == pytest.approx(sum(2 if cost is None else cost for cost in costs))


@given(st.floats(0, 1))
def test_a_journal_cut_anywhere_keeps_its_whole_lines_and_can_be_continued(share):
    with journal_of([1, 1, 1]) as journal:
        data = journal.path.read_bytes()
        kept = data[: int(len(data) * share)]
        journal.path.write_bytes(kept)
        Journal(journal.path).append("note", text="after the cut")
        state = Journal(journal.path).state
    assert state.spent == kept[: kept.rfind(b"\n") + 1].count(b'"event": "end"')
    assert state.notes[-1] == "after the cut"


@given(st.integers(0, 4), st.data())
def test_any_damage_gives_a_state_or_a_clear_error(line, data):
    with journal_of([1]) as journal:
        lines = journal.path.read_bytes().splitlines()
        event = json.loads(lines[line])
        changed = st.builds(
            lambda key, value: json.dumps(event | {key: value}).encode(), st.sampled_from(list(event)), JSON
        )
        lines[line] = data.draw(st.binary(max_size=30) | changed)
        journal.path.write_bytes(b"\n".join(lines) + b"\n")
        try:
            outcome = Journal(journal.path).state.spent
        except FleetError as error:
            outcome = str(error)
    assert isinstance(outcome, float) or "fleet reset" in outcome or "Upgrade fleet" in outcome
