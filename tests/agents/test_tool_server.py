import pytest

from fleet.agents.tool_server import ANSWER_LIMIT, Tools, answer


@pytest.fixture
def call(bench, monkeypatch):
    monkeypatch.chdir(bench.work)
    tools = Tools([str(bench.work)], [str(bench.output)])
    offered = ["read_file", "list_files", "search_files", "write_file", "edit_file", "fetch_url"]

    def call(name, **arguments):
        result = answer("tools/call", {"name": name, "arguments": arguments}, tools, offered)["result"]
        return ("error: " if result["isError"] else "") + result["content"][0]["text"]

    return call


def test_reading_and_searching(bench, call):
    for name in ("a.py", "src/b.py", "src/c.txt", ".git/d.py"):
        bench.save(bench.work / name, "one\ntwo\nthree\n")
    bench.save(bench.work / "binary", "\0two")
    assert call("read_file", path="a.py", first_line=2, line_count=1) == "2\ttwo\n"
    assert call("list_files", glob="*.py") == call("list_files", glob="**/*.py") == "a.py\nsrc/b.py\n"
    assert call("search_files", pattern="^two") == "a.py:2:two\nsrc/b.py:2:two\nsrc/c.txt:2:two\n"
    assert call("search_files", pattern="one", path="src/c.txt") == "src/c.txt:1:one\n"
    assert call("search_files", pattern="(").startswith("error: ")


def test_a_long_answer_is_cut(bench, call):
    bench.save(bench.work / "long", "x" * 100_000)
    text = call("read_file", path="long")
    assert len(text) < ANSWER_LIMIT + 100 and "cut here" in text


def test_an_edit_needs_one_match_and_keeps_line_ends(bench, call):
    path = str(bench.output / "new/file")
    call("write_file", path=path, content="a\r\na\r\nb\r\n")
    assert "occurs 2 times" in call("edit_file", path=path, old="a", new="c")
    call("edit_file", path=path, old="b", new="c")
    assert (bench.output / "new/file").read_bytes() == b"a\r\na\r\nc\r\n"


def test_no_path_or_link_leads_out(bench, call):
    bench.save(bench.user / "private", "WITHHELD")
    (bench.work / "link").symlink_to(bench.user / "private")
    (bench.output / "out").symlink_to(bench.user)
    for path in ("link", "../user/private"):
        assert call("read_file", path=path).startswith("error: this worker may read only in")
    assert call("search_files", pattern="WITHHELD") == "(no matches)"
    for path in ("here", str(bench.output / "out/new")):
        assert call("write_file", path=path, content="").startswith("error: this worker may write only in")
    assert call("fetch_url", url=(bench.user / "private").as_uri()).startswith("error: only http")


def test_a_tool_that_is_not_offered_cannot_be_called(bench):
    params = {"name": "write_file", "arguments": {"path": str(bench.output / "a"), "content": ""}}
    assert "error" in answer("tools/call", params, Tools([], [str(bench.output)]), ["read_file"])
    assert not (bench.output / "a").exists()
