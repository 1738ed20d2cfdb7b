"""`services`, and `setup` as an object, in a plan."""

import pytest

from fleet.runner.services import Service
from fleet.spec.grants import grants
from fleet.tasks.gate_digest import gate_of
from tests.spec.plans import fleet, worker

REDIS = {"command": "redis-server", "port": 6379}
SHELL = worker("a", type="code-run")


def test_a_workers_services_replace_the_fleets(folder):
    own = worker("b", type="code-run", services={"command": ["db"], "ready": "db-ready"})
    plan = folder.load(fleet(SHELL, own, config={"services": [REDIS]}))
    assert plan.workers["a"].access.services == (Service(("sh", "-c", "redis-server"), 6379),)
    assert plan.workers["b"].access.services == (Service(("db",), None, ("sh", "-c", "db-ready")),)
    assert plan.installer_access(on_base=True).services == ()


@pytest.mark.parametrize(
    "plan, said",
    [
        (fleet(SHELL | {"services": ["redis-server"]}), "expected a service"),
        (fleet(SHELL | {"services": [{"command": "db"}]}), 'give either "port"'),
        (fleet(SHELL | {"services": [REDIS | {"ready": "true"}]}), 'give either "port"'),
        (fleet(SHELL | {"services": [REDIS, REDIS]}), "another service has port 6379"),
        (fleet(SHELL | {"services": [REDIS]}, config={"allow_ports": [6379]}), "allow_ports leads it"),
        (fleet(worker("a", services=[REDIS])), "runs no program"),
        (fleet(worker("a"), config={"services": [REDIS]}), "no shell, check or gate"),
        (fleet(SHELL, repo=".", config={"setup": {"read": ["."]}}), "required"),
        (fleet(SHELL, repo=".", config={"setup": {"command": "x", "read": ["absent"]}}), "does not exist"),
        (fleet(SHELL, repo=".", config={"setup": {"command": "x", "trust_changes": True}}), "without read or pass_env"),
    ],
)
def test_what_could_not_work_is_refused_with_the_fix(repo, plan, said):
    (problem,) = repo.refused(plan).values()
    assert said in problem


def test_a_gate_with_other_services_is_another_gate(repo):
    plans = (fleet(SHELL, repo=".", config={"gate": "make", "services": each}) for each in ([], [REDIS]))
    assert len({gate_of(repo.load(plan)) for plan in plans}) == 2


@pytest.mark.parametrize(
    "trusted, where",
    [(False, "for set-up, on the base commit"), (True, "for set-up, on commits that agents wrote too")],
)
def test_set_ups_own_access_is_granted_apart(repo, trusted, where):
    setup = {"command": "npm ci", "allow_hosts": ["npm.test"], "pass_env": ["NPM_TOKEN"], "trust_changes": trusted}
    assert grants(repo.load(fleet(SHELL, repo=".", config={"setup": setup})))[1:] == [
        "setup allow_hosts npm.test: for set-up",
        f"setup pass_env NPM_TOKEN: {where}",
    ]
