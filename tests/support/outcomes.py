"""What a fleet came to, in terms that two runs of one plan must share, and what no run may leave behind."""

from collections import Counter

import pytest

from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.engine.journal import Journal
from fleet.engine.state import INTERRUPTED
from fleet.hosts.runtime import runtime_folder
from fleet.runner.job import JobFolder
from fleet.views.status import status_of
from tests.support.fakes import processes_naming
from tests.support.fleets import until
from tests.support.git import git


def state_of(fleet):
    return Journal(Layout(fleet.root).journal).state


def outcome_of(fleet, in_order=True):
    layout, state = Layout(fleet.root), state_of(fleet)
    status = status_of(layout, state, None)
    counted = [step for step in state.steps.values() if step.end.cause not in (*INTERRUPTED, "unstarted")]
    revisions = {row.id: row.commit for row in status.workers} | {row.n: row.commit for row in status.iterations}
    revisions = (revisions if in_order else {}) | {"result": status.result_branch}
    saved = (path for path in layout.workers.glob("*/output/**/*") if path.is_file() and "earlier" not in path.name)
    saved = (path for path in saved if not path.match("*-judge/output/*"))  # its letters differ from run to run
    return {
        "end": (status.status, status.stop_reason, state.exit_code, status.best_metric),
        "workers": {row.id: (row.status, row.reason, row.winner, row.revisions) for row in status.workers},
        "iterations": [(row.n, row.outcome, in_order and row.metric) for row in status.iterations],
        "trees": {
            name: git(state.launch.git_dir, "rev-parse", f"{revision}^{{tree}}")
            for name, revision in revisions.items()
            if revision
        },
        "outputs": {str(path.relative_to(fleet.root)): path.read_text() for path in saved},
        "notes": sorted((read_text(layout.notes_file, 2**16) or "").splitlines()),
        "artifacts": sorted(path.name for path in layout.kept_artifacts.glob("*")),
        "jobs": Counter((step.title, step.end.cause) for step in counted if in_order or step.worker),
        # An attempt that was cut off is paid for as well.
        "cost": round(
            status.total_cost - sum(s.end.cost for s in state.steps.values() if s.end.cause in INTERRUPTED), 6
        ),
    }


def assert_same_outcome(fleet, undisturbed, cut_off, in_order=True):
    """`cut_off` is how many runners were killed. Only their jobs, and those that met a full disk, may start again."""
    stopped = [step for step in state_of(fleet).steps.values() if step.end.cause in ("lost", "full")]
    begun = (step for step in stopped if JobFolder(Layout(fleet.root).job(step.key)).log.exists())
    lost = [step.key for step in begun if step.end.cause == "lost"]
    assert len(lost) <= cut_off, f"{cut_off} runners were killed, but these jobs were lost: {lost}"
    found, expected = outcome_of(fleet, in_order), outcome_of(undisturbed, in_order)
    for part in expected:
        assert found[part] == expected[part], f"{part}: {found[part]}, but undisturbed {expected[part]}"
    starts, due = (
        Counter(line for line in each.signalled("starts") if in_order or line.startswith("agent"))
        for each in (fleet, undisturbed)
    )
    assert not due - starts, f"never started: {due - starts}"
    again = Counter(line.split(" ")[1] for line in (starts - due).elements())
    assert again <= Counter(step.pins.owner or "" for step in stopped), f"started again: {starts - due}"
    _assert_all_is_journaled(fleet)
    assert_no_orphan(fleet)


def _assert_all_is_journaled(fleet):
    layout, state = Layout(fleet.root), state_of(fleet)
    steps = {layout.job(key): step for key, step in state.steps.items()}
    spent = 0
    for folder in (JobFolder(path) for path in layout.jobs.iterdir()):
        assert folder.path in steps or not folder.claimed, f"the journal lacks {folder.path.name}"
        if outcome := folder.outcome():
            assert steps[folder.path].end.cause == outcome.cause, f"{folder.path.name} finished, but did not count"
        spent += (outcome or folder.live()).cost
    assert state.spent == pytest.approx(spent), f"the journal counts {state.spent} of {spent}"


def assert_no_orphan(fleet):
    places = (fleet.root, fleet.signals, fleet.home.parent / "fake", runtime_folder(fleet.root))
    until(lambda: not any(processes_naming(str(place)) for place in places), "the fleet's last process to end")
    jobs, git_dir = Layout(fleet.root).jobs, state_of(fleet).launch.git_dir
    left = [*jobs.glob("*/tmp"), *jobs.glob("*/checkout"), *runtime_folder(fleet.root).glob("*")]
    assert not left, f"left behind: {left}"
    if git_dir:
        git(git_dir, "fsck", "--no-dangling")
