"""The workers whose model has no known price. No cap in dollars holds for them."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from fleet.agents import prices, provider
from fleet.agents.provider import Model, Request
from fleet.base.errors import FleetError
from fleet.base.text import one_line, some
from fleet.runner.sensitive_env import provider_environ
from fleet.spec.plan import Worker


def unpriced(workers: Iterable[Worker]) -> dict[Model, list[str]]:
    """Return each model without a price, with its workers' ids. This takes a second, if any model is named."""
    alike: dict[tuple[Request, tuple[tuple[str, str], ...]], list[str]] = defaultdict(list)
    for worker in workers:
        request = Request(worker.provider, model=worker.model, fallback_model=worker.fallback_model)
        alike[request, tuple(worker.access.env.items())].append(worker.id)
    users: dict[Model, list[str]] = defaultdict(list)
    for (request, env), ids in alike.items():
        for model in _models(request, dict(env)):
            users[model] += ids
    return {model: users[model] for model in _unlisted(tuple(users))}


def price_warnings(workers: Iterable[Worker]) -> list[str]:
    return [
        f"The model {one_line(model.names[0])} (of {some(ids, 3)}) has no known price, {model.otherwise}. {model.fix}"
        for model, ids in unpriced(workers).items()
    ]


def _models(request: Request, env: dict[str, str]) -> list[Model]:
    try:
        return provider(request.provider).models(request, provider_environ(os.environ, env))
    except FleetError:  # the CLI's settings are broken, which the launch reports
        return [Model((request.model,))] if request.model else []


@cache
def _unlisted(models: tuple[Model, ...]) -> list[Model]:
    answers = prices.ask_all([model.names for model in models])
    return [model for model, listed in zip(models, answers, strict=True) if not listed]
