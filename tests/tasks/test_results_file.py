import csv
import io
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.base.errors import FleetError
from fleet.tasks.search.results_file import append, row, write_all

HEADER = b"commit\tmetric\tstatus\tdescription\n"
ROWS = [row("aaa", 1.5, "baseline", "start"), row("bbb", None, "crash", "caf\u00e9")]
OURS = "aaa\t1.5\tbaseline\tstart\nbbb\t\tcrash\tcaf\u00e9\n".encode()
THEIRS = b"commit\tval_bpb\tmemory_gb\tstatus\tdescription\r\nccc\t0.9\t44\tkeep\tcaf\xe9\r\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.tsv"


@pytest.mark.parametrize(
    ("metric", "cell"), [(-2.5, "-2.5"), (3.0, "3"), (-0.0, "0"), (0.1 + 0.2, "0.3"), (1e-9, "1e-09")]
)
def test_a_metric_stays_a_number(metric, cell):
    assert row("a", metric, "keep", "-1 layer") == f"a\t{cell}\tkeep\t'-1 layer"


@given(st.text() | st.text('\t\r\n"=+-@ \x1b\x00\u202ea'))
def test_a_description_is_one_inert_cell(description):
    line = row("a", 1, "keep", description)
    [[*_, cell]] = parsed = list(csv.reader(io.StringIO(line), delimiter="\t"))
    assert parsed == [["a", "1", "keep", cell]]
    assert len(line.splitlines()) == 1
    assert not cell.startswith(("=", "+", "-", "@", " "))
    assert not set(cell) & set('"\x1b\x00\u202e')


@pytest.mark.parametrize(
    ("before", "above"),
    [
        (b"", HEADER),
        (HEADER + b"old\t1\tkeep\tx\n", HEADER + b"old\t1\tkeep\tx\n"),
        (HEADER + b"old\t1\tkeep\tx", HEADER + b"old\t1\tkeep\tx\n"),
        (b"old\t1\tkeep\tx\n", HEADER + b"old\t1\tkeep\tx\n"),
        (THEIRS, THEIRS + HEADER),
        (b"\xef\xbb\xbf" + HEADER, b"\xef\xbb\xbf" + HEADER),
        ((HEADER.decode() + "old\t\u00e9\n").encode("utf-16"), HEADER + "old\t\u00e9\n".encode()),
        (HEADER + OURS.replace(b"\n", b"\r\n"), HEADER),
    ],
)
def test_other_rows_are_kept_and_fleets_own_are_written_once(path, before, above):
    path.write_bytes(before)
    for _ in range(2):
        write_all(path, ROWS)
        assert path.read_bytes() == above + OURS


def test_a_file_torn_at_any_byte_is_mended(path):
    whole = HEADER + OURS
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        write_all(path, ROWS)
        assert path.read_bytes() == whole


def test_appending_gives_the_same_file(path):
    for line in ROWS:
        append(path, line)
    assert path.read_bytes() == HEADER + OURS


def test_a_row_is_never_joined_to_an_unfinished_line(path):
    path.write_bytes(HEADER + b"a note")
    append(path, "next")
    assert path.read_bytes() == HEADER + b"a note\nnext\n"


@pytest.mark.parametrize("write", [append, lambda path, line: write_all(path, [line])])
def test_a_link_or_fifo_is_replaced_and_a_folder_refused(path, write):
    target = path.with_name("private")
    target.write_text("secret\n")
    for make in (lambda: path.symlink_to(target), lambda: os.mkfifo(path)):
        make()
        write(path, "mine")
        assert path.read_bytes() == HEADER + b"mine\n"
        path.unlink()
    assert target.read_text() == "secret\n"
    path.mkdir()
    with pytest.raises(FleetError, match="results_file"):
        write(path, "mine")
