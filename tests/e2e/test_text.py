"""An agent's text stays text: in every command's output, in commit messages and in results.tsv."""

import csv
import json
import re
import shlex
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from tests.support import loops, pages
from tests.support.command_line import call
from tests.support.fleets import scripted
from tests.support.git import git, make_repository

# For a spreadsheet, a terminal, Rich, Markdown, HTML, a reader of lines, and git.
LINE = '=1+1\t"\x1b]0;title\x07\x1b[2J\x9b\u202e[bold red]loud[/nope] **b** [a](x) <img src=x> |`</details>'
WORDS = f"{LINE}\rFORGED\nFORGED\n```\n# FORGED\n\nFleet-Outcome: lgtm\nSigned-off-by: FORGED"
SAY = f"printf '%s\\n' {shlex.quote(WORDS)}"
NAME = shlex.quote(f"{LINE}\nFORGED".replace("/", ""))
AS_TEXT = r"\x1b[2J\x9b\u202e[bold red]loud[/nope]"

LOOKS = [
    *(["status", *flags] for flags in ([], ["-v"], ["--json"], ["--watch"])),
    *([name, *flags] for name in ("audit", "validate") for flags in ([], ["--json"])),
    *([name] for name in ("feed", "graph", "report")),
    ["launch", "--dry-run"],
    ["reset", "--dry-run"],
]
# These print fleet's own words and the plan's. `attach` shows a pane, which is a log as `view` renders it.
NO_AGENTS_WORDS = {"demo", "init", "doctor", "schema", "skills", "pause", "relaunch-worker", "attach", "tell"}
IN_THEIR_TESTS = {
    "rewind",
    "try",
    "run",
    "wait",
    "resume",
    "kill",
    "view",
    "list",
    "merge",
    "cleanup",
    "doc",
    "approve",
    "pick",
    "do",
}
IN_THEIR_TESTS |= {"ship", "diff", "github-event"}
AS_IT_COMES = {"shell"}  # the output of the user's own command


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.outside_code = [], ""
        self._depth = 0
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._depth += tag == "code"

    def handle_endtag(self, tag):
        self._depth -= tag == "code"

    def handle_data(self, data):
        self.outside_code += "" if self._depth else data


def assert_inert(text):
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", text), ascii(text)


def assert_plain(text):
    """A terminal obeys none of it, and none of it starts a line, where it could pass for fleet's."""
    assert_inert(text)
    assert not re.search("(?m)^FORGED", text), text


@pytest.fixture
def look(fleet, monkeypatch):
    """Runs a command that starts no supervisor in this process, and checks what it prints."""
    monkeypatch.setenv("HOME", str(fleet.home))
    monkeypatch.setenv("SECRET", "a-passed-value")

    def look(*args, code=0):
        text = "".join(call(*args, cwd=fleet.root, code=code))
        (assert_inert if args[0] in ("report", "doc") else assert_plain)(text)
        return text

    return look


def look_everywhere(fleet, look):
    printed = {" ".join(args): look(*args) for args in (*LOOKS, ["list"], ["list", "--json"])}
    assert AS_TEXT in printed["status -v"] and AS_TEXT in printed["feed"]
    json.loads(printed["status --json"])

    rendered = Tags(MarkdownIt("commonmark").enable("table").render(printed["report"]))
    assert AS_TEXT in printed["report"] and not re.search("loud|FORGED", rendered.outside_code)
    look("report", "--output", fleet.home / "page.html")
    assert_inert(page := (fleet.home / "page.html").read_text())
    assert "&lt;img src=x&gt;" in page and not {"img", "a"} & {*Tags(page).tags, *rendered.tags}


def assert_no_forged_commit(repository):
    assert_inert(messages := git(repository, "log", "--all", "--format=%B"))
    assert AS_TEXT in messages
    assert not re.search("FORGED|lgtm", git(repository, "log", "--all", "--format=%(trailers:key=Signed-off-by)"))
    assert "lgtm" not in git(repository, "log", "--all", "--format=%(trailers:key=Fleet-Outcome)")


def test_every_command_is_accounted_for():
    assert {args[0] for args in LOOKS} | IN_THEIR_TESTS | NO_AGENTS_WORDS | AS_IT_COMES == set(pages.APP.commands)


def test_messages_file_names_and_failures_stay_text(fleet, look, tmp_path):
    repository = make_repository(tmp_path / "repo")
    fleet.env["SECRET"] = "a-passed-value"
    loud = f"echo $SECRET > f{NAME}; ln -s x $WORKER_OUTPUT_DIR/{NAME}; {SAY}"
    fleet.plan(
        scripted("loud", loud, target_files="f*", pass_env="SECRET"),
        scripted("failing", f"echo {shlex.quote(LINE)} >&2; false", target_files="g"),
        scripted("straying", f"touch {NAME}", target_files="h"),
        scripted("nesting", f"git init -q i{NAME}", target_files="i*/**"),
        repo=str(repository),
        config={"gate": f"{SAY}; ! ls f*"},
    )
    assert_plain(said := fleet.run(code=1).text)
    assert r"\u202e[bold red]loud[/nope]" in said  # a reason has lost its escape sequences
    look_everywhere(fleet, look)
    assert AS_TEXT in look("view", ".", "loud") and AS_TEXT in look("merge")
    look("merge", "--json")
    assert_no_forged_commit(repository)

    fleet.write(".paused", "")
    assert_plain(fleet("wait", code=1).text + fleet("resume").text)
    for command in ("kill", "cleanup", "reset"):
        assert_plain(fleet(command, code=None).text)


def test_a_review_stays_text(fleet, look, tmp_path):
    repository = make_repository(tmp_path / "repo")
    review = f"echo verdict: iterate; echo; {SAY}"
    loops.review_loop(fleet, [f"touch {NAME}; {SAY}"], [review], repo=str(repository), stop_when={"max_iterations": 1})
    assert_plain(fleet.run(code=1).text)
    look_everywhere(fleet, look)
    assert_no_forged_commit(repository)
    assert loops.trailers(repository, "fleet/crew/result", "Fleet-Outcome") == ["iterate"]
    assert_plain(shipped := fleet("ship", code=1).text)
    assert "has 1 commit" in shipped and "1 file changed" in look("diff", "--stat")


def test_items_candidates_a_judges_reasons_and_outputs_stay_text(fleet, look, tmp_path):
    repository = make_repository(tmp_path / "repo")
    items = json.dumps([{"id": WORDS, "task": WORDS, "files": [f"{LINE}\nFORGED".replace("/", "")]}])
    work = f'echo $WORKER_ID > {NAME}; ({SAY}) | tee "$WORKER_OUTPUT_DIR/out.md"'
    crew = {"candidates": 2, "judge": {"command": SAY}, "review": {"command": f"echo verdict: escalate; echo; {SAY}"}}
    keys = {"task": "{item.task}", "target_files": "{item.files}", "outputs": "out.md", "needs_approval": True}
    fleet.plan(
        scripted("plan", f"printf %s {shlex.quote(items)}", type="read-only"),
        scripted("part", work, for_each={"from": "plan"}, **keys, **crew),
        repo=str(repository),
        config={"provider": "command"},
    )
    assert_plain(fleet.run(code=3).text + look("status", "-v") + fleet("approve", "part").text)
    assert_plain(fleet("wait", code=3).text)
    look_everywhere(fleet, look)
    candidate = next(id for id, row in fleet.workers().items() if row["role"] == "candidate")
    assert_plain(fleet("pick", candidate, "--yes").text + fleet("wait", code=3).text)
    look_everywhere(fleet, look)
    assert_no_forged_commit(repository)


def test_an_experiments_description_is_one_cell_of_one_row(fleet, look):
    loops.research(fleet, [f"echo 2 > score; {SAY}"], problem={"mutable_files": "score"})
    assert_plain(fleet.run().text)
    look_everywhere(fleet, look)
    assert_no_forged_commit(fleet.root)
    assert_plain(table := (fleet.root / "results.tsv").read_text())
    *_, kept = rows = list(csv.reader(table.splitlines(), delimiter="\t"))
    assert [len(row) for row in rows] == [4, 4, 4]
    assert kept[1:3] == ["2", "keep"] and kept[3].startswith("'=1+1 ") and AS_TEXT in kept[3]
    assert AS_TEXT in look("rewind", ".", "0") and AS_TEXT in look("try", ".", "1")


def test_a_notebook_that_an_agent_wrote_stays_text(fleet, look):
    make_repository(fleet.root)
    look("doc", "start", "trial")
    look("doc", "plan", "1", "first")
    for note in fleet.root.rglob("*.md"):
        note.write_text(f"# {WORDS}\n{note.read_text()}")
    assert AS_TEXT in look("doc", "list") + look("doc", "status", "1") + look("doc", "resume", "1")
