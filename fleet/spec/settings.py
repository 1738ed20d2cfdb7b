"""A worker's settings: its own over the fleet's."""

from typing import Any

from fleet.spec.context import Context, build_access
from fleet.spec.extensions import with_extensions
from fleet.spec.keys import BUDGET_KEYS, EXTENSION_KEYS, MODEL_KEYS, WorkerKeys
from fleet.spec.plan import Worker

_IDLE_SECONDS = 1800


def provider_of(keys: WorkerKeys, context: Context) -> str:
    return keys.provider if keys.given("provider") else context.config.provider


def base_worker(keys: WorkerKeys, type: str, place: str, context: Context, *, reviews: bool = False) -> Worker:
    """Return a Worker with its settings, its own over the fleet's, but no dependencies, schema or item.

    A cap of 0 on an agent stands for the default, which `load` fills in.
    """
    config, provider = context.config, provider_of(keys, context)
    is_agent = provider != "command"

    def setting(key: str) -> Any:
        if keys.given(key):
            return getattr(keys, key)
        return None if key in MODEL_KEYS and provider != config.provider else getattr(config, key)

    model, fallback_model, effort = (setting(key) if is_agent else None for key in MODEL_KEYS)
    model = model or ("sonnet" if provider == "claude" else None)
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
        command=None if is_agent else setting("command"),
        deny_tools=setting("deny_tools") if is_agent else (),
        max_budget_usd=_cap(keys, place, context) if is_agent else 0.0,
        max_turns=setting("max_turns") if is_agent else 0,
        timeout_seconds=setting("timeout_seconds") or None,
        idle_timeout_seconds=(_IDLE_SECONDS if idle is None and is_agent else idle) or None,
        retries=setting("retries"),
        access=build_access(keys, place, context.root, context.diagnostics, context.access),
        check=setting("check"),
        outputs=keys.outputs,
        output_schema=None,
        target_files=keys.target_files,
        branch=keys.branch,
        hide_repo=keys.hide_repo,
        untrusted=None,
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
        context.refuse_keys(keys, ("command",), place, f"on provider {worker.provider}", fix)
        return
    if not worker.command and "config.command" not in diagnostics.dropped:
        diagnostics.refuse(f"{place}.command", "provider command needs a command", "add it here or in config")
    context.refuse_keys(keys, ("deny_tools",), place, "for a command", "remove it, and choose a narrower type")
    asked = tuple(key for key in EXTENSION_KEYS if getattr(keys, key))
    context.refuse_keys(keys, asked, place, "for a command", "remove it, or choose an agent CLI as the provider")
    for key in keys.given(*MODEL_KEYS, *BUDGET_KEYS, "max_turns"):
        if getattr(keys, key):
            diagnostics.warn(f"{place}.{key}", "ignored; a command has no model, no turns and no cost")
