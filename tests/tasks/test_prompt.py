"""A reader is told how much of its material is missing, and where the rest is."""

import json
from types import SimpleNamespace

import pytest

from fleet.base.layout import Layout
from fleet.engine.state import State
from fleet.spec.load import load
from fleet.tasks import prompt


@pytest.fixture
def layout(tmp_path):
    layout = Layout(tmp_path.resolve())
    workers = [{"id": "inline", "task": "x" * 150}, {"id": "filed", "for_each": ["one"]}]
    layout.plan.write_text(json.dumps({"workers": workers}))
    layout.output("inline").mkdir(parents=True)
    layout.prompt("filed").parent.mkdir()
    layout.prompt("filed").write_text("y" * 130)
    return layout


@pytest.fixture
def plan(layout):
    return load(layout.root, cwd=layout.root)


def report(layout, plan):
    (handoff,) = prompt.reports(layout, [plan.workers["inline"]])
    return handoff.text


def test_a_clipped_text_says_how_much_is_missing():
    assert prompt.clip("x" * 1500, 100) == "x" * 100 + "\n[Cut here: the last 1,400 of 1,500 characters are missing.]"
    assert prompt.clip("x" * 100, 100) == "x" * 100


def test_a_clipped_task_says_where_it_is(layout, plan):
    inline, filed = (prompt.task_of(layout, State(), worker, 100) for worker in plan.workers.values())
    assert "50 of 150" in inline and str(layout.plan) in inline
    assert "30 of 130" in filed and str(layout.prompt("filed")) in filed


def test_a_long_report_says_how_much_is_missing_and_where(layout, plan):
    layout.result("inline").write_text("x" * 250_000)
    assert report(layout, plan).endswith(
        f"10,000 of 250,000 bytes are missing. All of it is in {layout.result('inline')}]"
    )


def test_a_report_that_is_gone_is_not_taken_for_an_empty_one(layout, plan):
    assert "is gone" in report(layout, plan)
    layout.result("inline").touch()
    assert report(layout, plan) == "[The message is empty.]"


def composed(layout, plan, notes):
    run = SimpleNamespace(plan=plan, layout=layout, state=SimpleNamespace(messages_for=lambda *_: [], notes=notes))
    return prompt.compose(run, plan.workers["inline"], [], [], edits=False)


def test_a_worker_that_runs_programs_is_told_of_its_image_and_of_the_limits_that_would_kill_it(layout):
    def header(type, **keys):
        layout.plan.write_text(json.dumps({"workers": [{"id": "inline", "type": type, "task": "x", **keys}]}))
        return composed(layout, load(layout.root, cwd=layout.root), [])

    told = header("code-run", memory_mb=900, max_processes=50, cpu_seconds=30, image="node:22")
    assert "more than 900 MB of memory or 50 processes and threads at once or 30.0s of CPU time." in told
    assert "the image node:22" in told
    assert not any(word in header("code-run") for word in ("killed", "container"))
    assert header("read-only", memory_mb=900) == header("read-only")


def test_every_short_note_reaches_the_prompt(layout, plan):
    notes = [f"NOTE-{n}." for n in range(30)]
    assert "\n\n".join(notes) in composed(layout, plan, notes)


def test_notes_that_do_not_fit_are_counted(layout, plan):
    text = composed(layout, plan, [f"NOTE-{n}. {'x' * 10_000}" for n in range(8)])
    assert "3 earlier notes" in text and "NOTE-2." not in text and "NOTE-3." in text
