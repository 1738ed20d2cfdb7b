"""Validate parsed JSON against the models in keys.py. A bad value is reported and dropped, and the rest checked."""

from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from fleet.spec.diagnostics import BadValue, Diagnostics, closest, within
from fleet.spec.keys import MAX_WORKERS, SECTIONS, Config, File, ProblemKeys, SearchKeys, Section, StopKeys, WorkerKeys
from fleet.spec.values import describe, is_blank, is_comment

S = TypeVar("S", bound=Section)

_SYNONYMS = {
    "prompt": "task",
    "needs": "depends_on",
    "after": "depends_on",
    "deps": "depends_on",
    "dependencies": "depends_on",
    "agents": "workers",
    "tasks": "workers",
    "timeout": "timeout_seconds",
    "budget": "max_budget_usd",
    "files": "target_files",
}
_NESTED = ("config", "workers", "stop_when", "problem", "search")


class Sections(NamedTuple):
    """The sections of fleet.json, each validated by itself."""

    top_level: File  # its plain keys only
    present: frozenset[str]  # which of the sections below the file has
    config: Config
    workers: dict[str, WorkerKeys]  # by place
    stop_when: StopKeys
    problem: ProblemKeys | None
    search: SearchKeys


def read_sections(data: Any, diagnostics: Diagnostics) -> Sections:
    if not isinstance(data, dict):
        raise diagnostics.fatal("fleet.json", f"expected an object, found {describe(data)}", 'write {"workers": [...]}')
    nested = {key: data[key] for key in _NESTED if not is_blank(data.get(key))}
    plain = {key: value for key, value in data.items() if key not in _NESTED}
    return Sections(
        top_level=_section(File, plain, "", diagnostics) or File.model_validate({}),
        present=frozenset(nested),
        config=_optional(Config, nested, "config", diagnostics),
        workers=_workers(nested.get("workers", []), diagnostics),
        stop_when=_optional(StopKeys, nested, "stop_when", diagnostics),
        problem=_section(ProblemKeys, nested["problem"], "problem", diagnostics) if "problem" in nested else None,
        search=_optional(SearchKeys, nested, "search", diagnostics),
    )


def _optional(model: type[S], nested: dict[str, Any], place: str, diagnostics: Diagnostics) -> S:
    return _section(model, nested.get(place, {}), place, diagnostics) or model.model_validate({})


def _workers(data: Any, diagnostics: Diagnostics) -> dict[str, WorkerKeys]:
    if not isinstance(data, list):
        diagnostics.drop("workers", f"expected a list, found {describe(data)}", 'write [{"id": ..., "task": ...}]')
        return {}
    if len(data) > MAX_WORKERS:
        diagnostics.drop("workers", f"there are more than {MAX_WORKERS:,} workers", "split the fleet")
        return {}
    workers = {}
    for index, entry in enumerate(data):
        place = within("workers", index)
        if worker := _section(WorkerKeys, entry, place, diagnostics):
            workers[place] = worker
        else:
            diagnostics.dropped.add("workers")
    return workers


def _section(model: type[S], data: Any, place: str, diagnostics: Diagnostics) -> S | None:
    """Validate one object, dropping each bad key. Return None if it is no object, or lacks a required key."""
    if not isinstance(data, dict):
        diagnostics.drop(place, f"expected an object, found {describe(data)}", 'write {"key": value, ...}')
        return None
    known, kept = model.names(), {}
    for key, value in data.items():
        if key in model.obsolete:
            diagnostics.warn(within(place, key), f"ignored; {model.obsolete[key]}")
        elif key not in known:
            if not is_comment(key) and key not in model.ignored:
                _refuse_unknown(key, known, place, diagnostics)
        elif not is_blank(value) and (key, value) != ("max_budget_fleet", "null"):
            kept[key] = value
    while True:
        try:
            return model.model_validate(kept)
        except ValidationError as failure:
            errors = failure.errors()
        for error in errors:
            where = within(place, str(error["loc"][0]))
            if len(error["loc"]) > 1 and isinstance(error["loc"][1], str):
                where = within(where, error["loc"][1])
            diagnostics.refuse(where, *_explain(dict(error)))
        for error in errors:
            diagnostics.dropped.add(within(place, str(error["loc"][0])))
            kept.pop(str(error["loc"][0]), None)
        if any(error["type"] == "missing" for error in errors):
            diagnostics.dropped.add(place)
            return None


def _refuse_unknown(key: str, known: list[str], place: str, diagnostics: Diagnostics) -> None:
    homes = [home for home, model in SECTIONS.items() if key in model.names()]
    meant = (_SYNONYMS.get(key), "id" if key == "name" else None, "fleet_name" if key == "name" else None)
    if homes:
        fix = f"move it: it belongs {' or '.join(homes)}"
    elif "key" in key.lower() or "token" in key.lower().split("_"):
        fix = "remove it: fleet takes logins from the shell that launches it, and from each CLI's own login"
    elif guess := next((word for word in meant if word in known), None) or closest(key, known):
        fix = f'did you mean "{guess}"?'
    else:
        fix = 'remove it, or start it with "_" to keep it as a note; `fleet schema` lists the keys'
    diagnostics.refuse(within(place, key), "unknown key", fix)


def _explain(error: dict[str, Any]) -> tuple[str, str]:
    """Turn one of pydantic's errors into a message and a fix."""
    kind, context, found = error["type"], error.get("ctx", {}), describe(error["input"])
    if isinstance(bad := context.get("error"), BadValue):
        return bad.message, bad.fix
    if kind == "missing":
        return "this key is required", "add it"
    if kind == "greater_than_equal":
        return f"{found} is too small", f"write {context['ge']:,.0f} or more"
    if kind == "less_than_equal":
        return f"{found} is too large", f"write {context['le']:,.0f} or less"
    if kind.startswith("int_"):
        return f"expected a whole number, found {found}", "write digits only, such as 3"
    if kind.startswith("bool_"):
        return f"expected true or false, found {found}", "write true or false"
    return f"expected a number, found {found}", "write a number such as 1.5, with no unit and no separators"
