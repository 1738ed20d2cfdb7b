"""The check before a launch: that the cluster answers, and that each node which could get a job could run it.

It runs as a program of its own, because the launcher goes on to fork, which Ray's threads would not survive.
"""

import importlib
import json
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import fleet
from fleet.base.digest import digest
from fleet.base.errors import FleetError
from fleet.hosts.ray import NODE_SANDBOX
from fleet.hosts.ray.cluster import cause_in, connect, describe_resources, driver_environment
from fleet.hosts.ray.payload import is_sent
from fleet.runner.readiness import Needs
from fleet.sandbox.probe import probe

_TIMEOUT_SECONDS = 180
_SAME_FLEET = "Install this same fleet, with its extra, in the Python that runs Ray there."


class Demand(NamedTuple):
    """What one kind of job needs of a node. `title` names it in messages."""

    title: str
    resources: Mapping[str, float]
    paths: tuple[Path, ...]  # granted
    needs: Needs | None  # None for fleet's own jobs


def check_cluster(address: str, demands: Sequence[Demand], fleet_files: Sequence[Path]) -> list[str]:
    """Run the check in a subprocess. Raises FleetError on what would fail a job, and returns warnings."""
    asked = [each._replace(paths=tuple(p for p in each.paths if not is_sent(p, fleet_files))) for each in demands]
    argv = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
    question, env = pickle.dumps((address, asked)), os.environ | driver_environment()
    try:
        done = subprocess.run(argv, input=question, capture_output=True, env=env, timeout=_TIMEOUT_SECONDS)
        answer = json.loads(done.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        raise FleetError(f"The Ray cluster at {address} did not answer in time. Look at `ray status`.") from None
    except (IndexError, ValueError):
        said = cause_in(done.stderr.decode(errors="replace"))
        raise FleetError(f"Ray failed on joining the cluster at {address}: {said}") from None
    if "error" in answer:
        raise FleetError(answer["error"])
    return list(dict.fromkeys(answer["warnings"]))


def main() -> None:
    """The subprocess: read the question from stdin, and print the answer as the last line of stdout."""
    address, demands = pickle.load(sys.stdin.buffer)
    try:
        connect(address)
        answer: dict[str, Any] = {"warnings": _ask_nodes(demands)}
    except FleetError as error:
        answer = {"error": str(error)}
    print(f"\n{json.dumps(answer)}", flush=True)
    os._exit(0)  # before Ray can print more


def _ask_nodes(demands: list[Demand]) -> list[str]:
    """Run `check_node` on each node that has the resources for some demand, and return the warnings."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def check(question: bytes) -> tuple[str | None, list[str]]:
        """Return an error, or warnings. Ray sends a nested function's code, so this runs even without fleet."""
        try:
            return None, importlib.import_module("fleet.hosts.ray.preflight").check_node(question)
        except ImportError as error:
            return f"{error}. {_SAME_FLEET}", []
        except Exception as error:
            return str(error), []

    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    warnings = [
        f"No node has {describe_resources(demand.resources)}, so {demand.title} will wait until one joins."
        for demand in demands
        if not any(_fits(demand, node) for node in nodes)
    ]
    asked = {}
    for node in nodes:
        if fitting := [demand for demand in demands if _fits(demand, node)]:
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            task = ray.remote(check).options(num_cpus=0, scheduling_strategy=there)
            name = f"{node['NodeID'][:8]} ({node['NodeManagerHostname']})"
            asked[name] = task.remote(pickle.dumps((_source_digest(), pickle.dumps(fitting))))
    for name, answer in asked.items():
        try:
            error, said = ray.get(answer)
        except ray.exceptions.RayError as lost:  # it has died, and Ray had not noticed yet
            error, said = None, [f"it does not answer ({type(lost).__name__})."]
        if error:
            raise FleetError(f"On the node {name}: {error}")
        warnings += (f"On the node {name}: {warning}" for warning in said)
    return warnings


def check_node(question: bytes) -> list[str]:
    """Check the node on which this runs. The demands are unpickled only once its fleet is known to match."""
    source, demands = pickle.loads(question)
    if source != _source_digest():
        raise FleetError(f"It has another version of fleet. {_SAME_FLEET}")
    if not shutil.which("git"):
        raise FleetError("git is not installed. Install it with the package manager.")
    probe(os.environ, NODE_SANDBOX, last_resort="Or take the node out of the cluster, with `ray stop` there.")
    warnings: list[str] = []
    for title, _, paths, needs in pickle.loads(demands):
        if missing := next((path for path in paths if not path.exists()), None):
            raise FleetError(
                f"{missing}, which is granted to {title}, does not exist. A grant is a path on the node: "
                "put it there, or move it into shared/, which travels."
            )
        warnings += needs.check(os.environ) if needs else []
    return warnings


def _fits(demand: Demand, node: Mapping[str, Any]) -> bool:
    return all(node["Resources"].get(name, 0) >= amount for name, amount in demand.resources.items())


def _source_digest() -> str:
    """Hash fleet's source. Jobs travel as Python objects, so both ends need the very same code."""
    return digest([path.read_text(encoding="utf-8") for path in sorted(Path(fleet.__file__).parent.rglob("*.py"))])
