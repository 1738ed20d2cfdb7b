import pytest

from tests.spec.plans import research, worker


@pytest.fixture
def lab(folder):
    folder.write("program.md", text="Make it fast.")
    folder.write("eval.py", "model.py")
    return folder


def test_defaults(lab):
    plan = lab.load(research({"workdir": ""}))
    problem = plan.problem
    assert (plan.in_worktrees, plan.repository, plan.workspace) == (True, None, lab.root)
    assert (plan.max_concurrent, plan.stop_when.max_iterations, problem.plateau_threshold) == (1, 50, 3)
    assert (problem.mutable_files, problem.protected_files) == (("**",), ("program.md", "eval.py"))
    assert (problem.results_file, problem.eval_repeats) == (lab.root / "results.tsv", None)
    experiment, search = plan.workers["experiment"], plan.workers["search"]
    assert (experiment.type, experiment.prompt, experiment.branch) == ("code-run", "Make it fast.", None)
    assert search.type == "research"
    assert "search" in experiment.untrusted


def test_without_search_nothing_is_untrusted(lab):
    config = {"untrusted_input": "refuse", "max_concurrent": 4, "max_budget_fleet": 2}
    assert "turn search off" in lab.refused(research(config=config))["config"]
    plan = lab.load(research({"eval_repeats": "3"}, config=config, search={"enabled": False}))
    assert [(w.id, w.untrusted, w.max_budget_usd) for w in plan.workers.values()] == [("experiment", None, 0.5)]
    assert (plan.problem.plateau_threshold, plan.problem.eval_repeats) == (None, 3)


def test_a_search_that_cannot_work_is_refused_with_the_fix(lab):
    config = {"deny_tools": "web"}
    assert '"enabled": false' in lab.refused(research(config=config))["search"]
    assert list(lab.load(research(config=config, search={"enabled": False})).workers) == ["experiment"]


def test_the_program_is_looked_for_in_workdir_first(lab):
    lab.write("code/main.c", "code/.git/HEAD")
    plan = lab.load(research({"workdir": "code"}))
    assert (plan.problem.program, plan.problem.protected_files) == ("Make it fast.", ("eval.py",))
    assert plan.repository == lab.root / "code"
    lab.write("code/program.md", text="Nearer.")
    assert lab.load(research({"workdir": "code"})).problem.program == "Nearer."
    assert lab.load(research(repo="code")).problem.workdir == lab.root / "code"
    assert "outside" in lab.refused(research({"workdir": "."}, repo="code"))["problem.workdir"]


@pytest.mark.parametrize(
    ("problem", "protected"),
    [
        (
            {"eval_command": "./eval.py --data='my [1].csv'|tail -1>>results.tsv"},
            {"eval.py", r"my \[1\].csv"},
        ),
        ({"eval_command": ["bash", "-c", "cd t && pytest x.py::fast"]}, {"t/x.py"}),
        ({"holdout_command": ["python", "t/x.py"], "protected_files": "t"}, {"eval.py", "t/x.py", "t/"}),
        ({"run_command": "python model.py"}, {"eval.py", "model.py"}),
        ({"run_command": "python model.py", "mutable_files": "*.py"}, {"eval.py"}),
        ({"mutable_file": "./eval.py"}, set()),
        ({"eval_command": "make bench", "check_command": "cd t && npm test"}, {"Makefile", "t/package.json"}),
        ({"eval_command": "make bench", "mutable_files": ["Makefile", "*.py"]}, set()),
        ({"eval_command": "python3 -m t.x", "check_command": "pytest -m model"}, {"t/x.py"}),
        ({"eval_command": "cc x.c && ./a.out && sh on-another-branch.sh"}, {"on-another-branch.sh"}),
    ],
)
def test_what_is_protected(lab, problem, protected):
    lab.write("my [1].csv", "t/x.py", "results.tsv", "README", "Makefile", "t/package.json")
    assert set(lab.load(research(problem)).problem.protected_files) == {"program.md", *protected}


def test_something_must_be_mutable(lab):
    both = {"eval_command": "python eval.py model.py"}
    for problem in (both, {"mutable_files": "model.py", "protected_files": "*.py"}):
        assert "is mutable" in lab.refused(research(problem))["problem.mutable_files"]
    for mutable in ("model.py", "new.py", "new/"):
        assert lab.load(research(both | {"mutable_files": mutable})).problem.mutable_files == (mutable,)


@pytest.mark.parametrize(
    ("plan", "place"),
    [
        ({"type": "autoresearch"}, "problem"),
        ({"problem": {}}, "problem.eval_command"),
        (research({"eval_command": 5}), "problem.eval_command"),
        (research({"workdir": "nowhere"}), "problem.workdir"),
        (research({"workdir": "~"}), "problem.workdir"),
        (research({"program_md": "other.md"}), "problem.program_md"),
        (research({"metric_regex": "(a)(b)"}), "problem.metric_regex"),
        (research({"metric_regex": "("}), "problem.metric_regex"),
        (research({"results_file": "../r.tsv"}), "problem.results_file"),
        (research({"results_file": "fleet.json"}), "problem.results_file"),
        (research({"eval_repeats": 0}), "problem.eval_repeats"),
        (research(workers=[worker("a")]), "workers"),
        (research(config={"gate": "x"}), "config.gate"),
        (research(config={"provider": "command"}), "config.command"),
        (research(stop_when={"reviewer_lgtm_count": 1}), "stop_when.reviewer_lgtm_count"),
    ],
)
def test_refusals(lab, plan, place):
    assert list(lab.refused(plan)) == [place]
