import os
from concurrent.futures import ThreadPoolExecutor

from fleet.base.files import remove, walk, write_atomic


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


def nest(top, depth):
    """Folders in folders, with a file in the last. Their path may be longer than the system can open."""
    descriptor = os.open(top, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir("d", dir_fd=descriptor)
        descriptor, outer = os.open("d", os.O_RDONLY, dir_fd=descriptor), descriptor
        os.close(outer)
    os.close(os.open("file", os.O_CREAT, dir_fd=descriptor))
    os.close(descriptor)


def test_a_walk_reaches_the_bottom_of_a_deep_tree(tmp_path):
    nest(tmp_path, 1100)
    names = [entry.name for entry in walk(tmp_path)]
    remove(tmp_path / "d")
    assert names == ["d"] * 1100 + ["file"]


def test_a_tree_of_any_depth_is_removed_and_no_link_is_followed(tmp_path):
    (tree := tmp_path / "tree").mkdir()
    (kept := tmp_path / "kept").touch(0o400)
    (tree / "link").symlink_to(kept)
    nest(tree, 2500)
    remove(tree)
    assert os.listdir(tmp_path) == ["kept"] and kept.stat().st_mode & 0o777 == 0o400
