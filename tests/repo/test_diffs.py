import random

from tests.support.git import commit, git, write

AUTH = {"src/auth.py": "allow(everyone)\n"}


def diff_of(top, repository, files, limit):
    write(top, files)
    git(top, "add", "--all")
    git(top, "commit", "--quiet", "-m", "Change")
    return repository.diff("HEAD^", "HEAD", limit)


def test_a_diff_that_fits_is_gits_own(top, repository):
    assert diff_of(top, repository, AUTH, 1000) == git(top, "diff-tree", "-p", "HEAD^", "HEAD") + "\n"


def test_large_files_share_the_room_that_small_ones_leave(top, repository):
    patch = diff_of(top, repository, {"1.lock": "one\n" * 9000, "2.lock": "two\n" * 9000, **AUTH}, 10_000)
    assert 9500 < len(patch) <= 10_000 and abs(patch.count("+one") - patch.count("+two")) < 10
    assert "A 1.lock (+9000 -0): part\n" in patch and "A src/auth.py (+1 -0): all\n" in patch


def test_thousands_of_files_are_all_listed_and_hide_no_source_file(top, repository):
    generated = {f"gen/{n}/data.json": f"{n}\n" for n in range(3000)}
    patch = diff_of(top, repository, generated | AUTH, 150_000)
    assert len(patch) <= 150_000 and "+allow(everyone)" in patch
    assert {line.split()[1] for line in patch.splitlines() if line.startswith("A ")} == {*generated, *AUTH}


def test_files_that_are_too_many_to_list_are_counted(top, repository):
    patch = diff_of(top, repository, {f"gen/{n}": "" for n in range(1000)} | AUTH, 3000)
    assert f"{1000 - patch.count('A gen/')} more in gen/]" in patch and "+allow(everyone)" in patch


def test_one_huge_line_hides_no_other(top, repository):
    patch = diff_of(top, repository, {"bundle.js": f"{'x' * 500_000}\n{'y' * 4000}\nsteal()\n"}, 3000)
    assert "+steal()" in patch and patch.count("[This line is cut here.]") == 2 and "(+3 -0): part" in patch


def test_an_image_is_named_and_source_code_with_a_nul_is_shown(top, repository):
    files = {"a.png": random.Random(0).randbytes(50_000), "nul.py": "#\0\nsecret()\n"}
    patch = diff_of(top, repository, files, 10_000)
    assert "A a.png (+0 -0): none, binary" in patch and "+secret()" in patch and len(patch) < 1000


def test_each_part_belongs_to_its_file_whatever_its_name_or_type(top, repository):
    commit(top, {"link": "text\n", "folder": "file\n"})
    write(top, {"link": None, "folder": None})
    (top / "link").symlink_to("a.txt")
    files = {"folder/x": "inner\n", "new\nline": "diff --git a/x b/x\n", "st*r": "long\n" * 9000, "z": "last\n"}
    patch = diff_of(top, repository, files, 8000)
    rows = ["D folder (+0 -1): all", "A folder/x (+1 -0): all", "T link (+1 -1): all", "A new\\nline (+1 -0): all"]
    assert patch.splitlines()[1:7] == [*rows, "A st*r (+9000 -0): part", "A z (+1 -0): all"]
