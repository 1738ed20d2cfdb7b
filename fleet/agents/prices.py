"""The price of one model request, from the data that genai-prices ships.

That library is too large for a runner to hold, so this file runs as a short-lived process to look up rates.
"""

import contextlib
import json
import re
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

MAX_MODELS = 16  # names looked up in one job, so that no stream can keep the runner busy; a model often has two

# For each field of Usage: (threshold, dollars for a million tokens), ascending. The highest threshold
# that the request's input exceeds sets the rate for all of its tokens. "search" has the dollars for one web search.
Rates = dict[str, list[tuple[int, float]]]


class Price(NamedTuple):
    """A model's price as a user gives it, in dollars for a million tokens. The cache's default to the input's."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    @property
    def rates(self) -> Rates:
        given = self._asdict() | {"cache_write_1h": self.cache_write}
        return {kind: [(-1, self.input if rate is None else rate)] for kind, rate in given.items()}


class Usage(NamedTuple):
    """The tokens of one request. No token is in two fields."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0

    @property
    def sent(self) -> int:
        return sum(self) - self.output


class Prices:
    """Prices one job's requests, and caches each model's rates. Any thread may use it."""

    def __init__(
        self,
        *,
        own: Mapping[str, Price] | None = None,
        unlisted: Price | None = None,
        relatives: Callable[[str], Iterable[str]] = lambda model: (),
    ) -> None:
        """A model's rates are the first there are of: its price in `own`, which the user's CLI settings give; its
        listed price; the plan's price for `unlisted` models; the listed price of one of its `relatives`.
        """
        self.own = own or {}
        self.stand_ins: dict[str, str] = {}  # for each model that is priced like a relative, that relative
        self._unlisted, self._relatives = unlisted, relatives
        self._rates: dict[str, Rates | None] = {}
        self._lock = threading.Lock()

    def rates(self, model: str) -> Rates | None:
        """Return a model's rates. The first call takes most of a second, so make it while the model is thinking."""
        if model in self.own:
            return self.own[model].rates
        if model in self._rates:  # without waiting for another model's look-up
            return self._rates[model]
        with self._lock:
            if model not in self._rates and len(self._rates) < MAX_MODELS:
                names = [model, *(() if self._unlisted else self._relatives(model))]
                listed, self._rates[model] = ask_all([names])[0] or (model, self._unlisted and self._unlisted.rates)
                if listed != model:
                    self.stand_ins[model] = listed
            return self._rates.get(model, self._unlisted.rates if self._unlisted else None)

    def is_known(self, model: str) -> bool:
        """Return whether a model's rates are at hand, with no look-up."""
        return model in self.own or bool(self._rates.get(model))

    def cost(self, model: str, usage: Usage, searches: int = 0) -> float | None:
        """Return a request's cost in dollars, or None if the model has no known price."""
        if not any(usage):
            return 0.0
        rates = self.rates(model)
        if rates is None:
            return None
        total = 0.0
        for kind, tokens in zip(Usage._fields, usage, strict=True):
            total += tokens * [rate for threshold, rate in rates[kind] if usage.sent > threshold][-1]
        return total / 1e6 + (searches * rates["search"][0][1] if "search" in rates else 0)


def ask_all(models: Sequence[Sequence[str]]) -> list[tuple[str, Rates] | None]:
    """Look up several models in one process. Each is a list of names, of which the first with a price answers."""
    import subprocess

    from fleet.agents import price_cache

    usable = [names if re.fullmatch(r"[\w./:@\[\]-]{1,200}", names[0]) else [] for names in models]
    found: list[tuple[str, Rates] | None] = [None] * len(models)
    if any(usable):
        if kept := price_cache.recall(usable):
            return kept
        with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
            argv, question = [sys.executable, "-P", __file__], json.dumps(usable).encode()
            found = json.loads(subprocess.run(argv, input=question, capture_output=True, timeout=60).stdout)
            price_cache.keep(usable, found)
    return found


def look_up(model: str) -> Rates | None:
    """Return the rates of a model, also under the name that a gateway or a cloud gives it."""
    import genai_prices
    from genai_prices.types import TieredPrices

    bare = re.sub(r"^.*/|\[.*\]$", "", model)
    for name, seller in ((bare, None), (bare, "aws"), (model, "openrouter")):
        try:
            listed = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), name, provider_id=seller)
        except LookupError:
            continue
        rates: Rates = {}
        for kind in Usage._fields:
            price = getattr(listed.model_price, f"{kind}_mtok", None)
            if isinstance(price, TieredPrices):
                rates[kind] = [(-1, float(price.base)), *((tier.start, float(tier.price)) for tier in price.tiers)]
            elif price is not None:
                rates[kind] = [(-1, float(price))]
            elif kind.startswith("cache"):
                rates[kind] = rates.get("cache_write", rates["input"])
            else:
                return None
        if thousand := getattr(listed.model_price, "web_searches_kcount", None):
            rates["search"] = [(-1, float(thousand) / 1000)]
        return rates
    return None


if __name__ == "__main__":
    listed = (((name, rates) for name in names if (rates := look_up(name))) for names in json.load(sys.stdin))
    print(json.dumps([next(each, None) for each in listed]))
