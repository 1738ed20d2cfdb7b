import json
import os
import time

import genai_prices
import pytest

from fleet.agents import price_cache
from fleet.agents.prices import Prices, Usage, ask_all, look_up


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "gpt-5.5"])
def test_a_request_costs_what_the_library_says_in_every_tier(model):
    prices = Prices()
    for sent in (5000, 200_000, 200_001, 272_000, 272_001, 900_000):
        theirs = genai_prices.Usage(
            input_tokens=sent,
            output_tokens=700,
            cache_read_tokens=3000,
            cache_write_tokens=500,
            cache_write_1h_tokens=100,
        )
        expected = float(genai_prices.calc_price(theirs, model).total_price)
        assert prices.cost(model, Usage(sent - 3500, 700, 3000, 400, 100)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "model", ["openai/gpt-5.5", "claude-sonnet-4-5[1m]", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"]
)
def test_a_gateways_name_for_a_model_is_priced(model):
    assert look_up(model)["output"][0][1] > 0


def test_an_unknown_model_has_no_price():
    assert Prices().cost("a-local-model", Usage(1, 1)) is None
    assert Prices().cost("null\0byte", Usage(1, 1)) is None


def test_an_answer_is_kept_while_it_is_recent_and_private_and_of_this_installation(tmp_path, monkeypatch):
    monkeypatch.setattr("fleet.base.runtime.RUNTIME", tmp_path)
    monkeypatch.setattr(price_cache, "_FOLDER", folder := tmp_path / "prices")
    monkeypatch.setattr(price_cache, "_SECONDS", 10**9)  # so that no period ends during the test
    tmp_path.chmod(0o700)
    models = [["gpt-5.5"], ["a-local-model"]]
    listed, unlisted = answers = ask_all(models)
    assert listed == ["gpt-5.5", json.loads(json.dumps(look_up("gpt-5.5")))] and unlisted is None

    monkeypatch.setattr("sys.executable", "/bin/false")  # from here on, a look-up fails
    assert ask_all(models) == answers and ask_all(models[:1]) == [listed]
    assert ask_all([["gpt-5"]]) == [None] and price_cache.recall([["gpt-5"]]) is None

    tmp_path.chmod(0o770)
    assert price_cache.recall(models) is None
    tmp_path.chmod(0o700)
    with monkeypatch.context() as reinstalled:
        reinstalled.setattr(price_cache, "stamp", lambda path: (1, 2, 3))
        assert price_cache.recall(models) is None
    assert price_cache.recall(models) == answers
    for file in folder.iterdir():
        os.utime(file, (0, time.time() - 10**9))
    assert price_cache.recall(models) is None
