"""What --ray refuses before it starts anything, and that fleet needs no Ray without it."""

import sys

from tests.support.fleets import scripted
from tests.support.git import make_repository


def test_each_refusal_names_its_fix(fleet, tmp_path):
    fleet.plan(scripted("a", "true"))
    assert 'Add "repo"' in fleet.run("--ray", "127.0.0.1:1", code=2).text
    fleet.plan(scripted("a", "true"), repo=str(make_repository(tmp_path / "repo")))
    assert "Give HOST:PORT" in fleet.run("--ray", "head node", code=2).text
    assert "Leave out --no-sandbox" in fleet.run("--ray", "127.0.0.1:1", "--no-sandbox", code=2).text
    assert "No Ray cluster answers at 127.0.0.1:1" in fleet.run("--ray", "127.0.0.1:1", code=2).text
    assert fleet.status()["status"] == "pending"


def test_without_the_extra_a_fleet_runs_and_ray_is_refused(fleet, tmp_path):
    start = "import sys; sys.modules['ray'] = None; from fleet.cli.main import main; main()"
    fleet.program = [sys.executable, "-P", "-c", start]
    fleet.plan(scripted("a", "true", resources={"gpu": "1"}), repo=str(make_repository(tmp_path / "repo")))
    assert '".[ray]"' in fleet.run("--ray", "auto", code=2).text
    assert "`resources` counts only on a Ray cluster" in fleet.run("--ray", "none").text
    assert fleet.workers()["a"]["node"] is None
