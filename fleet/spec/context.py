"""What every step of loading needs to know about the fleet as a whole."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fleet.spec.keys import Config, Section
from fleet.spec.plan import Access, FleetType
from fleet.spec.problems import Findings, within


class Context(NamedTuple):
    root: Path
    name: str
    type: FleetType
    in_worktrees: bool
    top: Path  # where `target_files` and `for_each` globs start
    config: Config
    access: Access
    findings: Findings
    base_files: Callable[[], list[str] | None] | None = None  # in worktrees: those of the base commit, if there is one


def refuse_keys(section: Section, keys: tuple[str, ...], place: str, why: str, fix: str, to: Findings) -> None:
    """Refuse those of `keys` that are given, since they would do nothing where they stand."""
    for key in section.given(*keys):
        if getattr(section, key) != ():
            to.refuse(within(place, key.rstrip("_")), f"this does nothing {why}", fix)
