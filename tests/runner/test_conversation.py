"""What becomes of a job's home: the part that is kept, and the part that the next job takes over."""

import pytest

from fleet.agents.home import FOLDER
from fleet.agents.provider import Request, Resume
from fleet.runner.cleanup import make_safe
from fleet.runner.job import End, Job, JobFolder
from fleet.runner.prepare import prepare, take_over_home
from fleet.sandbox.rights import Rights
from tests.support.git import write

SECRET, TALK = "a-secret-value", f"{FOLDER}/talk.jsonl"


def job_in(folder, **keys):
    request, rights = Request("command", command=("true",)), Rights("/tmp", str(folder.home), str(folder.tmp))
    return Job(request._replace(resume=Resume("s", 0.5)), rights, "bwrap", {}, ("TOKEN",), None, None, **keys)


def files_in(home):
    return {str(path.relative_to(home)): path.read_text() for path in home.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("cause", "left", "expected"),
    [
        ("ok", {TALK: "said"}, {"tool": "set-up's", TALK: "said"}),
        ("ok", {"half-deleted": ""}, {"tool": "set-up's"}),
        ("ok", {}, {"tool": "set-up's"}),
        ("rate_limit", {"tool": "its own", TALK: "said"}, {"tool": "its own", TALK: "said"}),
        ("rate_limit", {TALK: "from a node"}, {"tool": "set-up's", TALK: "from a node"}),
    ],
)
def test_only_an_interrupted_jobs_home_replaces_set_ups(tmp_path, cause, left, expected):
    earlier, folder = JobFolder(tmp_path / "1"), JobFolder(tmp_path / "2")
    earlier.path.mkdir()
    earlier.write_end(End(cause))
    write(earlier.home, left)
    write(folder.home, {"tool": "set-up's"})
    for _ in ("the runner", "whoever finds it dead"):
        job = take_over_home(job_in(folder, earlier_home=str(earlier.home)), folder)
        assert files_in(folder.home) == expected
        assert bool(job.request.resume) == (TALK in expected)


def test_a_conversation_loses_its_secrets_and_goes_if_they_are_unknown(tmp_path):
    job = job_in(folder := JobFolder(tmp_path))
    write(folder.home, {TALK: f'"{SECRET}"', f"{FOLDER}/leaky.db": SECRET, f"{FOLDER}/clean.db": "rows"})
    make_safe(job, folder, prepare(job, folder, {"TOKEN": SECRET}))
    assert files_in(folder.home) == {TALK: '"[redacted]"', f"{FOLDER}/clean.db": "rows"}
    make_safe(job, folder, None)
    assert files_in(folder.home) == {}


def test_a_link_in_the_conversations_place_is_not_followed(tmp_path):
    job = job_in(folder := JobFolder(tmp_path))
    prepared = prepare(job, folder, {"TOKEN": SECRET})
    write(tmp_path, {"outside/file": SECRET})
    (folder.home / FOLDER).symlink_to(tmp_path / "outside")
    make_safe(job, folder, prepared)
    assert files_in(tmp_path / "outside") == {"file": SECRET} and not list(folder.home.iterdir())
