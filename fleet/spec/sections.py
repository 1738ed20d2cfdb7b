"""Validate parsed JSON against the models in keys.py. A bad value is reported and dropped, and the rest checked."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from fleet.agents import PROVIDERS
from fleet.base.text import one_line
from fleet.spec import keys
from fleet.spec.diagnostics import BadValue, Diagnostics, within
from fleet.spec.keys import MAX_WORKERS, Config, File, ProblemKeys, SearchKeys, Section, StopKeys, WorkerKeys
from fleet.spec.mistakes import explain, fix_for_unknown
from fleet.spec.plan import FleetType
from fleet.spec.values import as_list, as_object, command, describe, is_blank, is_comment, items

S = TypeVar("S", bound=Section)

_MOST_AGENTS = 26  # in one list: the judge knows a candidate by a letter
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

    def max_iterations(self, type: FleetType) -> int:
        """Return the most rounds or attempts of a loop of this type."""
        return self.stop_when.max_iterations or self.config.max_iterations or (10 if type == "iterative" else 50)


def read_sections(data: Any, diagnostics: Diagnostics) -> Sections:
    if not isinstance(data, dict):
        raise diagnostics.fatal("fleet.json", f"expected an object, found {describe(data)}", 'write {"workers": [...]}')
    nested = {key: data[key] for key in _NESTED if not is_blank(data.get(key))}
    plain = {key: value for key, value in data.items() if key not in _NESTED}
    return Sections(
        top_level=read_section(File, plain, "", diagnostics) or File.model_validate({}),
        present=frozenset(nested),
        config=_optional(Config, nested, "config", diagnostics),
        workers=_workers(nested.get("workers", []), diagnostics),
        stop_when=_optional(StopKeys, nested, "stop_when", diagnostics),
        problem=read_section(ProblemKeys, nested["problem"], "problem", diagnostics) if "problem" in nested else None,
        search=_optional(SearchKeys, nested, "search", diagnostics),
    )


def _optional(model: type[S], nested: dict[str, Any], place: str, diagnostics: Diagnostics) -> S:
    return read_section(model, nested.get(place, {}), place, diagnostics) or model.model_validate({})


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
        if worker := read_section(WorkerKeys, entry, place, diagnostics):
            workers[place] = worker
        else:
            diagnostics.dropped.add("workers")
    return workers


def read_section(model: type[S], data: Any, place: str, diagnostics: Diagnostics) -> S | None:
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
                diagnostics.refuse(within(place, key), "unknown key", fix_for_unknown(key, known))
        elif (is_blank(value) and key not in model.may_be_blank) or (key, value) == ("max_budget_fleet", "null"):
            continue
        elif key not in _READERS:
            kept[key] = value
        elif (read := _nested(key, value, within(place, key), diagnostics)) is not None:
            kept[key] = read
    while True:
        try:
            return model.model_validate(kept)
        except ValidationError as failure:
            errors = failure.errors()
        for error in errors:
            where = within(place, str(error["loc"][0]))
            if len(error["loc"]) > 1 and isinstance(error["loc"][1], str):
                where = within(where, error["loc"][1])
            diagnostics.refuse(where, *explain(dict(error)))
        for error in errors:
            diagnostics.dropped.add(within(place, str(error["loc"][0])))
            kept.pop(str(error["loc"][0]), None)
        if any(error["type"] == "missing" for error in errors):
            diagnostics.dropped.add(place)
            return None


def _nested(key: str, value: Any, place: str, diagnostics: Diagnostics) -> Any:
    """Read a key whose value holds objects of its own. Return None, and drop its place, if it is unusable."""
    with diagnostics.at(place):
        if (read := _READERS[key](value, place, diagnostics)) is not None:
            return read
    diagnostics.dropped.add(place)
    return None


def _for_each(value: Any, place: str, diagnostics: Diagnostics) -> Any:
    forms: dict[str, type[Section]] = {"glob": keys.GlobKeys, "from": keys.SourceKeys, "checklist": keys.ChecklistKeys}
    model = next((forms[key] for key in forms if key in value), None) if isinstance(value, dict) else None
    return read_section(model, value, place, diagnostics) if model else items(value)


def _agent(model: type[S], value: Any, place: str, diagnostics: Diagnostics) -> S | None:
    if not isinstance(value, str | dict):
        fix = 'write its instructions, or an object such as {"provider": "codex"}'
        raise BadValue(f"expected an agent, found {describe(value)}", fix)
    if isinstance(value, str) and value in PROVIDERS:
        diagnostics.warn(place, f'a text is the instructions; to choose the agent, write {{"provider": "{value}"}}')
    return read_section(model, {"instructions": value} if isinstance(value, str) else value, place, diagnostics)


def _agents(model: type[S], values: list[Any], place: str, diagnostics: Diagnostics) -> tuple[S, ...]:
    if len(values) > _MOST_AGENTS:
        raise BadValue(f"there are more than {_MOST_AGENTS}", "list fewer")
    found = (_agent(model, value, within(place, index), diagnostics) for index, value in enumerate(values))
    return tuple(filter(None, found))


def _reviewers(value: Any, place: str, diagnostics: Diagnostics) -> tuple[keys.ReviewerKeys, ...]:
    if isinstance(value, list):
        return _agents(keys.ReviewerKeys, value, place, diagnostics)
    return tuple(filter(None, [_agent(keys.ReviewerKeys, value, place, diagnostics)]))


def _candidates(value: Any, place: str, diagnostics: Diagnostics) -> tuple[keys.AgentKeys, ...]:
    if re.fullmatch(r"[0-9]{1,9}(\.0+)?", number := str(value).strip()):
        value = [{}] * min(int(float(number)), _MOST_AGENTS + 1)
    if not isinstance(value, list):
        fix = 'write a number such as 3, or [{"provider": "claude"}, {"provider": "codex"}]'
        raise BadValue(f"expected a number or a list of agents, found {describe(value)}", fix)
    if len(value) < 2:
        raise BadValue("a choice needs at least two candidates", "add one, or remove the key")
    return _agents(keys.AgentKeys, value, place, diagnostics)


def _lanes(value: Any, place: str, diagnostics: Diagnostics) -> tuple[keys.LaneKeys, ...]:
    if not isinstance(value, list):
        fix = 'write ["Try small, safe changes.", {"id": "bold", "provider": "codex"}]'
        raise BadValue(f"expected a list of agents, found {describe(value)}", fix)
    return _agents(keys.LaneKeys, value, place, diagnostics)


def _without_comments(table: dict[str, Any]) -> dict[str, Any]:
    """Return an object whose keys are the user's names. One that looks like a comment is a name if it has an object."""
    return {name: each for name, each in table.items() if isinstance(each, dict) or not is_comment(name)}


def _by_name(model: type[S], table: dict[str, Any], place: str, diagnostics: Diagnostics) -> dict[str, S]:
    """Read an object that has a section for each name, and return the usable ones."""
    named = _without_comments(table)
    found = {name: read_section(model, named[name], within(place, name), diagnostics) for name in named}
    return {name: each for name, each in found.items() if each}


def _constraints(value: Any, place: str, diagnostics: Diagnostics) -> dict[str, keys.ConstraintKeys]:
    named = _without_comments(as_object(value, 'write {"rss_mb": {"max": "105%"}}'))
    if name := next((name for name, each in named.items() if not isinstance(each, dict)), None):
        fix = f'write {{"{one_line(name, 40)}": {{"max": "105%"}}}}, or "min"'
        raise BadValue(f"expected the limits of {one_line(name, 40)}, found {describe(named[name])}", fix)
    return _by_name(keys.ConstraintKeys, named, place, diagnostics)


def _inputs(value: Any, place: str, diagnostics: Diagnostics) -> dict[str, keys.InputKeys]:
    return _by_name(keys.InputKeys, as_object(value, 'write {"feature": {"description": "..."}}'), place, diagnostics)


def _common_files(value: Any, place: str, diagnostics: Diagnostics) -> dict[str, Any]:
    """Read a list of globs, or an object whose keys are globs. So `_generated/` is a glob there, and not a comment."""
    if not isinstance(value, dict):
        patterns = as_list(value)
        if wrong := [each for each in patterns if not isinstance(each, str)]:
            fix = 'write ["docs/index.md"], or an object such as {"CHANGELOG.md": "union"}'
            raise BadValue(f"expected a glob, found {describe(wrong[0])}", fix)
        value = dict.fromkeys(patterns, "merge")
    rules: dict[str, Any] = {}
    for glob, how in value.items():
        word = "merge" if is_blank(how) else how.strip().lower() if isinstance(how, str) else None
        if is_blank(glob):
            diagnostics.refuse(place, "a glob is empty", "fill it in, or remove it")
        elif word in ("merge", "union"):
            rules[glob.strip()] = word
        elif not isinstance(how, dict):
            fix = 'write "merge", "union", or a command such as {"command": "npm install --package-lock-only"}'
            diagnostics.refuse(within(place, glob), f"{describe(how)} is not a way to combine files", fix)
        elif rule := read_section(keys.CommandKeys, how, within(place, glob), diagnostics):
            rules[glob.strip()] = rule
    return rules


def _services(value: Any, place: str, diagnostics: Diagnostics) -> tuple[keys.ServiceKeys, ...]:
    services: list[keys.ServiceKeys] = []
    for index, entry in enumerate(value if isinstance(value, list) else [value]):
        where = within(place, index)
        if not isinstance(entry, dict):
            fix = 'write {"command": "redis-server", "port": 6379}'
            diagnostics.refuse(where, f"expected a service, found {describe(entry)}", fix)
        elif service := read_section(keys.ServiceKeys, entry, where, diagnostics):
            if sum(not is_blank(entry.get(key)) for key in ("port", "ready")) != 1:
                fix = 'give either "port", or a "ready" command that exits 0 once it is up'
                diagnostics.refuse(where, "fleet needs one way to tell that this service is up", fix)
            elif service.port and service.port in (each.port for each in services):
                diagnostics.refuse(f"{where}.port", f"another service has port {service.port}", "give each its own")
            services.append(service)
    return tuple(services)


def _setup(value: Any, place: str, diagnostics: Diagnostics) -> keys.SetupKeys | None:
    return read_section(
        keys.SetupKeys, value if isinstance(value, dict) else {"command": list(command(value))}, place, diagnostics
    )


def _price(value: Any, place: str, diagnostics: Diagnostics) -> keys.PriceKeys | None:
    fix = 'write dollars for a million tokens, such as {"input": 3, "output": 15}'
    return read_section(keys.PriceKeys, as_object(value, fix), place, diagnostics)


def _mcp(value: Any, place: str, diagnostics: Diagnostics) -> tuple[str, ...] | dict[str, keys.ServerKeys]:
    if isinstance(value, dict):
        servers = value.get("mcpServers", value)
        if isinstance(servers, dict):
            return _by_name(keys.ServerKeys, servers, place, diagnostics)
    elif value is False:
        return ()
    elif (names := _texts(value)) is not None:
        return names
    fix = 'write names from .mcp.json, such as ["docs"], or {"docs": {"command": "docs-server"}}'
    raise BadValue(f"expected a list of names or an object of servers, found {describe(value)}", fix)


def _skills(value: Any, place: str, diagnostics: Diagnostics) -> bool | tuple[str, ...]:
    if (word := str(value).strip().lower()) in ("true", "false"):
        return word == "true"
    if (names := _texts(value)) is None:
        raise BadValue(f"cannot use {describe(value)}", 'write true, or names and folders such as ["release"]')
    return names


def _texts(value: Any) -> tuple[str, ...] | None:
    """Read a text, or a list of them. Return None for anything else."""
    entries = as_list(value)
    return tuple(dict.fromkeys(map(str.strip, entries))) if all(isinstance(each, str) for each in entries) else None


_READERS: dict[str, Callable[[Any, str, Diagnostics], Any]] = {
    "for_each": _for_each,
    "when": partial(read_section, keys.WhenKeys),
    "review": _reviewers,
    "final_review": _reviewers,
    "candidates": _candidates,
    "judge": partial(_agent, keys.AgentKeys),
    "inputs": _inputs,
    "lanes": _lanes,
    "constraints": _constraints,
    "common_files": _common_files,
    "services": _services,
    "setup": _setup,
    "price": _price,
    "mcp": _mcp,
    "skills": _skills,
}
