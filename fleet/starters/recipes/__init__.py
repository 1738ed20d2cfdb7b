"""The plans of docs/recipes.md, as `fleet init --recipe` writes them. Each folder here holds one recipe's files."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.starters.plans import Project

_HERE = Path(__file__).parent
_TEST = '"make test"'  # stands for the project's tests
_REPOSITORY = '"../.."'  # stands for the path of its repository
_NO_TESTS = "It tests with `make test`, since no test command was found. Put yours in its place."


class Recipe(NamedTuple):
    """What `fleet init` says of a recipe."""

    does: str
    advice: str = "Read it."  # what to do before the first run
    flags: str = ""  # that `fleet run` needs


RECIPES = {
    "nightly-lint": Recipe("an agent fixes each file that has lint errors", "It runs ruff; put in your own linter."),
    "planner": Recipe("a planner splits a feature, and you approve the parts", flags="--input feature=TEXT"),
    "task-list": Recipe("each entry of a task list becomes a reviewed commit", "Put your tasks in task-list.md."),
    "best-of-three": Recipe(
        "three agents fix one bug, and a judge keeps the best fix",
        "Its candidates are claude, codex and pi; name the agents that you have.",
        "--input bug=TEXT",
    ),
    "find-verify-fix": Recipe("one agent finds bugs, others test each finding, and those that hold are fixed"),
    "monorepo-upgrade": Recipe(
        "each package of an npm workspace gets a new version of a dependency",
        "In allow_hosts, name the host that `npm config get registry` prints.",
        "--input dependency=NAME@VERSION",
    ),
    "research": Recipe("a report from the web, in which each claim was checked", flags="--input question=TEXT"),
    "review-pr": Recipe(
        "someone's pull request is tested and reviewed, as untrusted code",
        "Save the pull request's diff there, as shared/pr.diff. The review will be workers/summary/output/result.md.",
    ),
    "other-agent": Recipe(
        "mini-swe-agent does a task, under a cap and without your key",
        "Install mini-swe-agent, and set ANTHROPIC_API_KEY.",
        "--input task=TEXT",
    ),
    "speed-up": Recipe(
        "attempts make a benchmark faster, within 110% of its memory",
        "In fleet.json, put your benchmark in the place of `make bench`, and your code in that of src/.",
    ),
    "two-reviewers": Recipe("one change, which two reviewers must approve", flags="--input change=TEXT"),
    "final-review": Recipe("two changes side by side, and a review of both together", "Put in your own two tasks."),
}


def recipe_files(name: str, project: Project, agent: str) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return a recipe's files, with the project's own commands and this agent CLI, and any notes for the user."""
    folder = _HERE / name
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    files = {path.relative_to(folder).as_posix(): path.read_text() for path in paths}
    text, (setup, test) = files["fleet.json"], project.commands
    config = json.loads(text)["config"]
    added = {} if agent == "claude" or "provider" in config else {"provider": agent}
    if "target_files" in text or _REPOSITORY in text:
        if not project.repository:
            raise FleetError(f"The recipe {name} needs a git repository. Run this inside one, or `git init` first.")
        text = text.replace(_REPOSITORY, json.dumps(project.repo, ensure_ascii=False))
        added |= {"setup": setup} if setup and "setup" not in config else {}
    notes = (_NO_TESTS,) if _TEST in text and not test else ()
    text = text.replace(_TEST, json.dumps(test, ensure_ascii=False)) if test else text
    if added:  # as text, so that the plan keeps the layout that it has in the manual
        lines = "".join(f'\n    "{key}": {json.dumps(value, ensure_ascii=False)},' for key, value in added.items())
        text = re.sub(r'"config": \{\s*', lambda _: f'"config": {{{lines}\n    ', text, count=1)
    return files | {"fleet.json": text}, notes
