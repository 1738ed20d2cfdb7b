import pytest

from fleet.agents import PROVIDERS
from fleet.runner.sensitive_env import provider_environ
from fleet.spec.commands import named_scripts
from fleet.spec.cost import worst_case_cost
from fleet.spec.grants import approval_reason, grants
from tests.spec.plans import fleet, research, worker

SCOUT = worker("scout", type="research")


def test_each_grant_is_a_line_that_says_who_gets_it(repo):
    repo.write("data/x", "notify.sh")
    config = {"pass_env": "TOKEN", "setup": "npm ci\nnpm run build", "copy": ".env"}
    own = worker("b", pass_env=[], read="data", write="data/x", allow_hosts="Mirror.test", allow_ports=5432)
    plan = repo.load(fleet(worker("a"), own, repo=".", config=config, on_complete_hook="sh notify.sh"))
    assert grants(plan) == [
        "pass_env TOKEN: for worker a, set-up, merge --resolve",
        f"read {repo.root}/data: for worker b",
        f"write {repo.root}/data/x: for worker b",
        "allow_hosts mirror.test: for worker b",
        "allow_ports 5432: for worker b",
        r"setup `'npm ci\nnpm run build'`: runs in the sandbox, with public network",
        "copy .env: ignored files, into every worktree",
        "on_complete_hook `sh notify.sh`: runs as you, outside the sandbox",
    ]
    assert plan.hook_files == (repo.root / "notify.sh",)


def test_worktreeinclude_is_a_grant_where_it_applies(repo):
    repo.write(".worktreeinclude", text="# secrets\n.env\n")
    assert grants(repo.load(fleet(worker("a"), repo="."))) == [
        "copy .env (.worktreeinclude): ignored files, into every worktree"
    ]
    assert grants(repo.load(fleet(worker("a"), repo=".", config={"copy": []}))) == []
    assert grants(repo.load(fleet(worker("a")))) == []


def test_a_file_from_elsewhere_that_goes_into_a_prompt_is_a_grant(repo, tmp_path):
    """Any JSON object is a schema, so a login file would do as one."""
    repo.write("../home/login.json", "schema.json", text='{"token": "canary"}')
    repo.write("brief.md", "workers/plain/prompt.md", "workers/near/x", "workers/far/x", "train.py")
    (repo.root / "workers/near/prompt.md").symlink_to("../../brief.md")
    (repo.root / "workers/far/prompt.md").symlink_to(tmp_path / "home/login.json")
    problem = {"eval_command": "true", "mutable_files": "train.py"}

    asked = [f"read {tmp_path}/home/login.json: its text goes into a prompt"]
    assert grants(repo.load(fleet(worker("far")))) == asked
    assert grants(repo.load(fleet(worker("a", output_schema="~/login.json")))) == asked
    assert grants(repo.load({"problem": problem | {"program_md": "~/login.json"}})) == asked

    assert grants(repo.load({"problem": problem | {"program_md": "brief.md"}})) == []
    plan = repo.load(fleet(worker("plain"), worker("near", output_schema="schema.json")))
    assert grants(plan) == [] and plan.prompt_files == (repo.root / "brief.md", repo.root / "schema.json")


def test_many_workers_share_a_line_that_changes_with_any_of_them(folder):
    def lines(items):
        return grants(folder.load(fleet(worker("w", for_each=items, pass_env="TOKEN"))))

    items = [f"i{n}" for n in range(120)]
    (line,) = lines(items)
    assert line.startswith("pass_env TOKEN: for 120 workers")
    assert lines(items[::-1]) == [line]
    assert lines([*items[:-1], "other"]) != [line]


@pytest.mark.parametrize("key", ["read", "write"])
@pytest.mark.parametrize("path", ["/", "~", "~/..", "/tmp", "to-home", ".fleet", ".fleet/run", "missing"])
def test_a_path_that_would_defeat_the_sandbox_is_refused(folder, tmp_path, key, path):
    folder.write(".fleet/run/x", "../home/cache/x")
    (folder.root / "to-home").symlink_to(tmp_path / "home")
    assert list(folder.refused(fleet(worker("a"), config={key: path}))) == [f"config.{key}"]
    plan = folder.load(fleet(worker("a"), config={key: "~/cache"}))
    assert getattr(plan.access, key) == (tmp_path / "home/cache",)


@pytest.mark.parametrize("path", ["fleet.json", "workers/b", "shared", ".git", ".git/hooks"])
def test_fleets_own_files_and_git_may_be_granted_only_for_reading(folder, path):
    folder.write("workers/b/x", "shared/cache/x", ".git/hooks/x")
    assert list(folder.refused(fleet(worker("a", write=path)))) == ["workers[0].write"]
    assert folder.load(fleet(worker("a", read=path, write=[".", "shared/cache"])))


@pytest.mark.parametrize(
    "name",
    [
        *("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "PI_CODING_AGENT_DIR", "HOME"),
        *("CLAUDE_CODE_USE_BEDROCK", "AWS_PROFILE", "CLOUD_ML_REGION", "GOOGLE_APPLICATION_CREDENTIALS"),
        *("XDG_CONFIG_HOME", "https_proxy", "NODE_OPTIONS", "NODE_EXTRA_CA_CERTS", "PATH", "NEW_VENDOR_BASE_URL"),
    ],
)
def test_a_variable_that_steers_an_agent_is_a_grant_for_that_value(folder, name):
    def lines(value):
        return grants(folder.load(fleet(worker("a"), scripted, config={"env": {name: value}})))

    scripted = worker("b", provider="command", command="true")
    assert lines("/x") == [f"env {name}=/x: can redirect the model's traffic and your login, for worker a"]
    assert lines("/y") != lines("/x")


def test_a_new_providers_variables_are_grants_and_no_provider_sees_any_other(folder, monkeypatch):
    env = {"NOVA_PROFILE": "x", "DATABASE_URL": "y", "NODE_ENV": "test", "PIP_NO_INPUT": "1"}
    plan = folder.load(fleet(worker("a", env=env)))
    assert (grants(plan), provider_environ({"OWN": "z"}, env)) == ([], {"OWN": "z"})
    monkeypatch.setitem(PROVIDERS, "nova", "")
    assert [line.partition(":")[0] for line in grants(plan)] == ["env NOVA_PROFILE=x"]
    assert provider_environ({"OWN": "z"}, env) == {"OWN": "z", "NOVA_PROFILE": "x"}


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("./notify done > out/log", ["notify"]),
        ("A=1 env python3 -u tools/a.py report.md && bash -e b", ["tools/a.py", "b"]),
        ("cd sub; . ./env.sh\nuv run x.py", ["sub/env.sh", "sub/x.py"]),
        ('"$FLEET_ROOT/hook" | timeout 5 node a.js', ["hook", "a.js"]),
        ("echo a/b > c.sh; cp report.md ~/x; python -m http.server; sh -c 'a b'; $EDITOR/x; sh <<END", []),
    ],
)
def test_a_commands_scripts_are_told_from_its_data(tmp_path, command, scripts):
    assert list(named_scripts(("sh", "-c", command), tmp_path)) == [tmp_path / name for name in scripts]


def labels(plan):
    return {id: worker.untrusted for id, worker in plan.workers.items() if worker.untrusted}


def test_the_label_follows_dependencies(folder):
    plan = folder.load(fleet(SCOUT, worker("a", depends_on="scout"), worker("b", depends_on="a"), worker("c")))
    downstream = "depends on research worker scout"
    assert labels(plan) == {"scout": "reads the web", "a": downstream, "b": downstream}


def test_the_label_follows_rounds(folder):
    workers = SCOUT, worker("a", type="write")
    assert labels(folder.load(fleet(*workers, worker("review"), type="iterative"))).keys() == {
        "scout",
        "a",
        "review",
    }
    # The reviewer depends on no labelled worker, but it reads the diff of one, and `a` builds on it in the next round.
    copier = worker("copier", type="write", depends_on="scout")
    apart = fleet(*workers, copier, worker("review", depends_on="a"), type="iterative")
    assert labels(folder.load(apart)).keys() == {"scout", "a", "copier", "review"}
    assert not labels(folder.load(fleet(worker("a", type="write"), worker("review"), type="iterative")))


def test_an_untrusted_repository_labels_those_who_see_it(folder):
    blind = worker("blind", hide_repo=True)
    told = worker("told", hide_repo=True, depends_on="a")
    assert labels(folder.load(fleet(worker("a"), blind, told, config={"trust_repo": False}))).keys() == {
        "a",
        "told",
    }


@pytest.mark.parametrize("shell", [{"type": "code-run"}, {"provider": "command", "command": "x"}])
def test_refuse_forbids_a_labelled_shell(folder, shell):
    config = {"untrusted_input": "refuse"}
    plan = fleet(SCOUT, worker("a", depends_on="scout", **shell), config=config)
    assert list(folder.refused(plan)) == ["workers[1]"]
    assert folder.load(fleet(SCOUT, worker("a", **shell), worker("b", depends_on="scout"), config=config))


@pytest.mark.parametrize(
    ("keys", "policy", "sandboxed", "reason"),
    [
        ({}, "label", True, None),
        ({"read": "."}, "label", True, None),
        ({"type": "write", "pass_env": "A"}, "approve", False, None),
        ({"depends_on": [], "pass_env": "A"}, "approve", False, None),
        ({}, "label", False, "no sandbox"),
        ({}, "approve", True, '"approve"'),
        ({"pass_env": "A"}, "label", True, "pass_env"),
        ({"write": "."}, "label", True, "write"),
        ({"allow_hosts": "a.test", "allow_ports": 1}, "label", True, "allow_hosts and allow_ports"),
    ],
)
def test_who_waits_for_approval(folder, keys, policy, sandboxed, reason):
    builder = worker("a", type="code-run", depends_on="scout") | keys
    plan = folder.load(fleet(SCOUT, builder, config={"untrusted_input": policy}))
    found = approval_reason(plan, plan.workers["a"], sandboxed)
    assert found.endswith(reason) if reason else found is None


@pytest.mark.parametrize(
    ("plan", "cost"),
    [
        (fleet(worker("a", retries=2), worker("b", max_budget_usd=0.5)), 3.5),
        (fleet(worker("a", retries=2), config={"max_budget_fleet": 2}), 2),
        (fleet(worker("a", provider="command", command="x"), config={"max_budget_fleet": 2}), 0),
        (fleet(worker("a"), worker("review"), stop_when={"max_iterations": 3}), 3 * (2 + 2 * 2)),
        (research(stop_when={"max_iterations": 7}), 7 + 2),
    ],
)
def test_worst_case_cost(folder, plan, cost):
    folder.write("program.md", "model.py")
    assert worst_case_cost(folder.load(plan)) == cost
