"""One worker's settings: its own keys over the fleet's, over the defaults."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from fleet.spec.context import Context
from fleet.spec.keys import Settings, WorkerKeys
from fleet.spec.paths import granted
from fleet.spec.plan import Access, Worker
from fleet.spec.problems import Findings

BUDGET_KEYS = ("max_budget_per_iter", "budget_per_iter", "max_budget_usd")  # the first that is given wins
MODEL_KEYS = ("model", "fallback_model", "reasoning_effort")
_IDLE_SECONDS = 1800
_NO_ACCESS = Access({}, (), (), (), (), (), False, {})


def access(keys: Settings, place: str, root: Path, findings: Findings, fleet: Access = _NO_ACCESS) -> Access:
    def own(key: str) -> Any:
        if not keys.given(key):
            return getattr(fleet, key)
        value = getattr(keys, key)
        if key in ("read", "write"):
            return granted(value, root, f"{place}.{key}", findings)
        return tuple(dict.fromkeys(value)) if isinstance(value, tuple) else value

    return Access(*(own(field.name) for field in fields(Access)))


def provider_of(keys: WorkerKeys, context: Context) -> str:
    return keys.provider if keys.given("provider") else context.config.provider


def configured(keys: WorkerKeys, type: str, place: str, context: Context) -> Worker:
    """A worker with its settings and nothing else. A cap of 0 on an agent stands for the default."""
    config, provider = context.config, provider_of(keys, context)
    is_agent = provider != "command"

    def setting(key: str) -> Any:
        if keys.given(key):
            return getattr(keys, key)
        return None if key in MODEL_KEYS and provider != config.provider else getattr(config, key)

    model, fallback_model, effort = (setting(key) if is_agent else None for key in MODEL_KEYS)
    model = model or ("sonnet" if provider == "claude" else None)
    if fallback_model and provider != "claude":
        where = place if keys.given("fallback_model") else "config"
        context.findings.warn(f"{where}.fallback_model", f"ignored; {provider} has no fallback model")
    idle = setting("idle_timeout_seconds")
    return Worker(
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
        access=access(keys, place, context.root, context.findings, context.access),
        check=setting("check"),
        outputs=(),
        output_schema=None,
        target_files=(),
        branch=None,
        hide_repo=keys.hide_repo,
        untrusted=None,
    )


def _cap(keys: WorkerKeys, place: str, context: Context) -> float:
    for section, where in ((keys, place), (context.config, "config")):
        for key in section.given(*BUDGET_KEYS):
            cap: float = getattr(section, key)
            if not cap:
                fix = "write the most that one attempt may spend, or remove the key for the default"
                context.findings.refuse(f"{where}.{key}", "an agent needs a cap above 0", fix)
            return cap
    return 0.0
