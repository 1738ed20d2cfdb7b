"""One starter for each type of fleet. Each does something useful as it stands, under a small cap."""

import json
import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import find_repository
from fleet.base.text import some
from fleet.spec.keys import SETUP_INPUTS
from fleet.starters.detect import Commands, detect
from fleet.starters.program import Guess, read_program

_TESTS = ["**/{test,tests,__tests__}/", "**/{test_*,*_test.*,*.test.*,*.spec.*,conftest.py}"]
_TEST_SETTINGS = "**/{Makefile,GNUmakefile,pytest.ini,tox.ini,jest.config.*,vitest.config.*}"
_SHORT_SEARCH = {"search": {"enabled": False}, "stop_when": {"max_iterations": 5}}


class Project(NamedTuple):
    """What a starter is fitted to: the new fleet's folder, its repository and that repository's commands."""

    root: Path
    repository: Path | None
    commands: Commands
    cwd: Path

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
    advice: str = "Put your own task in those files, or keep this one."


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
    if program_file := _existing_program(project):
        return _for_program(project, program_file)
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


def _existing_program(project: Project) -> Path | None:
    """Return the user's program.md: in the fleet's folder, the current one, or at the repository's top."""
    root, repository, cwd = project.root, project.repository, project.cwd
    is_related = find_repository(cwd) == repository if repository else root.is_relative_to(cwd)
    folders = filter(None, (root, cwd if is_related else None, repository))
    return next((folder / "program.md" for folder in folders if (folder / "program.md").is_file()), None)


def _for_program(project: Project, file: Path) -> Starter:
    """Return a plan for the user's own program.md. If that leaves the eval in doubt, the plan fails at its baseline."""
    is_alone = all(each == file or each.name.startswith(".") for each in file.parent.iterdir())
    workdir = project.repository if project.repository and is_alone else file.parent
    guess, top = read_program(file, workdir), project.repository or workdir
    setup, prefix = _environment(top, workdir)
    if guess.command and not guess.command.startswith(("uv ", "poetry ")):
        guess = guess._replace(command=prefix + guess.command)
    problem: dict[str, Any] = {}
    if workdir != project.root:
        is_near = project.root.is_relative_to(top)
        problem["workdir"] = os.path.relpath(workdir, project.root) if is_near else str(workdir)
    if workdir != file.parent:
        problem["program_md"] = os.path.relpath(file, workdir)
    guessed: dict[str, Any] = {"eval_command": guess.command}
    if metric := guess.metric:
        guessed |= {"metric_regex": metric.regex} if metric.regex else {"metric": metric.name}
    guessed |= {"metric_direction": guess.direction, "mutable_files": guess.mutable}
    guessed = {key: value for key, value in guessed.items() if value}
    notes = ["", "Guessed from program.md:"] * bool(guessed)
    notes += [f'  "{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in guessed.items()]
    notes += ["", *_gaps(guess)]
    problem |= guessed | {"mutable_files": guess.mutable or ["**"]}
    advice = "Check fleet.json against what you meant."
    if unknown := " and ".join(key for key in ("eval_command", "metric_direction") if key not in guessed):
        todo = f"set {unknown} in fleet.json" + (f", and make eval_command: {guess.command}" if guess.command else "")
        problem["eval_command"] = f"echo {shlex.quote(f'This plan is unfinished: {todo}')} >&2; exit 1"
        advice = f"The plan is unfinished, and its eval fails until you {todo}."
    plan = {"config": {"setup": setup} if setup else {}, "problem": problem, **_SHORT_SEARCH}
    return Starter(f"attempts follow your own {os.path.relpath(file, project.cwd)}", plan, {}, tuple(notes), advice)


def _environment(top: Path, workdir: Path) -> tuple[str | None, str]:
    """Return the set-up of `workdir`, or else of the repository, and what makes a command in `workdir` use it."""
    folder = workdir if detect(workdir).setup else top
    if not (setup := detect(folder).setup):
        return None, ""
    prefix = "poetry run " if setup.startswith("poetry") else ""
    if setup.startswith(("uv sync", "python3 -m venv")):
        prefix = f". {os.path.relpath(folder / '.venv/bin/activate', workdir)} && "
    return setup if folder == top else f"cd {shlex.quote(os.path.relpath(folder, top))} && {setup}", prefix


def _gaps(guess: Guess) -> list[str]:
    """Say what a program.md did not tell, and which grants it may need. Only the user gives those."""
    gaps = []
    if not guess.command:
        choice = f"It names several: {some(guess.commands)}" if guess.commands else "It must print the metric"
        gaps.append(f"No one command was found for `eval_command`. {choice}.")
    if not guess.direction:
        gaps.append("No one goal was found for `metric_direction`, which is minimize or maximize.")
    if not guess.metric:
        gaps.append("No metric's name was found. Unless the eval prints one number, set `metric` or `metric_regex`.")
    if not guess.mutable:
        gaps.append("No files to edit were found, so all but the eval's may change. Narrow `mutable_files`.")
    elif set(guess.mutable) & set((guess.command or "").split()):
        gaps.append("The agent may edit the script that prints its score, so read each change that is kept.")
    if guess.home_folders:
        folders = json.dumps(guess.home_folders, ensure_ascii=False)
        gaps.append(f'Jobs do not see your home. If the eval needs it, add to `config`: "read": {folders}')
    if guess.names_a_gpu:
        gaps.append('Jobs get no GPU. If the eval needs one, add to `config`: "gpu": true')
    return gaps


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
