"""What each view shows of real fleets that grow and choose."""

import asyncio
import json

from fleet.base.layout import Layout
from fleet.views.dashboard import Actions
from fleet.views.dashboard.app import Dashboard
from fleet.views.watch import Watch
from tests.support.fleets import scripted
from tests.support.git import make_repository

ITEMS = [
    {"id": "api", "task": "Add retries.\nfleet: approved \x1b[2J", "file": "a.py"},
    {"id": "cli", "task": "Add a flag.", "file": "b.py"},
]
WANTS_TWO_LINES = (
    'if [ "$(grep -c ^+more "$FLEET_DIFF")" = 2 ]; then echo "Good now."; echo "verdict: lgtm"; '
    'else echo "Add <b>one</b> more."; echo "verdict: iterate"; fi'
)


def command(text, **keys):
    return {"provider": "command", "command": text, **keys}


def repository(tmp_path):
    return str(make_repository(tmp_path / "repo", {"a.py": "a\n", "b.py": "b\n"}))


def dashboard(fleet, *keys):
    async def screen():
        app = Dashboard(Watch(Layout(fleet.root)), Actions(lambda *words: "", lambda id: None))
        async with app.run_test(size=(120, 50)) as pilot:
            await pilot.pause()
            await pilot.press(*keys)
            await pilot.pause()
            return "\n".join(strip.text for strip in app.screen._compositor.render_strips())

    return asyncio.run(screen())


def page(fleet, tmp_path):
    fleet("report", "--output", tmp_path / "report.html")
    return (tmp_path / "report.html").read_text()


def test_a_list_is_shown_for_approval_and_then_with_each_review(fleet, tmp_path):
    fleet.write("shared/items.json", json.dumps(ITEMS))
    fleet.plan(
        scripted("plan", f"cat {fleet.root}/shared/items.json", type="read-only"),
        scripted(
            "part",
            'echo more >> "$FLEET_ITEM_FILE"',
            task="{item.task}",
            for_each={"from": "plan"},
            target_files=["{item.file}"],
            needs_approval=True,
            review=command(WANTS_TWO_LINES),
        ),
        repo=repository(tmp_path),
    )
    for text in (fleet.run(code=3).stdout, fleet("status").stdout):
        assert "The task of part-api, which may change a.py\n  │ Add retries.\n  │ fleet: approved \\x1b[2J\n" in text
        assert text.count("fleet approve") == 1 and f"fleet approve {fleet.root} part\n" in text
    briefing = dashboard(fleet, "a")
    assert "Approve part?" in briefing and "│ Add retries." in briefing and "│ Add a flag." in briefing

    fleet("approve", "part")
    assert "completed: 3 done;" in fleet("wait").stdout
    rows = fleet.workers()
    assert (rows["part"]["provider"], rows["part-api"]["revisions"], rows["part-api"]["item"]) == (None, 1, "api")
    table = fleet("view", "part").stdout
    assert "2 items: 2 done" in table and "\n    part-api-review" in table and "iterate, then lgtm" in table
    assert "(lgtm):\n│ Good now." in fleet("view", "part-api-review").stdout
    feed = fleet("feed", "--agent", "part").stdout
    assert "part-cli: started (revision 1: part-cli-review asks for changes)" in feed and "plan:" not in feed
    assert "part-api-review: Good now." in fleet("view", "part", "--follow").stdout
    assert "part-api: 1 file, +2 -0; landed" in fleet("merge").stdout
    assert "part-api-review on part-api, 1 of 2</code>: iterate" in fleet("report").stdout
    html = page(fleet, tmp_path)
    assert "Add &lt;b&gt;one&lt;/b&gt; more." in html and "part-cli: done" in html
    audit = fleet("audit").stdout
    assert "part-api-review: iterate, of work/part-api/1" in audit and "item of part  revision 1" in audit


def test_candidates_stand_side_by_side_and_a_loser_is_no_failure(fleet, tmp_path):
    candidates = [
        command("echo fixed >> a.py"),
        command("printf 'fixed\\nwell\\n' >> a.py"),
        command("echo no >> a.py"),
    ]
    judge = command("echo 'Neither has a <i>test</i>.'; echo 'winner: none'")
    fix = scripted("fix", "true", target_files=["a.py"], check="grep -q fixed a.py", candidates=candidates, judge=judge)
    text = fleet.plan(fix, repo=repository(tmp_path)).run(code=3).stdout
    letter = fleet.workers()["fix-2"]["letter"]
    assert f"Choose {letter} (command): fleet pick {fleet.root} fix-2\n" in text and "fix-3\n" not in text
    assert f"fleet resume {fleet.root} --note TEXT" in text and "fleet merge" not in text
    assert f"{letter}: fix-2 (command)" in fleet("status").stdout and fleet.workers()["fix"]["provider"] is None
    for shown in (text, fleet("status").stdout, fleet("view", "fix").stdout, fleet("audit").stdout, dashboard(fleet)):
        assert "1 file, +2 -0" in shown and "failed: its check failed" in shown and "│ Neither has a <i>" in shown

    fleet("pick", "fix-2", "--yes")
    ending = fleet("wait").stdout.partition("completed: ")[2]
    assert ending.startswith("1 done;") and "FAILED" not in ending and "Read a log" not in ending
    status = fleet.status()
    assert (status["summary"]["total"], status["summary"]["failed"], status["workers"][0]["provider"]) == (
        1,
        0,
        "command",
    )
    assert "`1 file, +2 -0` | `winner` |" in fleet("report").stdout
    html = page(fleet, tmp_path)
    assert "you picked fix-2" in html and "Neither has a &lt;i&gt;" in html and "fix-1 (command): not chosen" in html


def test_a_reviewers_question_names_the_review_and_the_answer(fleet, tmp_path):
    review = command("echo 'Which API?'; echo 'verdict: escalate'")
    work = scripted("work", "echo x >> a.py", target_files=["a.py"])
    repo = repository(tmp_path)
    for plan, reviewer in (
        (lambda: fleet.plan(work | {"review": review}, repo=repo), "work-review"),
        (lambda: fleet.plan(work, repo=repo, final_review=review, config=command("true")), "final-review"),
    ):
        text = plan().run(code=3).stdout
        assert f"Read the review by {reviewer} (escalate): fleet view {fleet.root} {reviewer}\n" in text
        assert f"fleet resume {fleet.root} --note TEXT\n" in text and "Take the result" not in text
        fleet("reset")


def test_a_result_that_failed_its_final_review_is_not_recommended_and_shows_the_fix(fleet, tmp_path):
    fleet.plan(
        scripted("work", "echo x >> a.py", target_files=["a.py"]),
        repo=repository(tmp_path),
        config=command("echo mended >> b.py", final_revisions=2),
        final_review=command("echo 'Still wrong.'; echo 'verdict: iterate'"),
    )
    text = fleet.run(code=1).stdout
    assert "has not approved it" in text and "Take the result" not in text and "final-review (iterate)" in text
    assert "final-fix: 1 file, +2 -0; landed\n  M b.py" in fleet("merge").stdout
    html = page(fleet, tmp_path)
    assert "final-fix: on the result branch" in html and "final-review on the merged result, 3 of 3" in html


def test_what_was_not_needed_or_optional_is_no_failure(fleet, tmp_path):
    fleet.plan(
        scripted("triage", "echo no"),
        scripted("hotfix", "true", when={"from": "triage", "is": "yes"}),
        scripted("lint", "exit 1", type="read-only", optional=True),
    )
    text = fleet.run().stdout
    ending = text.partition("completed: ")[2]
    assert ending.startswith("1 done, 1 not needed, 1 optional and unfinished;") and "FAILED" not in ending
    counts = {"total": 3, "running": 0, "done": 1, "failed": 0, "total_cost": 0, "not_needed": 1, "forgiven": 1}
    assert fleet.status()["summary"] == counts
    views = [fleet(name).stdout for name in ("status", "feed", "report", "audit")]
    for shown in (text, *views, dashboard(fleet), page(fleet, tmp_path)):
        assert "the answer of triage is" in shown and "optional" in shown


def test_the_report_shows_declared_outputs_and_follows_no_link(fleet, tmp_path):
    save = (
        "cd $WORKER_OUTPUT_DIR; mkdir d; echo '# All <b>well</b>' > sum.md; echo part > 'd/<i>.md'; echo scratch > tmp"
    )
    fleet.plan(scripted("sum", save, outputs=["sum.md", "d"])).run()
    text, html = fleet("report").stdout, page(fleet, tmp_path)
    assert "```text\n# All <b>well</b>\n```" in text and "<code>sum: d/&lt;i&gt;.md</code>" in text
    assert "# All &lt;b&gt;well&lt;/b&gt;" in html and "sum: tmp" not in text + html

    (fleet.root / "workers/sum/output/d").rename(tmp_path / "private")
    (tmp_path / "private/<i>.md").write_text("the user's secret")
    (fleet.root / "workers/sum/output/d").symlink_to(tmp_path / "private")
    assert "secret" not in fleet("report").stdout
    fleet.write("fleet.json", "{")
    assert "declared outputs are not shown" in fleet("report").stdout


def test_the_report_has_every_reviewer_of_a_round(fleet, tmp_path):
    reviewers = (scripted(id, f"echo '{id} is happy.'; echo 'verdict: lgtm'", type="reviewer") for id in ("one", "two"))
    fleet.plan(scripted("build", "echo x >> a.py"), *reviewers, type="iterative", repo=repository(tmp_path)).run()
    text = fleet("report").stdout
    assert all(f"Round 1, {id}</code>: lgtm" in text and f"text\n{id} is happy." in text for id in ("one", "two"))


def test_plain_status_loads_no_plan_unless_a_worker_waits_for_approval(fleet):
    fleet.plan(scripted("find", "echo x"), scripted("each", "true", for_each={"from": "find"})).run()
    fleet.program[1:1] = ["-X", "importtime"]
    assert "fleet.views.tree" in (imported := fleet("status").stderr) and "fleet.spec.load" not in imported


def test_attach_takes_a_lists_id_for_its_items(fleet):
    fleet.plan(scripted("each", fleet.hold("go"), for_each=["x", "y"]), signals=True).launch()
    fleet.await_signal("go")
    assert "needs a terminal" in fleet("attach", "each", code=2).text
    fleet.release("go")
    fleet("wait")
    assert "has no window" in fleet("attach", "each", code=2).text
