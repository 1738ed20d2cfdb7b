"""A worker's `when`: what it asks of its source, and which workers can never both be needed."""

from collections.abc import Mapping
from typing import Any

from fleet.base.text import some
from fleet.spec.answers import comparable
from fleet.spec.diagnostics import BadValue, quoted
from fleet.spec.keys import WhenKeys
from fleet.spec.plan import Condition, Worker

Needed = dict[tuple[str, str | None], frozenset[str]]  # by source and key: the answers with which a worker may run
_DEEPEST = 20  # references in a row


def condition_of(keys: WhenKeys) -> Condition:
    values = keys.is_ if isinstance(keys.is_, list) else [keys.is_]
    return Condition(keys.from_, keys.key_, tuple(map(comparable, values)))


def check_source(condition: Condition, source: Worker, *, is_agent: bool) -> None:
    """Raise BadValue if the condition can never hold, or if an agent's misspelt answer could pass for a "no"."""
    if not condition.values:
        raise BadValue('"is" is an empty list, so this worker would never run', "list the answers that it is for")
    schema = root = source.output_schema
    if condition.key is not None:
        schema = _resolved(root, root).get("properties", {}).get(condition.key)
    choices = _choices(schema, root)
    if choices is None and is_agent:
        enum = '{"enum": ["yes", "no"]}'
        example = f'{{"properties": {{{quoted(condition.key)}: {enum}}}}}' if condition.key else enum
        message = f"nothing limits what {source.id} may answer, so a misspelt answer would pass for a no"
        raise BadValue(message, f"give it an output_schema with an enum or a boolean, such as {example}")
    if choices is not None and (never := [value for value in condition.values if value not in choices]):
        raise BadValue(
            f"the output_schema of {source.id} rules out {quoted(never[0])}", f"write one of: {some(choices)}"
        )


def needed_when(workers: Mapping[str, Worker]) -> dict[str, Needed]:
    """Return the conditions under which each worker may run: its own, and any that all its dependencies have."""
    needed: dict[str, Needed] = {}
    for id, worker in workers.items():
        above = [needed[name] for name in worker.depends_on if name not in worker.siblings]
        common = set.intersection(*map(set, above)) if above else ()
        own = {subject: frozenset().union(*(each[subject] for each in above)) for subject in common}
        if worker.when:
            subject, values = (worker.when.source, worker.when.key), frozenset(worker.when.values)
            own[subject] = own.get(subject, values) & values
        needed[id] = own
    return needed


def exclude_each_other(first: Needed, second: Needed) -> bool:
    return any(first[subject].isdisjoint(second[subject]) for subject in first.keys() & second.keys())


def _choices(schema: Any, root: Any, depth: int = 0) -> list[str] | None:
    """Return all the values that a schema allows, or None if it does not list them."""
    schema = _resolved(schema, root)
    if "enum" in schema or "const" in schema:
        return [comparable(value) for value in schema.get("enum", [schema.get("const")])]
    if schema.get("type") in ("boolean", ["boolean"]):
        return ["true", "false"]
    forms = schema.get("anyOf") or schema.get("oneOf") or [] if depth < _DEEPEST else []
    lists = [_choices(form, root, depth + 1) for form in forms]
    return [value for each in lists for value in each or ()] if lists and None not in lists else None


def _resolved(schema: Any, root: Any) -> Mapping[str, Any]:
    """Follow a schema's references to `$defs` and the like. Anything but an object is an empty one."""
    for _ in range(_DEEPEST):
        if not (isinstance(schema, dict) and str(reference := schema.get("$ref")).startswith("#/")):
            break
        schema = root
        for part in str(reference).split("/")[1:]:
            schema = schema.get(part) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}
