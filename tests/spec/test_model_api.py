"""The keys `model_api`, `price` and `gateway`."""

import pytest

from fleet.agents.prices import Price
from fleet.engine.request import account
from fleet.lifecycle.limits import other_changes, with_limits_of
from fleet.spec.cost import worst_case_cost
from fleet.spec.grants import approval_reason, grants
from fleet.views import plan as view

PRICE = {"input": 3, "output": 15}
COMMAND = {"provider": "command", "command": 'agent --model "$FLEET_MODEL"'}
PROGRAM = {**COMMAND, "model_api": "anthropic"}


def plan(*workers, **config):
    return {"config": config, "workers": [{"id": "abcdef"[n], "task": "t", **keys} for n, keys in enumerate(workers)]}


def test_a_program_with_an_api_has_a_cap_turns_and_an_account_and_a_plain_command_has_none(folder):
    loaded = folder.load(plan({}, {}, {"model_api": "none"}, **PROGRAM, max_turns=7, max_budget_fleet=1.5))
    program, plain = loaded.workers["a"].request, loaded.workers["c"].request
    assert (program.model_api, program.gateway, program.cap, program.max_turns) == ("anthropic", True, 0.75, 7)
    assert (plain.model_api, plain.gateway, plain.cap, plain.max_turns) == (None, False, 0, 0)
    assert [account(loaded.workers[id]) for id in "ac"] == ["command (anthropic)", "command"]
    assert worst_case_cost(loaded) == 1.5 and not loaded.warnings


def test_every_kind_of_agent_may_be_a_program_and_each_is_a_grant(repo):
    other = {**COMMAND, "model_api": "openai", "price": PRICE}
    worker = {"target_files": ["x"], "candidates": [{}, {"provider": "codex"}, other], "judge": other, "review": {}}
    loaded = repo.load(plan(worker, **PROGRAM) | {"final_review": other})
    apis = {each.id: each.model_api for each in (*loaded.job_owners, loaded.resolver)}
    assert apis == {
        **dict.fromkeys(("a-1", "a-review", "final-fix", "resolve"), "anthropic"),
        **dict.fromkeys(("a-3", "a-judge", "final-review"), "openai"),
        "a-2": None,
    }
    anthropic, openai = grants(loaded)
    assert anthropic.startswith("model_api anthropic:") and anthropic.endswith("worker final-fix, merge --resolve")
    assert openai.endswith("for worker a-3, worker a-judge, worker final-review")
    assert loaded.workers["a-3"].price == Price(3, 15)


def test_a_variable_that_could_redirect_the_login_is_a_grant_only_with_an_api(folder):
    env = {"ANTHROPIC_BASE_URL": "https://elsewhere.test"}
    assert grants(folder.load(plan({**COMMAND, "env": env}))) == []
    assert "env ANTHROPIC_BASE_URL=https://elsewhere.test" in grants(folder.load(plan({**PROGRAM, "env": env})))[0]


def test_a_program_that_reads_untrusted_text_waits_for_approval_whatever_its_type(folder):
    reads = {"type": "read-only", "depends_on": ["a"]}
    loaded = folder.load(plan({"type": "research"}, PROGRAM | reads, COMMAND | reads, untrusted_input="approve"))
    assert [bool(approval_reason(loaded, loaded.workers[id], True)) for id in "bc"] == [True, False]


def test_only_a_gateway_that_is_off_is_a_grant(folder):
    for config, is_on in (({}, True), ({"gateway": True}, True), ({"gateway": False}, False)):
        loaded = folder.load(plan({}, **config))
        assert loaded.workers["a"].request.gateway is is_on
        assert [line.partition(":")[0] for line in grants(loaded)] == ([] if is_on else ["gateway false"])
        assert ("The gateway is off" in "\n".join(view.describe(loaded))) is not is_on


def test_a_price_stays_with_its_model_and_a_model_with_its_api(folder):
    others = [{"model": "m"}, {"model": "other"}, {"model_api": "openai"}, {"provider": "codex"}]
    loaded = folder.load(
        plan({}, *others, {"type": "read-only", "candidates": others}, **PROGRAM, model="m", price=PRICE)
    )
    expected = [("m", Price(3, 15)), ("other", None), (None, None), (None, None)]
    for ids in ("bcde", loaded.workers["f"].candidates):
        assert [(loaded.workers[id].model, loaded.workers[id].price) for id in ids] == expected


def test_a_price_with_no_model_beside_it_reaches_any_model_of_its_provider(folder):
    loaded = folder.load(plan({"model": "m"}, {"provider": "codex"}, price=PRICE | {"cache_read": "0.3"}))
    assert [each.price for each in loaded.nodes] == [Price(3, 15, 0.3), None]


@pytest.mark.parametrize(
    ("written", "place", "said"),
    [
        (plan({"model_api": "openai"}), "workers[0].model_api", "on provider claude"),
        (plan({}, model_api="openai"), "config.model_api", "no worker is on provider command"),
        (plan({"review": {"model_api": "openai"}}), "workers[0].review[0].model_api", "on provider claude"),
        (plan({"candidates": 2, "model_api": "openai"}), "workers[0].model_api", "no candidate is a command"),
        (plan({**COMMAND, "model_api": "antropic", "price": PRICE}), "workers[0].model_api", 'mean "anthropic"'),
        (plan(PROGRAM, gateway=False), "config.gateway", "only through the gateway; remove this; or"),
        (plan({}, **COMMAND, gateway=False), "config.gateway", "no worker calls a model"),
        (plan({**PROGRAM, "max_budget_usd": 0}), "workers[0].max_budget_usd", "a cap above 0"),
        (plan({**PROGRAM, "reasoning_effort": "high"}), "workers[0].reasoning_effort", "the program's own option"),
        (plan({**COMMAND, "price": PRICE}), "workers[0].price", "has no cost"),
        (plan({"model": "b"}, model="a", price=PRICE), "config.price", "move it to the worker"),
        (plan({"price": PRICE, "candidates": [{"provider": "pi"}] * 2}), "workers[0].price", "no candidate takes it"),
        (plan({"price": 3}), "workers[0].price", '{"input": 3, "output": 15}'),
        (plan({"price": {"input": 3}}), "workers[0].price.output", "required"),
        (plan({"price": PRICE | {"input": -1}}), "workers[0].price.input", "too small"),
        (plan({"price": PRICE | {"cache_read": "nan"}}), "workers[0].price.cache_read", "write"),
        (plan({"price": PRICE | {"cached": 1}}), "workers[0].price.cached", "unknown key"),
    ],
)
def test_a_key_that_is_wrong_or_would_do_nothing_is_refused(folder, written, place, said):
    refused = folder.refused(written)
    assert list(refused) == [place] and said in refused[place]


def test_a_model_that_the_program_does_not_read_is_warned_of(folder):
    folder.write("shared/run.sh", text='agent --model "$FLEET_MODEL"')
    assert not folder.load(plan({**PROGRAM, "command": 'sh "$FLEET_ROOT/shared/run.sh"'}, {})).warnings
    assert not folder.load(plan({**PROGRAM, "command": 'sh "$FLEET_ROOT/shared/run.sh"', "model": "m"})).warnings
    (warning,) = folder.load(plan({**PROGRAM, "command": "agent", "model": "m"})).warnings
    assert "does not mention $FLEET_MODEL" in warning


def test_a_price_makes_the_worst_case_known_and_is_warned_of_where_the_list_wins(folder, monkeypatch):
    monkeypatch.setattr("fleet.agents.prices.ask_all", lambda models: [names[0] == "listed-7" for names in models])
    unknown = view.as_json(folder.load(plan({**PROGRAM, "model": "own-7"})))
    assert unknown["worst_case_cost"] is None and "own-7 (of a) has no known price" in unknown["warnings"][0]
    loaded = folder.load(plan({"model": "own-7"}, {"model": "listed-7"}, **PROGRAM, price=PRICE))
    known = view.as_json(loaded)
    (warning,) = known["warnings"]
    assert known["worst_case_cost"] == 2 and "listed-7 (of b) has a known price, which wins" in warning
    assert "  a: code-run, command own-7 on the anthropic API, up to $1.00 an attempt" in view.describe(loaded)


def test_a_running_fleet_takes_a_programs_new_cap_but_not_its_price(folder):
    running, edited = folder.load(plan(PROGRAM)), folder.load(plan({**PROGRAM, "max_budget_usd": 4, "price": PRICE}))
    taken = with_limits_of(edited, running)
    assert taken.workers["a"].max_budget_usd == 4 and list(other_changes(taken, edited)) == ["the worker a (price)"]
