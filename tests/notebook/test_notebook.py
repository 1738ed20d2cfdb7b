import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import strictyaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fleet.notebook import Notebook, add_experiment, add_note, find, slug
from tests.support.command_line import call
from tests.support.git import git, make_repository, write


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "project", {"src/a.py": ""})


def doc(cwd, *args, code=0):
    return call("doc", *args, cwd=cwd, code=code)


def meta(folder):
    return json.loads((folder / ".meta.json").read_text())


def test_each_command_makes_its_files(top):
    git(top, "config", "user.name", 'A "quoted" name')
    folder = Path(doc(top / "src", "start", "Faster Search!").out.strip())
    assert folder == top / "docs/experiments/001-faster-search"
    sections = {"architecture", "guides", "learnings", "research", "experiments"}
    assert {path.name for path in (top / "docs").iterdir()} == sections
    made = [doc(top, command, "1", "A b").out for command in ("plan", "plan", "finding", "ckpt", "research", "review")]
    assert [str(Path(line).relative_to(folder)) for line in "".join(made).splitlines()] == [
        *("plans/01-a-b.md", "plans/02-a-b.md", "findings/01-a-b.md", "checkpoints/01-a-b.md"),
        *("research/01-prompt-a-b.md", "research/01-res-a-b.md", "review/01-review-a-b.md"),
    ]
    assert meta(folder)["status"] == "planning"
    assert doc(top, "learn", "001", "../Back End", "Lesson").out == f"{top}/docs/learnings/back-end/001-lesson.md\n"
    stored = meta(folder)
    assert stored.pop("created").startswith(stored.pop("created_date")) and stored.pop("last_activity")
    assert stored == {
        "name": "Faster Search!",
        "created_by": 'A "quoted" name',
        "status": "graduated",
        "question": "",
        "tags": [],
        "plan_count": 2,
        "finding_count": 1,
        "checkpoint_count": 1,
        "research_count": 1,
    }
    doc(top, "expt", "Second")
    assert doc(top, "list").out.splitlines() == [
        "  1  graduated  Faster Search! (2 plans, 1 finding, 1 checkpoint)",
        "  2  planning   Second (0 plans, 0 findings, 0 checkpoints)",
    ]
    assert "research/01-res-a-b.md" in doc(top, "status", "1").out


def test_a_title_stays_text(top):
    title = 'He said "no": $(x) \\ #1\n---\nécole'
    folder = Path(doc(top, "expt", title).out.strip())
    front = Path(doc(top, "plan", "1", title).out.strip()).read_text().split("\n---\n")[0]
    assert meta(folder)["name"] == strictyaml.load(front).data["title"] == title.replace("\n", " ")


@given(st.text(max_size=200))
def test_a_slug_is_one_short_lower_case_name(text):
    name = slug(text)
    assert 0 < len(name) <= 60 and name == name.lower() and all(word.isalnum() for word in name.split("-"))


def test_an_existing_notebook_opens_and_loses_nothing(top):
    broken = '{"name": "a "quoted" name"}'
    write(
        top / "docs/experiments",
        {
            "007-old/.meta.json": '{"name": "Old", "status": "running", "tags": ["x"], "owner": "me"}',
            "007-old/plans/99-early.md": "early plan",
            "007-old/plans/100-late.md": "late plan",
            "008-broken/.meta.json": broken,
            "README.md": "not an experiment",
        },
    )
    assert "late plan" in (said := doc(top, "resume", "7").out) and "early plan" not in said and "tags: x" in said
    assert doc(top, "plan", "7", "Next").out.endswith("101-next.md\n")
    assert meta(top / "docs/experiments/007-old").items() >= {"owner": "me", "plan_count": 3}.items()
    assert "broken" in doc(top, "list").out
    doc(top, "finding", "8", "Mended")
    assert meta(top / "docs/experiments/008-broken")["finding_count"] == 1
    assert (top / "docs/experiments/008-broken/.meta.broken-1.json").read_text() == broken
    assert doc(top, "start", "Again").out.endswith("009-again\n")


def test_contents_are_fenced_and_visible_and_links_are_not_followed(top, tmp_path):
    folder = Path(doc(top, "expt", "A").out.strip())
    write(tmp_path, {"secret": "hunter2"})
    write(folder, {"plans/01-a.md": "```\nescaped?\n\x1b[2J\n"})
    (folder / "checkpoints/01-a.md").symlink_to(tmp_path / "secret")
    said = doc(top, "resume", "1").out
    fenced = [token.content for token in MarkdownIt().parse(said) if token.type == "fence"]
    assert fenced[-1] == "```\nescaped?\n\\x1b[2J\n"
    assert "hunter2" not in said and "it is a link" in said


def test_parallel_writers_in_two_worktrees_get_distinct_numbers(top, tmp_path):
    doc(top, "start", "First")
    git(top, "add", "--all")
    git(top, "commit", "-m", "Notebook")
    git(top, "worktree", "add", tmp_path / "linked")

    def add(n):
        notebook = Notebook((top, tmp_path / "linked")[n % 2])
        (finding,) = add_note(notebook, find(notebook, "1"), "findings", "Same")
        assert finding.is_relative_to(notebook.top)
        return finding.name, add_experiment(notebook, "Same").number

    with ThreadPoolExecutor(12) as pool:
        findings, numbers = zip(*pool.map(add, range(24)), strict=True)
    assert sorted(findings) == [f"{n:02}-same.md" for n in range(1, 25)]
    assert sorted(numbers) == list(range(2, 26))
    assert meta(top / "docs/experiments/001-first")["finding_count"] == 12


def test_two_experiments_of_one_number_are_told_apart_by_name(top):
    write(top / "docs/experiments", {"001-a/.meta.json": "{}", "001-b/.meta.json": "{}"})
    assert "001-a, 001-b" in doc(top, "plan", "1", "X", code=2).err
    assert "001-b/plans" in doc(top, "plan", "001-b", "X").out


def test_refusals_name_the_fix_and_write_nothing(top, tmp_path):
    assert "git init" in doc(tmp_path, "start", "A", code=2).err
    assert "fleet doc list" in doc(top, "plan", "../1", "A", code=2).err
    assert "empty" in doc(top, "start", " ", code=2).err
    assert "fleet doc start" in doc(top, "list").out
    assert not (top / "docs").exists()
