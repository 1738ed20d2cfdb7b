"""A worker's settings: its own over the fleet's."""

from typing import Any

from fleet.agents.prices import Price
from fleet.agents.types import TYPES
from fleet.spec.context import Context, build_access
from fleet.spec.extensions import with_extensions
from fleet.spec.keys import BUDGET_KEYS, EXTENSION_KEYS, MODEL_KEYS, AgentKeys, Settings, WorkerKeys
from fleet.spec.plan import Worker

_IDLE_SECONDS = 1800


def provider_of(keys: WorkerKeys, context: Context) -> str:
    return keys.provider if keys.given("provider") else context.config.provider


def left_behind(own: Settings | AgentKeys, provider: str, model_api: str | None, model: str | None) -> tuple[str, ...]:
    """Return the keys that `own` does not inherit from settings with this provider, API and model.

    A model stays with its provider and its API, and a price with its model.
    """

    def differs(key: str, theirs: str | None) -> bool:
        return bool(theirs and own.given(key) and getattr(own, key) != theirs)

    if differs("provider", provider) or (provider == "command" and differs("model_api", model_api)):
        return *MODEL_KEYS, "price"
    return ("price",) if differs("model", model) else ()


def base_worker(keys: WorkerKeys, type: str, place: str, context: Context, *, reviews: bool = False) -> Worker:
    """Return a Worker with its settings, its own over the fleet's, but no dependencies, schema or item.

    A cap of 0 on an agent stands for the default, which `load` fills in.
    """
    config, provider = context.config, provider_of(keys, context)
    not_inherited = left_behind(keys, config.provider, config.model_api, config.model)

    def setting(key: str) -> Any:
        if keys.given(key):
            return getattr(keys, key)
        return None if key in not_inherited else getattr(config, key)

    is_cli = provider != "command"
    model_api = None if is_cli or setting("model_api") == "none" else setting("model_api")
    is_agent = is_cli or model_api is not None
    model, price = (setting(key) if is_agent else None for key in ("model", "price"))
    fallback_model, effort = (setting(key) if is_cli else None for key in ("fallback_model", "reasoning_effort"))
    has_default_model = provider == "claude" and not model
    model = "sonnet" if has_default_model else model
    if fallback_model and provider != "claude":
        context.diagnostics.warn(keys.place_of("fallback_model", place), f"ignored; {provider} has no fallback model")
    idle = setting("idle_timeout_seconds")
    worker = Worker(
        id=keys.id,
        type=type,
        task=keys.task,
        prompt=keys.task,
        depends_on=(),
        item=None,
        provider=provider,
        model=model,
        fallback_model=fallback_model if provider == "claude" and fallback_model != model else None,
        reasoning_effort=effort,
        command=None if is_cli else setting("command"),
        deny_tools=setting("deny_tools") if is_cli else (),
        max_budget_usd=_cap(keys, place, context) if is_agent else 0.0,
        max_turns=setting("max_turns") if is_agent else 0,
        timeout_seconds=setting("timeout_seconds") or None,
        idle_timeout_seconds=(_IDLE_SECONDS if idle is None and is_cli else idle) or None,
        retries=setting("retries"),
        access=build_access(keys, place, context.root, context.diagnostics, context.access),
        check=setting("check"),
        outputs=keys.outputs,
        output_schema=None,
        target_files=keys.target_files,
        branch=keys.branch,
        hide_repo=keys.hide_repo,
        untrusted=None,
        model_api=model_api,
        price=price and Price(**dict(price)),
        gateway=config.gateway,
        blocks_dangers=is_cli and "shell" in TYPES[type].tools and setting("dangerous_commands") == "block",
        has_default_model=has_default_model,
    )
    return with_extensions(worker, keys, place, context, reviews=reviews or type == "reviewer")


def _cap(keys: WorkerKeys, place: str, context: Context) -> float:
    """Return the budget that the worker gives, or else config; 0 if neither does."""
    for section, where in ((keys, place), (context.config, "config")):
        for key in section.given(*BUDGET_KEYS):
            cap: float = getattr(section, key)
            if not cap:
                fix = "write the most that one attempt may spend, or remove the key for the default"
                context.diagnostics.refuse(f"{where}.{key}", "an agent needs a cap above 0", fix)
            return cap
    return 0.0


def check_provider_keys(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    """Report keys that the worker's provider needs and lacks, or cannot use."""
    diagnostics = context.diagnostics
    if worker.provider != "command":
        fix = 'set "provider": "command", or remove it'
        context.refuse_keys(keys, ("command", "model_api"), place, f"on provider {worker.provider}", fix)
        return
    if not worker.command and "config.command" not in diagnostics.dropped:
        diagnostics.refuse(f"{place}.command", "provider command needs a command", "add it here or in config")
    context.refuse_keys(keys, ("deny_tools",), place, "for a command", "remove it, and choose a narrower type")
    asked = tuple(key for key in EXTENSION_KEYS if getattr(keys, key))
    context.refuse_keys(keys, asked, place, "for a command", "remove it, or choose an agent CLI as the provider")
    if worker.model_api:
        fix = "remove it, and use the program's own option"
        context.refuse_keys(keys, ("fallback_model", "reasoning_effort"), place, "for a command", fix)
    elif diagnostics.dropped.isdisjoint((f"{place}.model_api", "config.model_api")):
        why, fix = "for a command, which has no cost", 'remove it, or set "model_api" if the program calls a model'
        context.refuse_keys(keys, ("price",), place, why, fix)
        for key in keys.given(*MODEL_KEYS, *BUDGET_KEYS, "max_turns"):
            if getattr(keys, key):
                message = "ignored; without model_api, a command has no model, no turns and no cost"
                diagnostics.warn(f"{place}.{key}", message)
