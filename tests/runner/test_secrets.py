import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.runner.secrets import LONGEST, DeltaRedactor, LineBuffer, Secrets

SECRET = "Q7ZX-4JW9KP2VB8N"


def test_every_spelling_is_redacted():
    value = 'pa"ss\\wörd-123\nsecond-line'
    once = json.dumps(value)
    for text in (value, once, json.dumps(once), json.dumps(value, ensure_ascii=False), "second-line"):
        clean = Secrets([value]).redact_text(f"a {text} z")
        assert "123" not in clean and "second" not in clean and clean.startswith("a ") and clean.endswith(" z")


def test_a_short_value_is_left_and_the_longest_wins():
    secrets = Secrets(["seven77", "eight888", "eight888-and-more"])
    assert secrets.redact_text("seven77 eight888 eight888-and-more") == "seven77 [redacted] [redacted]"


def streamed(pieces):
    """As the runner does: whole values go first, line by line."""
    secrets = Secrets([SECRET])
    deltas = DeltaRedactor(secrets)
    lines = (secrets.redact_text(json.dumps({"delta": {"text": piece}})) for piece in pieces)
    return "".join(json.loads(deltas.redact(line))["delta"]["text"] for line in lines)


@given(st.sets(st.integers(0, 60)))
def test_however_a_secret_is_cut_only_its_first_characters_can_show(cuts):
    text = f"one Q7 {SECRET}{SECRET} two {SECRET}."
    said = streamed(text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text)]))
    assert not set(said) & set(SECRET[3:])
    assert said.startswith("one Q7 ") and " two " in said and said.endswith("].")


def test_a_message_that_grows_with_each_event_is_redacted_too():
    assert not set(streamed(f"say {SECRET}"[:end] for end in range(21))) & set(SECRET[3:])


@pytest.mark.parametrize("line", ['{"delta":  "Q7 and Q"}\n', "delta, but no JSON", '["delta",' * 5000], ids=len)
def test_other_lines_are_kept_as_they_came(line):
    assert DeltaRedactor(Secrets([SECRET])).redact(line) == line


def read_lines(chunks):
    lines = LineBuffer(Secrets([SECRET]))
    return [line for chunk in (*filter(None, chunks), b"") for line in lines.feed(chunk)]


@given(st.sets(st.integers(0, 40)))
def test_where_reads_end_makes_no_difference(cuts):
    data = f"é {SECRET}\n\none\u2028line\n".encode() + b"\xff end"
    chunks = [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]
    assert read_lines(chunks) == ["é [redacted]\n", "\n", "one\u2028line\n", "\ufffd end"]


@pytest.mark.parametrize("cut", [0, 1, 7, len(SECRET)])
def test_an_endless_line_comes_in_pieces_that_split_no_secret(cut):
    filler = "x" * (LONGEST + 1)
    pieces = read_lines([(filler + SECRET[:cut]).encode(), (SECRET[cut:] + filler).encode()])
    assert len(pieces) > 1 and "".join(pieces) == f"{filler}[redacted]{filler}"
