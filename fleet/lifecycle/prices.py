"""The workers whose model has no known price, for which no cap in dollars holds, and those whose `price` is unused."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from fleet.agents import prices, provider
from fleet.agents.provider import Model, Request
from fleet.base.errors import FleetError
from fleet.base.text import one_line, some
from fleet.runner.sensitive_env import provider_environ
from fleet.spec.plan import Worker


def unpriced(workers: Iterable[Worker]) -> dict[Model, list[str]]:
    """Return each model without a price, with its workers' ids. This takes a second, if any model is named."""
    users: dict[Model, list[str]] = defaultdict(list)
    for (_, models), ids in _by_models(worker for worker in workers if not worker.price).items():
        for model in models:
            users[model] += ids
    return {model: users[model] for model in _unlisted(tuple(users))}


def price_warnings(workers: Collection[Worker]) -> list[str]:
    return [*unpriced_warnings(workers), *_overruled_prices(workers)]


def unpriced_warnings(workers: Iterable[Worker]) -> list[str]:
    return [
        f"The model {one_line(model.names[0])} (of {some(ids, 3)}) has no known price, {model.otherwise}. {model.fix}"
        for model, ids in unpriced(workers).items()
    ]


def _overruled_prices(workers: Iterable[Worker]) -> Iterator[str]:
    """Yield a warning for the workers that have a `price`, and name only models whose price is known."""
    priced = _by_models(worker for worker in workers if worker.price)
    own = {model: Model(model.names[:1]) for _, models in priced for model in models}  # without its relatives
    unlisted = _unlisted(tuple(own.values()))
    for (name, models), ids in priced.items():
        if name and not any(own[model] in unlisted for model in models):
            named = f"The model {name} (of {some(ids, 3)})"
            yield f"{named} has a known price, which wins over `price`. That counts only for a model that has none."


def _by_models(workers: Iterable[Worker]) -> dict[tuple[str | None, tuple[Model, ...]], list[str]]:
    """Return the workers' ids by their `model`, and the models that their provider would have looked up."""
    alike: dict[tuple[Request, tuple[tuple[str, str], ...]], list[str]] = defaultdict(list)
    for each in workers:
        request = Request(each.provider, model=each.model, fallback_model=each.fallback_model, model_api=each.model_api)
        alike[request, tuple(each.access.env.items())].append(each.id)
    found: dict[tuple[str | None, tuple[Model, ...]], list[str]] = defaultdict(list)
    for (request, env), ids in alike.items():
        found[request.model, tuple(_models(request, dict(env)))] += ids
    return found


def _models(request: Request, env: dict[str, str]) -> list[Model]:
    try:
        return provider(request.provider).models(request, provider_environ(os.environ, env))
    except FleetError:  # the CLI's settings are broken, which the launch reports
        return [Model((request.model,))] if request.model else []


@cache
def _unlisted(models: tuple[Model, ...]) -> list[Model]:
    answers = prices.ask_all([model.names for model in models])
    return [model for model, listed in zip(models, answers, strict=True) if not listed]
