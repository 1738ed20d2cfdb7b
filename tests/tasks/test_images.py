"""A result holds only for the image that gave it, whatever that is called."""

import json
import os

import pytest

from fleet.engine import images
from fleet.sandbox.container.images import _ARCHITECTURES
from tests.support.fake_host import FAILS
from tests.tasks.searches import plan_search


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Gives every name to the image with this id, as a stand-in for podman tells the next launch."""
    (podman := tmp_path / "bin/podman").parent.mkdir()
    monkeypatch.setenv("PATH", f"{podman.parent}:{os.environ['PATH']}")

    def build(id):
        facts = {"Id": id, "Os": "linux", "Architecture": _ARCHITECTURES[os.uname().machine]}
        podman.write_text(f"#!/bin/sh\necho '{json.dumps([facts])}'")
        podman.chmod(0o755)
        monkeypatch.setattr(images, "_IDS", {})

    build("first")
    return build


def test_a_check_and_the_gate_run_again_in_a_rebuilt_image_and_the_work_does_not(fake, repo, build):
    def act(job):
        if not job.command:
            (job.cwd / "a").touch()
        return FAILS if job.command == broken else None

    worker, broken = {"id": "a", "task": "Add a.", "target_files": ["a"], "check": "check"}, None
    fake.plan(act, worker, repo=str(repo), config={"gate": "gate", "image": "name"}).run()
    build("first")
    assert fake.run().status == "completed"
    assert [job.command for job in fake.host.jobs] == ["", "check", "gate"]
    build("second")
    broken = "gate"
    assert fake.run().status == "failed"
    assert [job.command for job in fake.host.jobs][3:5] == ["check", "gate"]


def test_the_best_score_is_measured_again_in_a_rebuilt_image(fake, build):
    plan_search(fake, 2, config={"image": "name"}).run()
    build("faster")

    def ten_times(job):
        return str(10 * float((job.cwd / "score").read_text()))

    plan_search(fake, 2, 1.5, config={"image": "name"}, evaluate=ten_times).run()
    assert fake.status.iterations[-1].outcome == "discard"


def test_a_failed_set_up_says_that_it_ran_without_the_image(fake, repo, build):
    def act(job):
        return FAILS if len(fake.started("setup")) == 2 else None

    worker = {"id": "a", "task": "Add a.", "target_files": ["a"], "image": "none"}
    fake.plan(act, worker, repo=str(repo), config={"setup": "install", "image": "name"}).run()
    assert "set-up ran with no image" in fake.state.worker("a").reason
