import json
import re
import signal
from pathlib import Path

import pytest

from tests.support.fakes import answer, fake_claude
from tests.support.fleets import Fleet
from tests.support.git import files_of, git


@pytest.fixture
def scratch(fleet, tmp_path):
    fleet.env["TMPDIR"] = str(tmp_path / "it's scratch")
    (tmp_path / "it's scratch").mkdir()
    return tmp_path / "it's scratch"


def status(fleet, root):
    return json.loads(fleet("status", root, "--json", root=False).stdout)


def test_the_scripted_demo_shows_what_it_says(fleet, scratch):
    said = fleet("demo", root=False).stdout
    folder = Path(re.search("Its files are in (.*)", said)[1])
    assert "scripted" in said.splitlines()[0] and said.count("→") == 4 and folder.parent == scratch
    assert (folder / "dag/workers/report/output/report.md").read_text() == "north sold 47\nsouth sold 28\n"
    project = folder / "worktree/project"
    shipped = files_of(project, "fleet/demo-worktree/ship")
    assert (shipped["greetings/french.txt"], shipped["greetings/swahili.txt"]) == ("Salut", "Habari")
    workers = {worker["id"]: worker for worker in status(fleet, folder / "worktree")["workers"]}
    assert workers["readme"]["winner"] == "readme-2" and workers["translate-swahili"]["revisions"] == 1
    assert [id for id, worker in workers.items() if worker["attempts"] > 1] == ["translate-french", "translate-swahili"]
    assert git(project, "status", "--porcelain") == ""
    rounds, attempts = (status(fleet, folder / type)["iterations"] for type in ("iterative", "autoresearch"))
    assert [row["outcome"] for row in rounds] == ["gate_failed", "iterate", "lgtm"]
    assert [row["outcome"] for row in attempts] == ["baseline", "keep", "discard", "rejected", "keep"]


@pytest.mark.parametrize(
    ("args", "why"),
    [(["--provider", "claude"], "--yes"), (["--provider", "hal", "--yes"], "hal"), (["--model", "x"], "--provider")],
)
def test_nothing_is_made_without_consent_or_with_bad_options(fleet, scratch, args, why):
    assert why in fleet("demo", *args, root=False, code=2).stderr
    assert not any(scratch.iterdir())


def test_an_agent_that_does_nothing_falls_short_within_the_caps(fleet, scratch):
    fake_claude(fleet, answer(cost=0.24))
    said = fleet("demo", "--provider", "claude", "--model", "haiku", "--yes", root=False, code=1).stdout
    assert "$3.00 in all" in said and "→" not in said and "These fell short: dag" in said
    statuses = [status(fleet, root) for root in scratch.glob("fleet-demo-*/*")]
    assert len(statuses) == 4 and all(0 < each["total_cost"] <= 0.75 for each in statuses)
    assert {worker["model"] for each in statuses for worker in each["workers"]} - {None} == {"haiku"}


def test_a_signal_stops_the_workers_and_the_demo(fleet, scratch, monkeypatch):
    fake_claude(fleet, "exec sleep 600")
    monkeypatch.setattr(fleet, "argv", lambda *args: [*fleet.program, *args])
    demo = fleet.spawn("demo", "--provider", "claude", "--yes")
    assert any("started" in line for line in demo.stdout)
    (root,) = scratch.glob("fleet-demo-*/dag")
    first = Fleet(root, fleet.home, fleet.signals)
    try:
        demo.send_signal(signal.SIGTERM)
        assert demo.wait() == 143
        assert first.status()["status"] == "killed" and list(root.parent.iterdir()) == [root]
    finally:
        first.close()
