"""No bound in dollars is promised for a model with no known price."""

import json

import pytest

from tests.support.fakes import answer, fake_claude
from tests.support.fleets import scripted
from tests.support.git import make_repository, write

PI_MODELS = {"providers": {"own": {"baseUrl": "http://localhost:1", "models": [{"id": "free", "cost": {"input": 0}}]}}}


def agent(id, provider, model=None, **keys):
    return {"id": id, "task": "Look.", "provider": provider, "model": model, **keys}


def test_validate_names_each_unpriced_model_and_gives_no_bound(fleet):
    write(
        fleet.home, {".codex/config.toml": 'model = "from-settings"\n', ".pi/agent/models.json": json.dumps(PI_MODELS)}
    )
    models = {name: f"own/{name}-local" for name in ("claude", "codex", "gemini", "pi")} | {"opencode": "openai/new"}
    fleet.plan(
        *(agent(name, name, model) for name, model in models.items()),
        agent("default", "codex"),
        agent("fallback", "claude", fallback_model="spare"),
        agent("remapped", "claude", "haiku", env={"ANTHROPIC_DEFAULT_HAIKU_MODEL": "tiny"}),
        config={"max_budget_fleet": 7},
    )
    done = fleet("validate")
    assert "Worst-case cost: unknown" in done.stdout and "$" not in done.stdout
    for id in (*models, "default", "fallback", "remapped"):
        assert f"(of {id}) has no known price" in done.stderr
    facts = json.loads(fleet("validate", "--json").stdout)
    assert facts["worst_case_cost"] is None and len(facts["warnings"]) == 8


def test_the_bound_stays_where_each_model_has_a_price(fleet):
    write(fleet.home, {".pi/agent/models.json": json.dumps(PI_MODELS)})
    priced = [
        *(("claude", model) for model in (None, "opus[1m]", "claude-sonnet-4-5", "claude-sonnet-4-19")),
        *(("codex", model) for model in (None, "gpt-5.5")),
        *(("gemini", model) for model in ("auto", "gemini-2.5-pro")),
        *(("pi", model) for model in ("own/free", "openai/gpt-5.5")),
        ("opencode", "anthropic/claude-sonnet-4-5"),
    ]
    fleet.plan(*(agent(f"w{n}", *each) for n, each in enumerate(priced)), scripted("script", "true"))
    facts = json.loads(fleet("validate", "--json").stdout)
    assert (facts["worst_case_cost"], facts["warnings"]) == (len(priced), [])


@pytest.mark.parametrize("flag", ["--dry-run", "--yes"])
def test_a_launch_warns_too(fleet, flag):
    fake_claude(fleet, answer())
    text = fleet.plan(agent("w", "claude", "house-model"))("run", flag).text
    assert "house-model (of w) has no known price" in text and "$1.00" not in text


def test_the_bound_says_what_it_leaves_out(fleet, tmp_path):
    repo = str(make_repository(tmp_path / "repo"))
    text = fleet.plan(agent("w", "claude", target_files=["x"]), repo=repo)("validate").stdout
    assert "Worst-case cost: $1.00\n" in text and "responses in flight" in text and "merge --resolve" in text
    assert fleet.plan(scripted("w", "true"))("validate").stdout.endswith("Worst-case cost: $0.00\nThe plan is valid.\n")


def test_the_warning_for_claude_says_what_can_happen(fleet):
    assert "can spend more than its cap" in fleet.plan(agent("w", "claude", "house-model"))("validate").stderr
