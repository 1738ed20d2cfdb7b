"""One starter for each type of fleet. Each does something useful as it stands, under a small cap."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from fleet.base.errors import FleetError
from fleet.spec.keys import SETUP_INPUTS
from fleet.starters.detect import Commands

_TESTS = ["**/{test,tests,__tests__}/", "**/{test_*,*_test.*,*.test.*,*.spec.*,conftest.py}"]
_TEST_SETTINGS = "**/{Makefile,GNUmakefile,pytest.ini,tox.ini,jest.config.*,vitest.config.*}"
_SHORT_SEARCH = {"search": {"enabled": False}, "stop_when": {"max_iterations": 5}}


class Project(NamedTuple):
    """What a starter is fitted to: the new fleet's folder, its repository and that repository's commands."""

    root: Path
    repository: Path | None
    commands: Commands

    @property
    def repo(self) -> str:
        """The repository's path as the plan names it: relative if the fleet is inside, so that it survives a move."""
        assert self.repository
        inside = self.root.is_relative_to(self.repository)
        return os.path.relpath(self.repository, self.root) if inside else str(self.repository)


class Starter(NamedTuple):
    does: str  # one line for the user
    plan: dict[str, Any]  # fleet.json, less what all starters share
    files: dict[str, str]  # the other files: path -> text
    notes: tuple[str, ...] = ()


def _dag(project: Project) -> Starter:
    outside = project.repository and not project.root.is_relative_to(project.repository)
    workers = [
        {"id": "structure", "type": "read-only"},
        {"id": "risks", "type": "read-only"},
        {"id": "report", "type": "reviewer", "depends_on": ["structure", "risks"], "outputs": ["report.md"]},
    ]
    where = "this project (the whole git repository, if your working directory is in one)"
    prompts = _prompts(
        structure=f"Read {where}. Describe its main parts and how data flows between them. Name the files.",
        risks=f"Read {where}. List the five places most likely to hold a bug, each with its file, line and reason.",
        report="Check the two reports that you were handed against the code. Save what holds up, most important "
        "first, as report.md in your output folder.",
    )
    plan = {**({"repo": project.repo} if outside else {}), "workers": workers}
    return Starter("two workers study the project, and a third checks and joins their reports", plan, prompts)


def _worktree(project: Project) -> Starter:
    if not project.repository:
        raise FleetError("A worktree fleet needs a git repository. Run this inside one, or `git init` first.")
    workers = [
        {"id": "tests", "target_files": _TESTS},
        {"id": "readme", "target_files": ["{README,readme}{,.md,.rst,.txt,.adoc}"]},
    ]
    prompts = _prompts(
        tests="Find the most important behaviour that has no test, and add tests for it in the project's style. "
        f"Change no other code. If a test shows a bug, leave that test out and report the bug.{_how_to_test(project)}",
        readme="Check the README against the code, and correct whatever is wrong or missing for a new user. "
        "If there is none, write a short README.md.",
    )
    plan = {"repo": project.repo, "config": commands_config(project), "workers": workers}
    return Starter("one worker adds tests while another corrects the README", plan, prompts, no_gate_notes(project))


def _iterative(project: Project) -> Starter:
    plan = {
        **({"repo": project.repo} if project.repository else {}),
        "config": commands_config(project),
        "workers": [{"id": "builder", "type": "code-run"}, {"id": "reviewer", "type": "reviewer"}],
        "stop_when": {"max_iterations": 3},
    }
    prompts = _prompts(
        builder="Find one real bug in this project and fix it, with a test that fails without the fix. Keep the "
        f"change small. If you were handed a review, answer each of its points.{_how_to_test(project)}",
        reviewer="Review the change. Approve only if the bug is real, the fix is right and complete, and a test "
        "covers it. Otherwise say exactly what must change.",
    )
    return Starter(
        "a builder fixes one bug, in rounds, until a reviewer approves", plan, prompts, no_gate_notes(project)
    )


def _autoresearch(project: Project) -> Starter:
    setup, test = project.commands
    if not (project.repository and test):
        return _practice(project)
    problem: dict[str, Any] = {
        "workdir": project.repo,
        "eval_command": ["bash", "-c", f"LC_NUMERIC=C TIMEFORMAT=%R; {{ time {{ {test}; }} >&3 2>&3; }} 3>&2 2>&1"],
        "metric_direction": "minimize",
        "protected_files": [*_TESTS, _TEST_SETTINGS, *SETUP_INPUTS],
    }
    if project.root.is_relative_to(project.repository):
        problem["results_file"] = (project.root / "results.tsv").relative_to(project.repository).as_posix()
    program = (
        f"# Make the code faster\n\nThe metric is the time in seconds that `{test}` takes. Lower is better, and the "
        "tests must pass.\n\nProfile first, then speed up the code that the tests exercise. Keep its behaviour, "
        "also where no test checks it.\n"
    )
    plan = {"config": {"setup": setup} if setup else {}, "problem": problem, **_SHORT_SEARCH}
    note = "For a metric of your own, make `eval_command` print it, and describe it in program.md."
    return Starter("attempts make the code faster, timed by its tests", plan, {"program.md": program}, (note,))


def _practice(project: Project) -> Starter:
    """Return a toy autoresearch problem, for a project that has no tests to time."""
    files = {
        "program.md": "# Approximate sine\n\nMake `approximate` in solution.py as close to sin(x) as you can, for x "
        "from 0 to pi, with\narithmetic alone. `python3 eval.py` prints the largest error; lower is better.\n",
        "solution.py": "def approximate(x):\n    return x * (3.14 - x) / 2.5\n",
        "eval.py": "import math\n\nfrom solution import approximate\n\n"
        "points = [math.pi * n / 1000 for n in range(1001)]\n"
        "print(max(abs(approximate(x) - math.sin(x)) for x in points))\n",
    }
    problem = {"mutable_files": ["solution.py"], "eval_command": "python3 eval.py", "metric_direction": "minimize"}
    notes = ["There were no tests in a repository to time, so replace solution.py and eval.py with your own problem."]
    if project.repository and project.root.is_relative_to(project.repository):
        notes.append("Commit solution.py and eval.py before you run it: attempts start from a commit.")
    return Starter("attempts improve a practice problem", {"problem": problem, **_SHORT_SEARCH}, files, tuple(notes))


def _prompts(**prompts: str) -> dict[str, str]:
    return {f"workers/{id}/prompt.md": f"{prompt}\n" for id, prompt in prompts.items()}


def commands_config(project: Project) -> dict[str, str]:
    """Return the `setup` and `gate` keys, if they can work.

    Set-up needs worktrees. Without it, a test command that relies on it would fail every round.
    """
    setup, test = project.commands
    if setup and not project.repository:
        return {}
    return {key: value for key, value in (("setup", setup), ("gate", test)) if value}


def _how_to_test(project: Project) -> str:
    gate = commands_config(project).get("gate")
    return f"\n\nRun the tests with `{gate}`." if gate else ""


def no_gate_notes(project: Project) -> tuple[str, ...]:
    return (
        () if "gate" in commands_config(project) else ('No test command was found. Set "gate" in `config` to yours.',)
    )


STARTERS = {"dag": _dag, "worktree": _worktree, "iterative": _iterative, "autoresearch": _autoresearch}
