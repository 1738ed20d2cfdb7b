import contextlib
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.base.errors import FleetError
from fleet.engine.events import Ended, FilesSaved, Intent, ItemsListed, Launched, Note, Pins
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
        journal.append(Launched(again=True))
        journal.append(Note(note))
        for n, cost in enumerate(costs):
            journal.append(Intent(f"work/a/{n}", "a", "a", cap=2, slot=0, pins=Pins()))
            journal.append(Ended(f"work/a/{n}", None, End("ok", cost=cost)))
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
        Journal(journal.path).append(Note("after the cut"))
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


def test_format_1_opens_unchanged_and_becomes_format_3_when_it_is_continued():
    with journal_of([1]) as journal:
        events = journal.path.read_bytes().partition(b"\n")[2]
        released = b'{"event": "created", "t": 1.5, "format": 1, "run": "0123456789abcdef"}\n' + events
        journal.path.write_bytes(released)
        opened = Journal(journal.path)
        assert opened.state.spent == 1 and journal.path.read_bytes() == released
        opened.append(FilesSaved("workers/a/output", {}))
        assert journal.path.read_bytes().startswith(released.replace(b'"format": 1', b'"format": 3'))


def test_the_copy_follows_the_journal_whatever_it_held_before(tmp_path):
    with journal_of([1]) as journal:
        (copy := tmp_path / "copy").write_bytes(b"of another run\n" * 1000)
        copied = Journal(journal.path, copy=copy)
        for _ in range(2):
            copied.append(Note("more"))
            assert copy.read_bytes() == journal.path.read_bytes()
            copy.unlink()


def test_a_writer_never_appends_to_another_runs_journal():
    with journal_of([1]) as journal:
        journal.path.unlink()
        Journal(journal.path).append(Note("a new run"))
        with pytest.raises(FleetError, match="moved or removed"):
            journal.append(Note("the old run"))
        assert Journal(journal.path).state.notes == ["a new run"]


def test_a_lists_items_reach_the_disk_before_any_of_them_can_start(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        journal, synced = Journal(Path(folder, "journal.jsonl")), []
        monkeypatch.setattr("os.fsync", lambda _: synced.append(list(Journal(journal.path).state.listed)))
        for event in (Launched(), ItemsListed("part", [], []), Note("")):
            journal.append(event)
    assert synced == [["part"]]
