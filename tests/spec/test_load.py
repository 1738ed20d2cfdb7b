import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fleet.spec import keys, names
from fleet.spec.context import RecordedRepository
from fleet.spec.diagnostics import PlanError
from tests.spec.plans import fleet, research, worker

BUILDER, REVIEWER = worker("b", type="code-run"), worker("r", type="reviewer")


def test_defaults(folder):
    plan = folder.load(fleet(worker("a")))
    a = plan.workers["a"]
    assert (plan.name, plan.type, plan.in_worktrees, plan.repository) == ("project", "dag", False, None)
    assert (plan.max_concurrent, plan.max_budget_fleet, plan.stop_when, plan.resolver) == (
        5,
        None,
        None,
        None,
    )
    assert (a.type, a.provider, a.model, a.max_budget_usd, a.prompt) == (
        "read-only",
        "claude",
        "sonnet",
        1,
        "Do a.",
    )
    assert (a.timeout_seconds, a.idle_timeout_seconds, a.branch, a.untrusted) == (14400, 1800, None, None)
    assert [path.name for path in folder.root.iterdir()] == ["fleet.json"]


@pytest.mark.parametrize(
    ("plan", "type"),
    [
        (research(stop_when={"max_iterations": 2}), "autoresearch"),
        (fleet(BUILDER, REVIEWER, stop_when={}), "iterative"),
        (fleet(BUILDER, REVIEWER, config={"max_iterations": 2}), "iterative"),
        (fleet(worker("a", target_files="a.py")), "worktree"),
        (fleet(BUILDER, REVIEWER, stop_when=None, problem=""), "dag"),
    ],
)
def test_the_type_is_inferred(repo, plan, type):
    repo.write("program.md", "model.py")
    assert repo.load(plan).type == type


def test_typed_forms_read_as_clean_ones(folder):
    clean = fleet(
        worker("1", type="code-run", gpu=True, allow_ports=[80], env={"N": "2", "ON": "true"}),
        worker("b", depends_on=["1"], max_budget_usd=0.5, retries=2, model="opus"),
        type="dag",
    )
    typed = fleet(
        worker(1, type=" Orchestrator", gpu="True ", allow_ports="80", env={"N": 2, "ON": True}, status="done"),
        worker("b", depends_on=" 1", max_budget_usd=" 0.50", retries="2", model="Opus", check="", branch=None),
        **{"type": "DAG ", "$schema": "x", "_note": 1, "description": "x", "fleet_id": "x"},
        config={"max_budget_fleet": "null", "provider": None},
    )
    assert folder.load(typed) == folder.load(clean)


def test_keys_that_older_tools_never_read_get_a_warning(folder):
    plan = folder.load(fleet(worker("a", sandbox="x"), max_concurrent=2, config={"record": True}))
    places = {warning.partition(":")[0] for warning in plan.warnings}
    assert places == {"max_concurrent", "config.record", "workers[0].sandbox"}
    assert plan.max_concurrent == 5


def test_all_problems_come_at_once_with_their_places(folder):
    plan = fleet(
        worker("a", depends_on=["b"], retries=-1, modle="x", provider="claud"),
        worker("b", depends_on=["a"], max_turns=True, gate="x", env={"WORKER_ID": "x"}),
        worker("builder", depends_on=["bulder"], max_budget_usd="1,5", allow_hosts="https://example.com/"),
        worker("A"),
        worker("no/slash"),
        {"task": "nameless"},
        {"id": "mute"},
        fleet_name="a..b",
    )
    expected = {
        "workers[0].retries": "0 or more",
        "workers[0].modle": 'did you mean "model"?',
        "workers[0].provider": 'did you mean "claude"?',
        "workers[0].depends_on": "a -> b -> a",
        "workers[1].max_turns": "expected a number",
        "workers[1].gate": "belongs in config",
        "workers[1].env.WORKER_ID": "fleet sets WORKER_ID",
        "workers[2].depends_on": 'did you mean "builder"?',
        "workers[2].max_budget_usd": "expected a number",
        "workers[2].allow_hosts": "no scheme",
        "workers[3].id": "already the id of workers[0]",
        "workers[4].id": "not a usable name",
        "workers[5].id": "required",
        "workers[6].task": "no prompt",
        "fleet_name": "not a usable name",
    }
    refused = folder.refused(plan)
    assert refused.keys() == expected.keys()
    assert {place: text for place, text in refused.items() if expected[place] not in text} == {}


def test_a_problem_is_safe_to_print(folder):
    text = str(folder.error(fleet(worker("a", **{"\x1b[2J\n": 1}))))
    assert text.startswith("fleet.json has 1 problem:\n  workers[0].\\x1b[2J: unknown key\n    Fix: ")


@pytest.mark.parametrize(
    ("plan", "place"),
    [
        (fleet(BUILDER, config={"gate": "x"}), "config.gate"),
        (fleet(BUILDER, config={"setup": "x"}), "config.setup"),
        (fleet(BUILDER, config={"copy": ".env"}), "config.copy"),
        (fleet(BUILDER, base="main"), "base"),
        (fleet(worker("a", type="write", target_files="a"), type="dag"), "workers[0].target_files"),
        (fleet(worker("a", type="write", branch="a"), type="dag"), "workers[0].branch"),
    ],
)
def test_keys_for_worktrees_are_refused_in_place(repo, plan, place):
    assert list(repo.refused(plan)) == [place]
    assert repo.load(plan | {"repo": "."}).in_worktrees


@pytest.mark.parametrize(
    ("plan", "place"),
    [
        (fleet(), "workers"),
        (fleet(BUILDER, type="dagg"), "type"),
        (fleet(BUILDER, search={}), "search"),
        (fleet(BUILDER, config={"command": "x"}), "config.command"),
        (fleet(BUILDER, config={"max_budget_usd": 0}), "config.max_budget_usd"),
        (fleet(BUILDER, repo=".", config={"setup_inputs": "a"}), "config.setup_inputs"),
        (fleet(BUILDER, repo=".", base="--force"), "base"),
        (fleet(BUILDER, type="dag", stop_when={"max_seconds": 1}), "stop_when.max_seconds"),
        (fleet(BUILDER, REVIEWER, stop_when={"target_metric": 0}), "stop_when.target_metric"),
        (fleet(worker("a", role="reviewer")), "workers[0].role"),
        (fleet(worker("a", command="x")), "workers[0].command"),
        (fleet(worker("a", provider="command")), "workers[0].command"),
        (fleet(worker("a", provider="command", command="x", deny_tools="web")), "workers[0].deny_tools"),
        (fleet(worker("a", outputs="a.md")), "workers[0].outputs"),
        (fleet(worker("a", type="write", outputs="../a.md")), "workers[0].outputs"),
        (fleet(worker("a", env={"VERSION": 3.10})), "workers[0].env.VERSION"),
        (fleet(worker("a", check="make\u00a0test")), "workers[0].check"),
        (fleet(worker("a", model="-x")), "workers[0].model"),
        (fleet(worker("a", provider="codex", type="read-only", deny_tools="nonesuch")), "workers[0]"),
        (fleet(worker("a", type="reviewer", target_files="a")), "workers[0].target_files"),
        (fleet(worker("a", target_files="a", hide_repo=True)), "workers[0].hide_repo"),
        (fleet(worker("a", target_files="../a")), "workers[0].target_files"),
        (fleet(worker("a", target_files="{item}/")), "workers[0].target_files"),
        (fleet(worker("a"), type="worktree"), "workers[0].target_files"),
        (fleet(worker("a", task="x" * (2 * 1024 * 1024 + 1))), "workers[0].task"),
        (fleet(*[{}] * 5001), "workers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(repo, plan, place):
    assert list(repo.refused(plan)) == [place]


def test_a_worker_wins_over_the_fleet(folder):
    config = {"model": "haiku", "fallback_model": "opus", "command": "run", "budget_per_iter": 3}
    config |= {"env": {"A": "1"}, "pass_env": ["P"], "timeout_seconds": 9, "check": ["make", "test"]}
    plan = folder.load(
        fleet(
            worker("plain", outputs="result.md"),
            worker("own", model="opus", max_budget_usd=4, env={"B": ""}, pass_env=[], timeout_seconds=0),
            worker("other", provider="codex", max_budget_usd=4, max_budget_per_iter=5),
            {"id": "script", "provider": "command", "max_budget_usd": 1},
            config=config,
        )
    )
    plain, own, other, script = plan.workers.values()
    assert (plain.model, plain.fallback_model, plain.command, plain.max_budget_usd) == (
        "haiku",
        "opus",
        None,
        3,
    )
    assert (plain.access, plain.check, plain.timeout_seconds) == (plan.access, ("make", "test"), 9)
    assert (own.fallback_model, own.max_budget_usd, own.timeout_seconds) == (None, 4, None)
    assert (own.access.env, own.access.pass_env) == ({"B": ""}, ())
    assert (other.model, other.fallback_model, other.max_budget_usd) == (None, None, 5)
    assert (script.type, script.command, script.model) == ("code-run", ("sh", "-c", "run"), None)
    assert (script.max_budget_usd, script.idle_timeout_seconds, script.prompt) == (0, None, "")
    assert [warning.partition(":")[0] for warning in plan.warnings] == ["workers[3].max_budget_usd"]


@pytest.mark.parametrize(("config", "cap"), [({}, 0.3), ({"max_concurrent": 2}, 0.45), ({"max_concurrent": 1}, 0.9)])
def test_default_caps_share_the_lowest_fleet_cap(folder, config, cap):
    workers = [worker("a"), worker("b"), worker("set", max_budget_usd=7), worker("last", depends_on="a")]
    workers.append(worker("free", provider="command", command="true"))
    plan = folder.load(fleet(*workers, config={"max_budget_fleet": 5, "cost_cap_usd": 0.9, **config}))
    assert plan.max_budget_fleet == 0.9
    assert [w.max_budget_usd for w in plan.workers.values()] == pytest.approx([cap, cap, 7, cap, 0])


def test_the_prompt_file_wins_and_arrives_unchanged(folder):
    folder.write("workers/a/prompt.md")
    (folder.root / "workers/a/prompt.md").write_bytes("Grüße {item}\r\n".encode("utf-16"))
    a = folder.load(fleet(worker("a"))).workers["a"]
    assert (a.prompt, a.task) == ("Grüße {item}\r\n", "Do a.")


def test_where_the_repository_comes_from(folder, tmp_path):
    plan = fleet(worker("a", target_files="a"))
    for name in ("current", "named"):
        (tmp_path / name / "sub").mkdir(parents=True)
        (tmp_path / name / ".git").write_text("gitdir: elsewhere")
    cwd = tmp_path / "current" / "sub"
    assert "needs a git repository" in folder.refused(plan)["repo"]
    assert "not a git repository" in folder.refused(plan | {"repo": "."}, cwd=cwd)["repo"]
    assert folder.load(plan, cwd=cwd).repository == tmp_path / "current"
    assert folder.load(fleet(BUILDER), cwd=cwd).repository is None
    (folder.root / ".git").mkdir()
    assert folder.load(plan, cwd=cwd).repository == folder.root
    assert folder.load(plan | {"repo": "../named/sub"}, cwd=cwd).repository == tmp_path / "named"


def test_a_recorded_repository_beats_a_planted_one(repo, tmp_path):
    assert repo.load(fleet(BUILDER), recorded=RecordedRepository(None)).repository is None
    assert repo.load(fleet(BUILDER, repo="."), recorded=RecordedRepository(tmp_path)).repository == tmp_path
    assert "fleet reset" in repo.refused(fleet(BUILDER, repo="~"), recorded=RecordedRepository(repo.root))["repo"]


def test_the_home_folder_is_no_workspace(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert folder.load(fleet(BUILDER)).workspace == folder.root
    (tmp_path / ".git").mkdir()
    assert "home folder" in folder.refused(fleet(BUILDER))["fleet.json"]
    assert folder.load(fleet(BUILDER, repo="~")).in_worktrees


def test_branches_and_the_resolver(repo):
    repo.write("src/a.py")
    plan = repo.load(fleet(worker("a", target_files="src"), worker("b", target_files="b", branch="x/y"), REVIEWER))
    assert [w.branch for w in plan.workers.values()] == ["fleet/project/workers/a", "x/y", None]
    assert plan.workers["a"].target_files == ("src/",)
    assert (plan.resolver.id, plan.resolver.type, plan.resolver.max_budget_usd) == ("resolve", "code-run", 1)
    assert repo.load(fleet(worker("resolve", target_files="a"))).resolver.id.startswith("resolve-")
    scripted = fleet(worker("a", target_files="a", command="true"), config={"provider": "command"})
    assert repo.load(scripted).resolver is None


@pytest.mark.parametrize("branch", ["x/y", "X/y", "x", "x/y/z", "fleet/project/result", "fleet", "a b", "-a"])
def test_branches_that_clash_are_refused(repo, branch):
    plan = fleet(worker("a", target_files="a", branch="x/y"), worker("b", target_files="b", branch=branch))
    assert list(repo.refused(plan)) == ["workers[1].branch"]


@pytest.mark.parametrize(
    "name",
    ["a/b", "é", "a@b", "a.b", "a.", "a.lock", "a.lock/b", "a/.b", "a//b", "a..b", "a@{", "HEAD", "a~", "a/"],
)
def test_branch_names_are_judged_as_git_judges_them(name):
    verdict = subprocess.run(["git", "check-ref-format", "--branch", name], capture_output=True, cwd="/")
    assert names.is_branch(name) == (verdict.returncode == 0)


@pytest.mark.parametrize(("name", "expected"), [("My.Fleet", "My.Fleet"), ("my 'Café' #(", "my-cafe")])
def test_a_folder_gives_the_default_name(name, expected):
    assert names.from_folder(name) == expected
    assert names.is_name(names.from_folder("艦隊"))


def test_overlap_is_refused_unless_a_dependency_orders_it(repo):
    first, second = worker("a", target_files="src/*.py"), worker("b", target_files="**/main.*")
    assert '"src/main.py"' in repo.refused(fleet(first, second))["workers[1].target_files"]
    between = worker("m", type="read-only", depends_on="b")
    assert list(repo.load(fleet(first | {"depends_on": "m"}, between, second)).workers) == ["b", "m", "a"]


def test_the_largest_chain_loads(repo):
    chain = [worker(f"w{n}", target_files="src/", depends_on=[f"w{n + 1}"]) for n in range(4999)]
    plan = repo.load(fleet(*chain, worker("w4999", target_files="src/")))
    assert list(plan.workers) == [f"w{n}" for n in reversed(range(5000))]


junk = st.sampled_from(
    [None, True, -1, 0, 2, 1.5, 1e300, "", "a", "*", "~nobody/x", "[", "{a,", "..", "/", "x" * 300, "command"]
) | st.sampled_from([[], ["a", "a"], [[]], [{}], [None], {}, {"glob": "**"}, {"glob": 1}, {"$ref": "#"}, {"a": []}])


def junk_for(model):
    return st.dictionaries(st.sampled_from(model.names()), junk, max_size=2)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(junk_for(keys.File), junk_for(keys.Config), junk_for(keys.WorkerKeys), junk_for(keys.ProblemKeys))
def test_any_values_give_a_plan_or_problems(repo, top, config, own, problem):
    repo.write("program.md", "model.py")
    for plan in (fleet(BUILDER | own, REVIEWER, repo="."), research(problem)):
        try:
            assert repo.load(plan | {"config": config} | top).workers
        except PlanError as error:
            assert error.problems
