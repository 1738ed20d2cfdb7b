"""What a release stored opens whole in today's code, and goes on with nothing paid twice."""

import contextlib
from collections import Counter

import pytest

from fleet.base.files import remove
from tests.release.frozen import RELEASES, audited_jobs, end_of, go_on, json_of, recorded, thaw
from tests.support.git import git, refs, users_state


def fixtures(*patterns):
    found = sorted(path for pattern in patterns for path in RELEASES.glob(f"*/{pattern}.toml"))
    assert found, f"no fixture matches {patterns}"
    return pytest.mark.parametrize("fixture", found, ids=lambda path: f"{path.parent.name}-{path.stem}")


@pytest.fixture
def fleet(fixture, tmp_path, warm):
    with contextlib.closing(thaw(fixture, tmp_path, warm)) as fleet:
        yield fleet


@pytest.fixture
def release(fixture, fleet):
    return recorded(fixture, fleet)


def released_part(today, released):
    """Return today's value without the keys that have been added since the release."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: released_part(value, released[key]) for key, value in today.items() if key in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(released_part, today, released))
    return today


def agents(starts):
    return [line for line in starts if line.startswith(("agent", "command"))]


def subject(start):
    """Return a job's line less its iteration: a gate or an eval of the same files is the same work in any."""
    return " ".join(word for word in start.split() if not word.isdigit())


@fixtures("*")
def test_status_is_the_same(fleet, release):
    assert released_part(fleet.status(), release["status"]) == release["status"]


@fixtures("*")
def test_it_goes_on_to_the_same_end_and_repeats_no_finished_job(fleet, release):
    earlier = set(map(subject, fleet.signalled("starts")))
    started, due = Counter(go_on(fleet)), Counter(release["starts"])
    extra = started - due  # today's code may check or measure new work more often than the release did
    repeated = [line for line in extra.elements() if subject(line) in earlier]
    # A new candidate is compared with fresh runs of the best.
    comparisons = [job for job in json_of(fleet, "audit")["jobs"] if "/_incumbent-" in job["key"]]
    assert agents(extra) == [] and all(line.startswith("eval") for line in repeated)
    assert len(repeated) <= len(comparisons)
    assert due - started == Counter()
    assert end_of(fleet) == release["end"]


@fixtures("iterative-paused", "autoresearch-paused")
def test_a_loop_goes_on_from_its_trailers_alone(fleet, release):
    remove(fleet.root / ".fleet")
    remove(fleet.root / ".paused")
    earlier = len(fleet.signalled("starts"))
    fleet.run()
    decided = {str(row["n"]) for row in release["status"]["iterations"]}
    assert decided and not decided & {line.split()[2] for line in agents(fleet.signalled("starts")[earlier:])}
    end, due = end_of(fleet), release["end"]
    assert end["iterations"][: len(decided)] == due["iterations"][: len(decided)]
    assert (end["stop_reason"], end["branches"]) == (due["stop_reason"], due["branches"])


@fixtures("*")
def test_the_audit_has_the_same_jobs(fleet, release):
    assert audited_jobs(fleet) == release["audit"]


@fixtures("*")
def test_the_report_has_what_was_spent(fleet, release, tmp_path):
    fleet("report", "--output", tmp_path / "report.html")
    assert f"${release['status']['total_cost']:.2f}" in (tmp_path / "report.html").read_text()


@fixtures("worktree-*")
def test_the_merge_plan_is_the_same(fleet, release):
    assert released_part(json_of(fleet, "merge"), release["merge"]) == release["merge"]


@fixtures("worktree-finished")
def test_merging_again_gates_nothing_again(fleet, release):
    earlier = fleet.signalled("starts")
    fleet("merge", "--apply")
    assert fleet.signalled("starts") == earlier
    assert end_of(fleet) == release["end"]


@fixtures("*")
def test_reset_archives_the_run_and_keeps_its_commits(fleet, release, tmp_path):
    project, before = tmp_path / "project", users_state(tmp_path / "project")
    fleet("reset")
    status = fleet.status()
    assert (status["status"], status["total_cost"]) == ("pending", 0)
    assert len(list(fleet.root.glob(".fleet/archive/*/run/journal.jsonl"))) == 1
    assert refs(project, "refs/heads") == ["refs/heads/main"]
    assert users_state(project) == ([line for line in before[0] if line.endswith("/main")], before[1])
    commits = {row["commit"] for row in (*release["status"]["workers"], *release["status"]["iterations"])}
    assert commits - {None} <= set(git(project, "rev-list", "--all").split())


@fixtures("*-finished")
def test_a_hard_reset_leaves_the_plan_and_the_users_files(fleet, tmp_path):
    project = tmp_path / "project"
    users = [fleet.root / "fleet.json", *fleet.root.glob("shared/*"), *fleet.root.glob("workers/*/prompt.md")]
    users += [project / name for name in git(project, "ls-files").splitlines()]
    fleet("reset", "--hard")
    assert fleet.status()["status"] == "pending"
    assert refs(project, "refs/heads") == ["refs/heads/main"]
    assert [path for path in users if not path.exists()] == []


@fixtures("dag-paused")
def test_without_its_consent_it_does_not_go_on(fleet):
    remove(fleet.home / ".local/state/fleet")
    assert "--yes" in fleet("resume", code=2).text


@fixtures("dag-finished")
def test_its_outputs_are_backed_up_once_it_has_run_again(fleet):
    fleet("run")
    outputs = {path: path.read_bytes() for path in fleet.root.glob("workers/*/output/*") if path.name != "result.md"}
    for path in outputs:
        path.unlink()
    fleet("run")
    assert outputs and {path: path.read_bytes() for path in outputs} == outputs
