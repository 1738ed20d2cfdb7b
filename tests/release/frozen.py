"""Bringing a frozen fleet back, and the questions that both the release and today's code are asked of it."""

import json
import os
from pathlib import Path

from tests.release.archive import unpack, without_placeholders
from tests.support.fleets import Fleet
from tests.support.git import files_of

RELEASES = Path(__file__).with_name("releases")  # a folder for each, named after its commit


def fleet_in(top, root, warm=None):
    """Return a driver for a fleet whose home, signals and scripted `claude` are in `top`."""
    fleet = Fleet(root, top / "home", top / "signals", warm)
    fleet.env |= {
        "PATH": f"{top}/fake/bin:{os.environ['PATH']}",
        "ANTHROPIC_API_KEY": "dummy-key-for-tests",
        "SIGNALS": str(fleet.signals),
    }
    return fleet


def thaw(fixture, top, warm=None):
    return fleet_in(top, unpack(fixture, top), warm)


def recorded(fixture, fleet):
    """Return what the release said of this fixture, with the paths of `fleet`."""
    return json.loads(without_placeholders(fixture.with_suffix(".json").read_text(), fleet.home.parent, fleet.root))


def json_of(fleet, command, *args):
    return json.loads(fleet(command, *args, "--json").stdout)


def audited_jobs(fleet):
    """Return the gist of each job in the audit."""
    return {
        job["key"]: {
            "ended": job["observed"]["ended"],
            "commit": job["observed"]["commit"],
            "provider": job["observed"]["rights"]["provider"],
            "cost": job["reported"] and job["reported"]["cost"],
        }
        for job in json_of(fleet, "audit")["jobs"]
    }


def go_on(fleet):
    """Take a fleet to its end as its user would, without --yes. Return the lines of the jobs that this started."""
    before = len(fleet.signalled("starts"))
    if (fleet.root / ".paused").exists():
        fleet("resume")
        fleet("wait")
    else:
        fleet("run")
    return sorted(fleet.signalled("starts")[before:])


def end_of(fleet):
    """Return what a fleet came to, less the times, commit ids and wording that two runs need not share."""
    status, project = json_of(fleet, "status"), fleet.home.parent / "project"
    branches = filter(None, [status["result_branch"], *(worker["branch"] for worker in status["workers"])])
    saved = [*fleet.root.glob("workers/*/output/out"), *fleet.root.glob("iterations/*/review.md")]
    return {
        **_only(status, "status stop_reason total_cost iteration lgtm_count best_metric"),
        "workers": [_only(worker, "id status attempts cost") for worker in status["workers"]],
        "iterations": [_only(row, "n outcome metric cost") for row in status["iterations"]],
        "branches": {branch: files_of(project, branch) for branch in branches},
        "outputs": {str(path.relative_to(fleet.root)): path.read_text() for path in sorted(saved)},
    }


def _only(record, keys):
    return {key: record[key] for key in keys.split()}
