from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.runner.lines import LONGEST, Lines
from fleet.runner.secrets import Secrets

SECRET = "a-secret-value"


def read(chunks):
    lines = Lines(Secrets([SECRET]))
    return [line for chunk in (*filter(None, chunks), b"") for line in lines.feed(chunk)]


@given(st.sets(st.integers(0, 40)))
def test_where_reads_end_makes_no_difference(cuts):
    data = f"é {SECRET}\n\none\u2028line\n".encode() + b"\xff end"
    chunks = [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]
    assert read(chunks) == ["é [redacted]\n", "\n", "one\u2028line\n", "\ufffd end"]


@pytest.mark.parametrize("cut", [0, 1, 7, len(SECRET)])
def test_an_endless_line_comes_in_pieces_that_split_no_secret(cut):
    filler = "x" * (LONGEST + 1)
    pieces = read([(filler + SECRET[:cut]).encode(), (SECRET[cut:] + filler).encode()])
    assert len(pieces) > 1 and "".join(pieces) == f"{filler}[redacted]{filler}"
