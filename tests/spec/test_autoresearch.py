import pytest

from fleet.spec.cost import worst_case_cost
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


def test_limits_are_numbers_or_percentages(lab):
    limits = {"rss": {"max": "105 %"}, "accuracy": {"min": "0.91", "max": 1}, "_note": "a comment"}
    plan = lab.load(research({"metric": "time", "constraints": limits, "keep_artifacts": "best"}))
    assert plan.problem.constraints == (
        ("rss", True, 105, True),
        ("accuracy", False, 0.91, False),
        ("accuracy", True, 1, False),
    )
    assert not plan.warnings


@pytest.mark.parametrize(
    ("problem", "place", "told"),
    [
        ({"metric": "a\nb"}, "metric", "as the eval prints it"),
        ({"metric": "a", "metric_regex": "a: (.+)"}, "metric", "each say how"),
        ({"constraints": ["rss"]}, "constraints", '{"max": "105%"}'),
        ({"constraints": {"rss": 200}}, "constraints", '{"rss": {"max": "105%"}}'),
        ({"constraints": {"rss": {}}}, "constraints.rss", "sets no limit"),
        ({"constraints": {"": {"max": 1}}}, "constraints", "no name of a metric"),
        ({"constraints": {"rss": {"min": 2, "max": 1}}}, "constraints.rss", "swap them"),
        *(
            ({"constraints": {"rss": {"max": bad}}}, "constraints.rss.max", '"105%"')
            for bad in ("200 MB", "+5%", "-5%", "nan", True)
        ),
        ({"keep_artifacts": True}, "keep_artifacts", "best, keeps"),
        ({"lanes": 2}, "lanes", "a list of agents"),
        ({"lanes": [{"id": "a"}, {"id": "A"}]}, "lanes[1].id", "another lane"),
        ({"lanes": [{"id": "../a"}]}, "lanes[0].id", "not a usable name"),
        ({"lanes": [{"read": "/etc"}]}, "lanes[0].read", "belongs in config"),
        ({"lanes": [{"model_api": "anthropic"}]}, "lanes[0].model_api", "does nothing"),
        ({"lanes": [{"provider": "command"}]}, "lanes[0].command", "needs a command"),
        ({"lanes": [{"provider": "command", "command": "go {input.x}"}]}, "lanes[0].command", "$FLEET_INPUT_X"),
    ],
)
def test_a_bad_metric_constraint_or_lane_is_refused_with_the_fix(lab, problem, place, told):
    ((where, said),) = lab.refused(research(problem, inputs={"x": {"default": "1"}})).items()
    assert where.startswith(f"problem.{place}") and told in said


@pytest.mark.parametrize(
    ("problem", "told"),
    [
        ({"constraints": {"rss": {"max": "5%"}}}, '"105%" allows 5% more'),
        ({"constraints": {"accuracy": {"min": "1%"}}}, '"99%" allows 1% less'),
        ({"lanes": ["a", "b", "c"]}, "lanes[2]: it gets no turn"),
        ({"lanes": ["Try {item}"]}, "no item is filled in"),
        ({"lanes": ["Try {input.y}"]}, "does not declare that name"),
    ],
)
def test_a_limit_or_lane_that_is_probably_a_mistake_gets_a_warning(lab, problem, told):
    (warning,) = lab.load(research(problem, inputs={"x": {"default": "1"}}, stop_when={"max_iterations": 2})).warnings
    assert told in warning


def test_artifacts_are_not_kept_behind_a_link(lab, tmp_path):
    (lab.root / "artifacts").symlink_to(tmp_path)
    assert "a file or a link" in lab.refused(research({"keep_artifacts": "best"}))["problem.keep_artifacts"]
    assert lab.load(research()).problem.keep_artifacts is None


def test_lanes_share_the_fleets_grants_and_label_and_each_counts_in_the_worst_case(lab):
    own = {"id": "own", "provider": "command", "command": "go", "model_api": "anthropic", "max_budget_usd": 3}
    lanes = {"lanes": ["Mind {input.x}.", own, {"provider": "command", "command": "free"}]}
    config = {"allow_hosts": "example.com", "max_budget_usd": 2, "retries": 0}
    top = {"inputs": {"x": {"default": "memory"}}, "stop_when": {"max_iterations": 7}}
    plan = lab.load(research(lanes, config=config, **top))
    first, second, third = workers = [plan.workers[lane.worker] for lane in plan.problem.lanes]
    assert (first.prompt, second.model_api, third.id) == ("Make it fast.\n\nMind memory.", "anthropic", "experiment-3")
    assert all(each.access.allow_hosts == ("example.com",) and each.untrusted for each in workers)
    assert worst_case_cost(plan) == 3 * 2 + 2 * 3 + 2 * 2  # the last is for two searches
    refused = lab.refused(research(lanes, config={"untrusted_input": "refuse"}, **top))
    assert list(refused) == [f"problem.lanes[{n}]" for n in range(3)]
