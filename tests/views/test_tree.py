"""Long lists, and plans that grow, as the views show them."""

import json

from rich.console import Console

from fleet.engine import events
from fleet.runner.job import End
from fleet.spec.items import ListedItem
from fleet.views.report.charts import timeline
from fleet.views.report.facts import gather
from fleet.views.report.markdown import markdown
from fleet.views.report.page import page
from fleet.views.status import status_of
from fleet.views.summary import advice
from fleet.views.table import overview
from tests.support.command_line import call
from tests.support.git import make_repository
from tests.support.journals import Written

IDS = [f"lint-{n}" for n in range(300)]


def listed(root):
    """A fleet whose list has 300 items."""
    fleet = Written(root, [])
    template = events.WorkerOutline("lint", "code-run", "claude", None, None, None, [], "list")
    fleet.add(fleet.journal.state.launch._replace(workers=[template]))
    items = [template._replace(id=id, role="worker", parent="lint", item=id) for id in IDS]
    fleet.add(events.ItemsListed("lint", [ListedItem(id, id) for id in IDS], items))
    return fleet


def table(fleet, supervisor=None, **options):
    state, console = fleet.journal.state, Console(width=120)
    with console.capture() as captured:
        console.print(overview(status_of(fleet.layout, state, supervisor), state, **options))
    return captured.get()


def test_a_long_list_is_counted_and_keeps_the_items_that_need_a_look(tmp_path):
    fleet = listed(tmp_path)
    for id in IDS:
        fleet.finish(fleet.start(id), "clean", cost=0.01, failure="it broke" if id == "lint-250" else None)
    fleet.add(events.WorkerChanged("lint", "FAILED", "lint-250 did not finish"))
    fleet.stop("failed")
    report = gather(fleet.layout)
    for text in (table(fleet), table(fleet, height=12), markdown(report)):
        assert "300 items: 299 done, 1 failed · $3.00 in all" in text and "it broke" in text and "lint-200" not in text
    assert "299/300 done" in table(fleet) and len(table(fleet).splitlines()) < 15
    assert "lint-200" in table(fleet, verbose=True) and "All 301 workers" in page(report)
    assert list(timeline(report).lanes) == ["lint"]


def test_items_that_were_approved_and_wait_for_their_turn_are_not_asked_for_again(tmp_path):
    fleet = listed(tmp_path)
    state = fleet.journal.state
    for id in IDS:
        fleet.add(events.Asked(id, "token", "waiting for approval"))

    def commands():
        return [line for line in advice(status_of(fleet.layout, state, pid=1), state) if "fleet approve" in line]

    assert len(commands()) == 1 and commands()[0].endswith(" lint")
    fleet.add(state.launch)
    assert commands() == []


def test_validate_and_graph_show_every_key(tmp_path):
    part = {
        "id": "part", "task": "{item}", "for_each": {"from": "plan", "max": 8}, "in_order": True, "optional": True,
        "needs_approval": True, "target_files": ["{item}"], "revisions": 3, "review": "Look.",
        "candidates": [{"provider": "claude"}, {"provider": "codex"}], "when": {"from": "ask", "is": 'a "yes"'},
    }  # fmt: skip
    workers = [
        {"id": "ask", "type": "read-only", "provider": "command", "command": "true"},
        {"id": "plan", "type": "read-only", "task": "Split {input.goal}."},
        part,
        {"id": "todo", "type": "read-only", "task": "{item}", "for_each": {"checklist": "TODO.md"}},
    ]
    repo = make_repository(tmp_path / "repo", {"TODO.md": "- [x] Old\n- [ ] Write the docs\n"})
    plan = {"repo": str(repo), "workers": workers, "inputs": {"goal": {"default": "speed"}}, "final_review": "Safe?"}
    (tmp_path / "fleet.json").write_text(json.dumps(plan))
    text, graph = call("validate", cwd=tmp_path).out, call("graph", cwd=tmp_path).out
    for words in (
        "for each item from plan: at most 8, in order",
        'only when the answer of ask is a "yes"',
        "optional, needs approval, up to 3 revisions",
        "part-*-2 (codex)",
        "judge: part-*-judge",
        "reviewers: part-*-review",
        "[ ] Write the docs",
        "mended by final-fix",
    ):
        assert words in text and words in graph
    assert "goal: speed" in text and "your answer starts a new run" in text
    mermaid = call("graph", "--mermaid", cwd=tmp_path).out
    assert "a #34;yes#34;" in mermaid and mermaid.count("|candidate|") == 2 and "|final review|" in mermaid
    facts = json.loads(call("validate", "--json", cwd=tmp_path).out)
    row = next(each for each in facts["workers"] if each["id"] == "part")
    assert row["for_each"] == {"from": ["plan"], "key": None, "within": [], "max": 8, "in_order": True}
    assert (row["when"]["from"], row["optional"], row["revisions"], row["judge"]) == ("ask", True, 3, "part-*-judge")
    assert (facts["inputs"], facts["final_review"]["reviewers"]) == ({"goal": "speed"}, ["final-review"])
    assert "todo-write-the-docs" in call("status", cwd=tmp_path).out


def test_a_long_written_list_is_one_node_of_the_graph(tmp_path):
    each = {"id": "each", "task": "{item}", "for_each": [str(n) for n in range(300)]}
    (tmp_path / "fleet.json").write_text(
        json.dumps({"workers": [each, {"id": "sum", "task": "x", "depends_on": ["each"]}]})
    )
    for name in ("validate", "graph", "status"):
        text = call(name, cwd=tmp_path).out
        assert "300 items" in text and len(text.splitlines()) < 25
    assert "sum ← each\n" in call("graph", cwd=tmp_path).out


def test_a_worker_whose_check_is_running_does_not_look_finished(tmp_path):
    fleet = Written(tmp_path, ["a"])
    key = fleet.start("a")
    fleet.add(events.Ended(key, None, End("ok", last_msg="All done.")))
    assert "All done." in table(fleet, 1)
    fleet.add(events.Intent(f"{key}/_check/1", "a", None, cap=0, slot=0, pins=events.Pins(owner="a")))
    assert "its check is running" in table(fleet, 1) and "All done." not in table(fleet, 1)
