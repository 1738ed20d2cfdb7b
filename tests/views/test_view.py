import re

from rich.console import Console

from fleet.engine.events import Ended, Intent, Pins
from fleet.runner.job import End
from fleet.views.status import status_of
from fleet.views.table import overview
from tests.support.command_line import call
from tests.support.journals import Written


def test_a_job_that_never_started_does_not_hide_the_one_before(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1000.0)  # all in one tick of the clock
    fleet = Written(tmp_path, ["a"])
    for words in ("the first", "the second"):
        fleet.finish(fleet.start("a", ("say", words)))
    fleet.add(Ended(fleet.start("a"), None, End("unstarted")))
    shown = call("view", tmp_path, "a", cwd=tmp_path).out
    assert "the second" in shown and "the first" not in shown


def test_the_table_names_fleets_own_jobs_and_marks_a_total_that_is_not_known(tmp_path):
    fleet = Written(tmp_path, ["a", "b"])
    fleet.finish(fleet.start("a"), cost=None)
    fleet.start("b")
    for title, owner in (("setup", None), ("a", "a")):
        fleet.add(Intent(f"own/{title}/1", title, None, cap=0, slot=0, pins=Pins(owner)))
    state, console = fleet.journal.state, Console(width=80)
    with console.capture() as captured:
        console.print(overview(status_of(fleet.layout, state, pid=1), state))
    assert "cost unknown, counted as $1.00" in captured.get()
    assert re.search(r"^Running: setup \(\S+\), the check of a \(\S+\)$", captured.get(), re.MULTILINE)


def test_a_dry_run_says_that_the_rights_it_lists_would_not_be_enforced(tmp_path):
    (tmp_path / "fleet.json").write_text('{"workers": [{"id": "a", "task": "Look."}]}')
    assert "sandbox is off" not in call("run", "--dry-run", cwd=tmp_path).err
    assert "sandbox is off" in call("run", "--dry-run", "--no-sandbox", cwd=tmp_path).err
