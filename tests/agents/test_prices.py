import genai_prices
import pytest

from fleet.agents.prices import Prices, Usage, look_up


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
