"""What to run next, for each type of fleet."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from fleet.engine.supervisor import Mode


def mode(fleet_type: str) -> "Mode":
    """The type `dag` is the function `run_dag` in `dag.py`, and so on. Only the one in use is imported."""
    return cast("Mode", getattr(import_module(f"fleet.modes.{fleet_type}"), f"run_{fleet_type}"))
