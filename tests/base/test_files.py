from concurrent.futures import ThreadPoolExecutor

from fleet.base.files import write_atomic


def test_a_write_clears_away_what_a_killed_writer_left_and_nothing_else(tmp_path):
    for name in (".result.md.123-456.tmp", ".result.md.mine.tmp", ".other.123-456.tmp"):
        (tmp_path / name).touch()
    write_atomic(tmp_path / "result.md", "new")
    assert {path.name for path in tmp_path.iterdir()} == {"result.md", ".result.md.mine.tmp", ".other.123-456.tmp"}


def test_writers_of_one_file_all_succeed_and_leave_it_whole(tmp_path):
    texts = [str(n) * 1000 for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: write_atomic(tmp_path / "file", text), texts))
    assert [path.read_text() in texts for path in tmp_path.iterdir()] == [True]
