import csv
import io
import os
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fleet.base.errors import FleetError
from fleet.repo.repository import CommitInfo
from fleet.spec.plan import Lane
from fleet.tasks.history import LANE, Decided, json_trailers
from fleet.tasks.search.results_file import append, write_all

A, B, C = (letter * 12 for letter in "abc")


def attempt(commit, metric, outcome, subject, lane=None, **metrics):
    trailers = {"Fleet-Metric": "" if metric is None else repr(metric), **json_trailers("Fleet-Metrics", metrics)}
    entry = CommitInfo(commit + "0" * 28, (), "", subject, "", trailers | ({LANE: lane} if lane else {}))
    return Decided(0, outcome, entry)


def table(*lines, ending="\n"):
    return "".join(line.replace("|", "\t") + ending for line in lines).encode()


DECIDED = [attempt(A, 1.5, "baseline", "start"), attempt(B, None, "crash", "café"), attempt(C, 1, "keep", "less")]
REWOUND = [*DECIDED[:2], DECIDED[2]._replace(outcome="reverted")]
HEADER = table("commit|metric|status|description")
OURS = table(f"{A}|1.5|baseline|start", f"{B}||crash|café", f"{C}|1|keep|less")
FIVE = table("commit|val_bpb|memory_gb|status|description", "1234567|0.9|44|keep|mine")
OURS_IN_FIVE = table(f"{A}|1.5||keep|start", f"{B}|||crash|café", f"{C}|1||keep|less")
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.tsv"


@pytest.fixture
def problem(path):
    return SimpleNamespace(results_file=path, metric=None, metric_regex=None, lanes=(Lane(None, "experiment"),))


def append_each(problem, decided):
    for each in decided:
        append(problem, each)


def crlf(data):
    return data.replace(b"\n", b"\r\n")


@pytest.mark.parametrize(
    ("metric", "cell"), [(-2.5, "-2.5"), (3.0, "3"), (-0.0, "0"), (0.1 + 0.2, "0.3"), (1e-9, "1e-09")]
)
def test_a_metric_stays_a_number(problem, path, metric, cell):
    append(problem, attempt(A, metric, "keep", "-1 layer"))
    assert path.read_bytes() == HEADER + table(f"{A}|{cell}|keep|'-1 layer")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text() | st.text('\t\r\n"=+-@ \x1b\x00\u202ea'))
def test_a_description_is_one_inert_cell_and_is_written_once(problem, path, text):
    path.unlink(missing_ok=True)
    for _ in range(2):
        write_all(problem, [attempt(A, 1, "keep", text)])
    [_, [*_, cell]] = parsed = list(csv.reader(io.StringIO(path.read_text()), delimiter="\t"))
    assert parsed[1] == [A, "1", "keep", cell]
    assert len(path.read_text().splitlines()) == 2
    assert not cell.startswith(("=", "+", "-", "@", " "))
    assert not set(cell) & set('"\x1b\x00\u202e')


@pytest.mark.parametrize("write", [write_all, append_each])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"", HEADER + OURS),
        (HEADER + b"old\t1\tkeep\tcaf\xe9", HEADER + b"old\t1\tkeep\tcaf\xe9\n" + OURS),
        (table("old|1|keep|x"), HEADER + table("old|1|keep|x") + OURS),
        (FIVE, FIVE + OURS_IN_FIVE),
        (FIVE.partition(b"\n")[0], FIVE.partition(b"\n")[0] + b"\n" + OURS_IN_FIVE),
        (b"# My runs\n\n" + FIVE, b"# My runs\n\n" + FIVE + OURS_IN_FIVE),
        (BOM + crlf(FIVE), BOM + crlf(FIVE + OURS_IN_FIVE)),
        (BOM + HEADER, BOM + HEADER + OURS),
        (FIVE.decode().encode("utf-16"), FIVE + OURS_IN_FIVE),
        (table("run|score"), table("run|score", "|1.5", "|", "|1")),
    ],
)
def test_rows_go_into_the_table_that_is_there_and_only_once(problem, path, write, before, after):
    path.write_bytes(before)
    write(problem, DECIDED)
    assert path.read_bytes() == after
    write_all(problem, DECIDED)
    assert path.read_bytes() == after


@pytest.mark.parametrize(
    ("header", "name", "metrics", "row"),
    [
        ("Description|RSS|Lane| STATUS |loss|notes|Commit", "loss", {"loss": 1, "rss": 7}, f"less|7|bold|keep|1||{A}"),
        ("commit|status|score|description", None, {}, f"{A}|keep|1|less"),
        ("commit|rss|score", None, {"rss": 7}, f"{A}|7|1"),
        ("commit|memory|loss", None, {"loss": 1}, f"{A}||1"),
        ("commit|memory|Metric", None, {}, f"{A}||1"),
        ("commit|score|status", "loss", {"loss": 1, "status": 200}, f"{A}|1|keep"),
        ("commit|n|N", "N", {"N": 1, "n": 2}, f"{A}|2|1"),
    ],
)
def test_columns_are_filled_by_name(problem, path, header, name, metrics, row):
    path.write_bytes(table(header))
    problem.metric = name
    append(problem, attempt(A, 1, "keep", "less", "bold", **metrics))
    assert path.read_bytes() == table(header, row)


def test_a_new_file_gets_more_columns_only_if_the_plan_names_its_metric(problem, path):
    problem.lanes = (Lane("bold", "experiment-bold"),)
    decided = [attempt(A, 2, "baseline", "start", rss=7, loss=2), attempt(B, 1, "keep", "less", "bold", loss=1, new=3)]
    write_all(problem, decided)
    assert path.read_bytes().startswith(HEADER)
    path.unlink()
    problem.metric = "loss"
    write_all(problem, decided)
    header = "commit|metric|status|description|lane|loss|rss"
    assert path.read_bytes() == table(header, f"{A}|2|baseline|start||2|7", f"{B}|1|keep|less|bold|1|")


def test_a_column_that_the_user_adds_is_filled_for_earlier_rows(problem, path):
    path.write_bytes(table("commit|metric|status|description|rss", f"{A}|2|baseline|start"))
    write_all(problem, [attempt(A, 2, "baseline", "start", rss=7)])
    assert path.read_bytes().endswith(table(f"{A}|2|baseline|start|7"))


EARLIER, MINE = "d" * 12, table(f"{C}|1.1|40|keep|measured again by me", "a note")
TURNED = table("status|loss|commit|description", "keep|3|1234567|mine")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (FIVE + HEADER + OURS + MINE, FIVE + OURS_IN_FIVE + MINE),
        (FIVE + HEADER + OURS[:-5], FIVE + OURS_IN_FIVE),
        (FIVE + crlf(HEADER + OURS), FIVE + OURS_IN_FIVE),
        (FIVE + HEADER + table(f"{EARLIER}|2|discard|x"), FIVE + table(f"{EARLIER}|2||discard|x") + OURS_IN_FIVE),
        (HEADER + BOM + FIVE + OURS, BOM + FIVE + OURS_IN_FIVE),
        (HEADER + TURNED + OURS, TURNED + table(f"keep|1.5|{A}|start", f"crash||{B}|café", f"keep|1|{C}|less")),
        (
            table("commit|loss") + HEADER + table(f"{EARLIER}|2|keep|x") + OURS,
            table("commit|loss", f"{EARLIER}|2|keep|x", f"{A}|1.5", f"{B}|", f"{C}|1"),
        ),
    ],
)
def test_the_two_tables_that_a_release_left_become_one(problem, path, before, after):
    path.write_bytes(before)
    for _ in range(2):
        write_all(problem, DECIDED)
        assert path.read_bytes() == after


def test_a_rewind_changes_one_cell_and_none_of_the_users(problem, path):
    annotated = OURS_IN_FIVE.replace(b"1\t\tkeep", b"1.000\t41\tkeep")
    path.write_bytes(FIVE + MINE + annotated + MINE)
    write_all(problem, REWOUND)
    assert path.read_bytes() == FIVE + MINE + annotated.replace(b"keep\tless", b"reverted\tless") + MINE


def test_a_missing_row_returns_to_its_place(problem, path):
    append(problem, DECIDED[2])
    write_all(problem, DECIDED)
    assert path.read_bytes() == HEADER + OURS


@pytest.mark.parametrize(("start", "rest"), [(b"", HEADER + OURS), (FIVE, OURS_IN_FIVE)])
def test_a_file_torn_at_any_byte_is_mended(problem, path, start, rest):
    for length in range(len(rest)):
        path.write_bytes(start + rest[:length])
        write_all(problem, DECIDED)
        assert path.read_bytes() == start + rest


def test_an_unfinished_line_of_the_users_stays_although_a_row_begins_like_it(problem, path):
    path.write_bytes(HEADER + OURS + C.encode())
    write_all(problem, DECIDED)
    assert path.read_bytes() == HEADER + OURS + table(C)


def test_appending_does_not_write_the_file_again(problem, path):
    write_all(problem, [attempt(f"{n:012x}", n, "discard", "x" * 200) for n in range(500)])
    before, inode = path.read_bytes(), path.stat().st_ino
    append(problem, DECIDED[2])
    assert (path.read_bytes(), path.stat().st_ino) == (before + table(f"{C}|1|keep|less"), inode)


@pytest.mark.parametrize("write", [write_all, append_each])
def test_a_link_or_fifo_is_replaced_and_a_folder_refused(problem, path, write):
    target = path.with_name("private")
    target.write_text("secret\n")
    for make in (lambda: path.symlink_to(target), lambda: os.mkfifo(path)):
        make()
        write(problem, DECIDED)
        assert path.read_bytes() == HEADER + OURS
        path.unlink()
    assert target.read_text() == "secret\n"
    path.mkdir()
    with pytest.raises(FleetError, match="results_file"):
        write(problem, DECIDED)


@pytest.mark.parametrize("name", ["failed", "baseline", "95"])
@pytest.mark.parametrize("is_the_users", [False, True])
def test_a_column_may_be_named_like_a_status_or_a_number(problem, path, name, is_the_users):
    problem.metric, header = "ms", table(f"commit|metric|status|description|ms|{name}")
    if is_the_users:
        path.write_bytes(header)
    decided = [
        attempt(A, 2, "baseline", "start", **{"ms": 2, name: 0}),
        attempt(B, 1, "keep", "less", **{"ms": 1, name: 3}),
    ]
    append_each(problem, decided)
    write_all(problem, decided)
    assert path.read_bytes() == header + table(f"{A}|2|baseline|start|2|0", f"{B}|1|keep|less|1|3")


def test_the_score_goes_to_the_column_that_its_pattern_names(problem, path):
    problem.metric_regex, header = r"^val_bpb:\s*(\S+)", table("commit|s|val_bpb|status|description")
    path.write_bytes(header)
    append(problem, DECIDED[2])
    assert path.read_bytes() == header + table(f"{C}||1|keep|less")
