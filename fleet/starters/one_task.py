"""The plan that `fleet do` makes of one task."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import find_repository
from fleet.repo.repository import Repository
from fleet.spec import names
from fleet.spec.diagnostics import API_KEY
from fleet.spec.items import LONGEST_VALUE
from fleet.spec.placeholders import ITEM
from fleet.starters import installed_agent
from fleet.starters.detect import detect
from fleet.starters.github import ISSUE_INPUTS
from fleet.starters.plans import Project

WORKER = "work"
_REVISIONS = 2
_BUDGET = 5  # dollars for each provider
_READERS_SHARE = 0.2  # of the budget, for the judge and again for the reviewer
_LEAST_BUDGET = 0.01
_NAME_WIDTH = 32  # before the hash


class OneTask(NamedTuple):
    """What the user asked of `fleet do`."""

    text: str
    agents: list[dict[str, str]]  # each has a provider, and may have a model
    check: str | None  # None for the project's tests, and "" for no check
    review: bool
    budget: float | None
    issue: int | None = None  # then `text` only refers to the input that holds the issue

    @property
    def default_name(self) -> str:
        """The task's first words, and a hash of all of it. For an issue, its number."""
        if self.issue:
            return f"issue-{self.issue}"
        words = names.slug(self.text[: 10 * _NAME_WIDTH])
        if len(words) > _NAME_WIDTH:
            words = words[: _NAME_WIDTH + 1].rpartition("-")[0]
        return f"{words or 'task'}-{names.digest(self.text, 6)}"


def require_usable(task: OneTask) -> None:
    """Refuse what the plan would be refused for, in the words of the command line."""
    if not task.text:
        raise FleetError('The task is empty. Say what to do: fleet do "Fix the failing test"')
    for what, text in (("The task", task.text), ("--check", task.check or "")):
        if API_KEY.search(text):
            raise FleetError(
                f"{what} holds what looks like an API key, which would be saved and sent to the model. Take it out."
            )
        if re.search("[\0\ud800-\udfff]", text):
            raise FleetError(f"{what} is not UTF-8 text. Convert it, or name the file for the agent to read.")
    if task.budget is not None and not _LEAST_BUDGET <= task.budget < math.inf:
        raise FleetError(f"--budget is the most to spend in all, in dollars. Give {_LEAST_BUDGET} or more.")


def repository_at(cwd: Path) -> Repository:
    """Return the repository that holds this folder. It must have a commit."""
    if not (top := find_repository(cwd)):
        raise FleetError("`fleet do` needs a git repository. Run it inside one, or `git init` and commit first.")
    if not (repository := Repository(top)).resolve("HEAD"):
        raise FleetError(f"{top} has no commit for the work to start from. Commit your files.")
    return repository


def plan_for(task: OneTask, name: str, root: Path, top: Path) -> dict[str, Any]:
    """Return the fleet.json of a fleet in `root` that does the task in the repository `top`.

    The judge and the reviewer each have a share of the budget kept for them. The authors split the rest, so all can
    start at once, and their revisions run on whatever is left.
    """
    project = Project(root, top, detect(top), top)
    agents = task.agents or [{"provider": installed_agent()}]
    first, competes = agents[0], len(agents) > 1
    budget = task.budget or _BUDGET * len(agents)
    reader = {**first, "max_budget_usd": _rounded_down(budget * _READERS_SHARE)}
    authors_budget = budget * (1 - _READERS_SHARE * (competes + task.review))
    check = project.commands.test if task.check is None else task.check

    # In an input, the task's own `{item}` is not taken for a placeholder that lacks its for_each.
    quotes_code = ITEM in task.text and len(task.text.encode()) <= LONGEST_VALUE
    worker = {
        "id": WORKER,
        "task": "{input.task}" if quotes_code else task.text,
        "target_files": ["**"],
        "model": None if competes else first.get("model"),  # or a candidate that names none would inherit it
        "max_budget_usd": _rounded_down(authors_budget / len(agents)),
        "check": check,
        "revisions": (check or task.review) and _REVISIONS,
        "candidates": competes and agents,
        "judge": competes and reader,
        "review": task.review and reader,
    }
    config = {
        "provider": first["provider"],
        "max_budget_fleet": budget,
        "max_concurrent": competes and len(agents),
        "setup": project.commands.setup,
    }
    inputs = ISSUE_INPUTS if task.issue else quotes_code and {"task": {"default": task.text}}
    top_level = {"fleet_name": name, "type": "worktree", "repo": project.repo, "inputs": inputs}
    return {**_without_blanks(top_level), "config": _without_blanks(config), "workers": [_without_blanks(worker)]}


def _rounded_down(dollars: float) -> float:
    """Round a share of the budget, so that the shares never add up to more than all of it."""
    return math.floor(round(dollars * 10_000, 3)) / 10_000


def _without_blanks(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}
