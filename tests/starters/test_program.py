"""`fleet init autoresearch` beside a program.md of the user's."""

import json

import pytest

from fleet.spec.load import load
from fleet.starters.program import Metric, read_program
from tests.support.command_line import call
from tests.support.git import make_repository, write

PROGRAM = """\
# Tagger

First check that `~/.cache/corpus/` is there, or have someone run `python3 prepare.py`.

**Allowed:**
- Edit `fit.py`, in any way.

**Not allowed:**
- Edit `data.py`. It loads the corpus.

Aim for the highest `f1`, and minimise clutter. A run takes the GPU for a minute, and ends with:

```
f1:      0.81
seconds: 60
```

Start it with `python3 fit.py > fit.log 2>&1`, then `grep f1 fit.log`.
"""
FILES = {"program.md": PROGRAM, "fit.py": "", "data.py": "", "prepare.py": "", "bench.py": "", "src/a.py": ""}


def guess(folder, program, **scripts):
    write(folder, FILES | {"program.md": program} | {f"{name}.py": text for name, text in scripts.items()})
    return read_program(folder / "program.md", folder)


@pytest.mark.parametrize(
    ("program", "command"),
    [
        ("Run `uv run fit.py | tee log`, or `uv run fit.py`.", "uv run fit.py"),
        ("```sh\r\n$ python3 fit.py --fast  # a minute\r\n```\r\n", "python3 fit.py --fast"),
        ("Try `python3 fit.py`, then `make test`. `python3 bench.py` judges it.", "python3 bench.py"),
        ("Run `python3 fit.py` or `python3 data.py`.", None),
        ("Never run `python3 bench.py`.", None),
        ("Run `python3 missing.py`.", None),
        ("Run `python3 fit.py <seed>`.", None),
        ("Run `python3 fit.py [options]`.", None),
        ("Run `python3 fit.py > log 2>&1 && python3 bench.py > out`.", "python3 fit.py > log 2>&1 && python3 bench.py"),
        ("Edit `fit.py`. Run `python3 fit.py`, then `python3 bench.py`.", None),
        ("Run `python3 bench.py --split test`. `python3 data.py` shows it.", "python3 bench.py --split test"),
        ("Run `N=1 timeout 60 python3 fit.py`. `python3 data.py` shows it.", None),
        ("```\nexport N=5  # quick\npython3 fit.py\n```", "export N=5 && python3 fit.py"),
        ("Never run this:\n```\npython3 bench.py\n```\nRun `python3 fit.py`.", "python3 fit.py"),
    ],
)
def test_the_eval_is_the_one_command_that_could_be_it(tmp_path, program, command):
    assert guess(tmp_path, program).command == command


@pytest.mark.parametrize(
    ("program", "script", "metric", "direction"),
    [
        ("Minimize **loss**.", 'print(f"loss = {x}")', Metric("loss", r"^loss =\s*(\S+)"), "minimize"),
        ("It prints `ops` (higher is better).", 'print(f"METRIC ops={x}")', Metric("ops", None), "maximize"),
        ("For `ops`, higher is better.", 'print(f"METRIC ops={x}")', Metric("ops", None), "maximize"),
        ("Maximise the score.", 'print(json.dumps({"score": x}))', Metric("score", None), "maximize"),
        ("Reduce `ms`. We log `mb` (lower is better).", 'print(f"METRIC ms={x}\\nMETRIC mb={y}")', None, None),
        ("Make the score go up. Keep diffs short: smaller is better.", "print(x)", None, None),
        ("It prints the seconds (lower is better).", "print(x)", None, "minimize"),
        ("Minimise the loss.", 'fit({"loss": "mse"})', None, None),
        ("Lower is better.", "print(x)", None, "minimize"),
        ("Raise it, and minimise the changes.", "print(x)", None, None),
        ("Do not maximise the score.", "print(x)", None, None),
        ("Time: lower is better. Accuracy: higher is better.", "print(x)", None, None),
        ("Minimise ms. Minimise mb.", 'print(f"METRIC ms={x}\\nMETRIC mb={y}")', None, None),
    ],
)
def test_the_goal_is_taken_only_where_there_is_one(tmp_path, program, script, metric, direction):
    found = guess(tmp_path, f"Run `python3 bench.py`. {program}", bench=script)
    assert (found.metric, found.direction) == (metric, direction)


@pytest.mark.parametrize(
    ("program", "mutable"),
    [
        ("Edit only fit.py and `src/`; don't change `data.py`.", ["fit.py", "src/"]),
        ("Improve `solve` in `fit.py`, but never edit `bench.py`.", ["fit.py"]),
        ("## Never\n1. Modify `data.py`\n\n## Always\n1. Modify `fit.py`", ["fit.py"]),
        ("## Off limits\n- Edit `data.py`\n\nEdit `fit.py`. If you change `bench.py`, it is void.", ["fit.py"]),
        ("Do not\nedit `data.py`.", []),
        ("Edit `missing.py`, `../fit.py` or `/etc/passwd`.", []),
    ],
)
def test_mutable_files_are_those_that_it_says_to_edit(tmp_path, program, mutable):
    assert guess(tmp_path, program).mutable == mutable


@pytest.mark.parametrize(
    ("cwd", "root", "lab"), [(".", ".", "."), (".", ".fleets/a", "."), (".", "../beside", "."), ("lab", "a", "lab")]
)
def test_the_plan_follows_the_program_and_says_what_it_guessed(tmp_path, cwd, root, lab):
    top = make_repository(tmp_path / "project", {f"{lab}/{name}": text for name, text in FILES.items()})
    said = call("init", "autoresearch", root, cwd=top / cwd).out
    plan = load((top / cwd / root).resolve(), cwd=tmp_path)
    problem = plan.problem
    assert (problem.workdir, problem.program, problem.mutable_files) == (top / lab, PROGRAM, ("fit.py",))
    assert (problem.eval_command[-1], problem.metric_direction) == ("python3 fit.py", "maximize")
    assert problem.metric_regex == r"^f1:\s*(\S+)"
    assert not (plan.access.read or plan.access.gpu or [*tmp_path.rglob("solution.py")])
    for told in ("Guessed from program.md", '"maximize"', '"read": ["~/.cache/corpus"]', '"gpu": true'):
        assert told in said


def test_a_program_alone_in_the_fleets_folder_is_about_the_repository(tmp_path):
    files = FILES | {"program.md": "Another.", ".fleets/a/program.md": PROGRAM, "requirements.txt": ""}
    top = make_repository(tmp_path / "project", files)
    call("init", "autoresearch", ".fleets/a", cwd=top)
    plan = load(top / ".fleets/a", cwd=top)
    assert (plan.problem.workdir, plan.problem.program) == (top, PROGRAM)
    assert plan.problem.eval_command[-1] == ". .venv/bin/activate && python3 fit.py"
    assert "requirements.txt" in plan.setup[-1]


@pytest.mark.parametrize(
    ("program", "todo"),
    [
        ("Do better.", "set eval_command and metric_direction in fleet.json"),
        ("Run `python3 bench.py`.", "set metric_direction in fleet.json, and make eval_command: python3 bench.py"),
    ],
)
def test_a_plan_in_doubt_stops_before_any_attempt(fleet, program, todo):
    write(fleet.root, {"program.md": program, "bench.py": "print(1)"})
    assert f"unfinished, and its eval fails until you {todo}" in call("init", "autoresearch", cwd=fleet.root).out
    plan = json.loads((fleet.root / "fleet.json").read_text())
    fleet.plan(**plan | {"config": {"provider": "command", "command": "true"}})
    assert "This plan is unfinished: set" in fleet("run", code=1).text
    assert fleet.status()["stop_reason"] == "baseline_failed"
