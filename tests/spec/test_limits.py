"""A job's limits, its image and `dangerous_commands`, in a plan."""

import pytest

from fleet.lifecycle.outline import criteria
from fleet.spec.grants import grants
from fleet.tasks.gate_digest import gate_of
from fleet.views.plan import as_json, describe
from tests.spec.plans import fleet, worker

SHELL = worker("a", type="code-run")
PROGRAM = worker("a", provider="command", command="true")
BLOCK = {"dangerous_commands": "block"}


def test_a_workers_own_limit_or_image_replaces_the_fleets(folder):
    config = {"memory_mb": "2000", "cpu_seconds": 1.5, "image": "node:22", "runtime": "runsc", **BLOCK}
    own = worker("b", memory_mb=0, max_processes=50, image="example.com/py@sha256:ab")
    plan = folder.load(fleet(SHELL, own, worker("c", image="none"), config=config))
    assert [line.strip() for line in describe(plan) if line.startswith(("    image", "    limits"))] == [
        "image: node:22 under runsc",
        "limits: memory_mb 2000, cpu_seconds 1.5, dangerous commands are blocked",
        "image: example.com/py@sha256:ab under runsc",
        "limits: max_processes 50, cpu_seconds 1.5",
        "limits: memory_mb 2000, cpu_seconds 1.5",
    ]
    assert plan.workers["c"].access.runtime is None


def test_the_plan_shows_which_workers_get_the_gpu(folder):
    plan = folder.load(fleet(SHELL, worker("b", gpu=False), config={"gpu": True}))
    assert [line for line in describe(plan) if "GPU" in line] == ["    may use the GPU"]
    assert [each["gpu"] for each in as_json(plan)["workers"]] == [True, False]


def test_an_image_is_a_grant_that_changes_with_its_runtime(folder):
    assert grants(folder.load(fleet(SHELL | {"image": "py"}))) == ["image py: for worker a"]
    assert grants(folder.load(fleet(SHELL | {"image": "py", "runtime": "runsc"}))) == [
        "image py under runsc: for worker a"
    ]


@pytest.mark.parametrize("digest", [gate_of, criteria])
def test_a_pass_holds_under_other_limits_but_not_in_another_image(repo, digest, monkeypatch):
    monkeypatch.setattr("fleet.engine.images.image_id", lambda plan, name: f"the id of {name}")
    configs = ({}, {"memory_mb": 100}, {"image": "a"}, {"image": "b"})
    plain, limited, *images = (digest(repo.load(fleet(SHELL, repo=".", config={"gate": "t", **c}))) for c in configs)
    assert plain == limited and len({plain, *images}) == 3


def test_candidates_are_guarded_if_they_are_agents(repo):
    candidates = [{"provider": "codex"}, {"provider": "command", "command": "true"}]
    plan = repo.load(fleet(SHELL | BLOCK | {"candidates": candidates}, repo="."))
    assert [plan.workers[id].request.blocks_dangers for id in ("a-1", "a-2")] == [True, False]


@pytest.mark.parametrize(
    "plan, said",
    [
        (fleet(SHELL | {"memory_mb": "2 GB"}), "number"),
        (fleet(SHELL | {"max_processes": -1}), "0"),
        (fleet(SHELL | {"image": "--privileged"}), "not an image's name"),
        (fleet(SHELL | {"image": "a b", "runtime": "runsc"}), "not an image's name"),
        (fleet(SHELL | {"image": "py", "runtime": "/tmp/runsc"}), "with no path"),
        (fleet(SHELL | {"runtime": "runsc"}), "does nothing without image"),
        (fleet(SHELL | {"image": "py"}, config={"runtime": "runsc"}), "does nothing without image"),
        (fleet(SHELL | {"dangerous_commands": "deny"}), "block"),
        (fleet(PROGRAM | BLOCK), "without an agent CLI that has a shell"),
        (fleet(worker("a") | BLOCK), "without an agent CLI that has a shell"),
        (fleet(PROGRAM, worker("b"), config=BLOCK), "without an agent CLI that has a shell"),
    ],
)
def test_what_could_not_work_is_refused_with_the_fix(folder, plan, said):
    (problem,) = folder.refused(plan).values()
    assert said in problem
