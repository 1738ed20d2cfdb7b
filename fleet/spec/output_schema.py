"""Check a worker's `output_schema` at load, and its final message against that schema.

jsonschema is slow to import, so only a plan that has a schema pays for it.
"""

import json
import re
import traceback
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fleet.base import cpu_limit
from fleet.base.text import one_line
from fleet.spec.diagnostics import BadValue, quoted

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Schema = Mapping[str, Any] | bool

_FENCED = re.compile(r"(`{3,}+|~{3,}+)[^\n]*+\n(.*)\1", re.DOTALL)
_SECONDS, _SECONDS_PER_MB = 3, 40  # of CPU time, for one check


def check_output(schema: Schema, message: str) -> str:
    """Return the message as canonical JSON. Raises ValueError, with a short reason, unless it matches.

    It may block for seconds, and is safe to call from a thread.
    """
    seconds = _prepare(len(message))
    try:
        return cpu_limit.within(seconds, lambda: _naming_the_pattern(schema, message))
    except TimeoutError as slow:
        cause = (
            f"its pattern `{one_line(slow.args[0], 80)}` is too slow. Rewrite it with no repeat inside a repeat"
            if slow.args
            else "simplify its patterns, its uniqueItems or its nested alternatives"
        )
        raise ValueError(f"output_schema took over {seconds} s to check the final message: {cause}") from None


def _naming_the_pattern(schema: Schema, message: str) -> str:
    """Check the message. If time runs out during a match, the TimeoutError names the pattern."""
    try:
        return _canonical(schema, message)
    except TimeoutError as slow:
        frames = (frame for frame, _ in traceback.walk_tb(slow.__traceback__) if frame.f_code is re.search.__code__)
        raise TimeoutError(*(frame.f_locals["pattern"] for frame in frames)) from None


def parse_message(message: str) -> Any:
    """Return the JSON value of a final message, which may be in a code fence. Raises ValueError."""
    text = message.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced.group(2)
    try:
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # fails on NaN, and half of a surrogate pair
    except (ValueError, RecursionError) as fault:
        raise ValueError(f"the final message is not JSON: {one_line(str(fault))}") from None
    return value


def _canonical(schema: Schema, message: str) -> str:
    """Validate the message, and return it with its keys sorted."""
    from jsonschema.exceptions import best_match

    value = parse_message(message)
    try:
        error = best_match(_validator(schema).iter_errors(value))
    except (RecursionError, OverflowError):
        raise ValueError("the final message is too deep or too large to check against the schema") from None
    if error:
        where = one_line(error.json_path, 80)
        raise ValueError(f"the final message does not match the schema at {where}: {one_line(error.message)}")
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def check_schema(schema: Any) -> None:
    """Raise BadValue unless `schema` is a JSON Schema that refers to nothing outside itself."""
    if isinstance(schema, bool):
        return
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise BadValue("this is not a JSON Schema", 'write an object such as {"type": "object"}')
    seconds = _prepare(len(repr(schema)))
    try:
        cpu_limit.within(seconds, lambda: _check_schema(schema))
    except TimeoutError:
        raise BadValue(f"the schema took over {seconds} s to check", "nest fewer alternatives and references") from None


def _prepare(length: int) -> int:
    """Get ready to check so many characters in a child process, and return the CPU seconds that it may use."""
    import jsonschema  # noqa: F401  (once, in this process, so that no child has to)

    return _SECONDS + _SECONDS_PER_MB * length // 10**6


def _check_schema(schema: dict[str, Any]) -> None:
    from jsonschema.exceptions import SchemaError

    try:
        _dialect(schema).check_schema(schema)
        _check_references(schema)
        _validator(schema).is_valid(None)
    except SchemaError as error:
        raise BadValue(f"not a valid JSON Schema at {error.json_path}: {error.message}", "correct it") from None
    except RecursionError:
        raise BadValue("the schema refers to itself without end", "remove the circular $ref") from None


def _check_references(schema: dict[str, Any]) -> None:
    """Raise BadValue for a reference that leads nowhere. Visits each subschema, and each reference's target."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    as_resource = specification_with(schema.get("$schema", ""), default=DRAFT202012).create_resource
    pending = [(as_resource(schema), Registry[Any]().resolver_with_root(as_resource(schema)))]
    seen = set()
    while pending:
        resource, resolver = pending.pop()
        contents = resource.contents
        if not isinstance(contents, dict) or id(contents) in seen:
            continue
        seen.add(id(contents))
        for reference in (contents[key] for key in ("$ref", "$dynamicRef") if key in contents):
            try:
                target = resolver.lookup(str(reference))
                if not isinstance(target.contents, dict | bool):
                    raise Unresolvable(reference)
            except (Unresolvable, ValueError, TypeError):
                message = f"the reference {quoted(reference)} leads to nothing in this schema"
                raise BadValue(message, "fleet fetches no schemas: put its target under $defs") from None
            if isinstance(target.contents, dict) and id(target.contents) not in seen:
                _dialect(schema).check_schema(target.contents)
                pending.append((as_resource(target.contents), target.resolver))
        pending += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]


def _dialect(schema: Schema) -> "type[Validator]":
    from jsonschema.validators import Draft202012Validator, validator_for

    return validator_for(schema, default=Draft202012Validator)


def _validator(schema: Schema) -> "Validator":
    from referencing import Registry

    return _dialect(schema)(schema, registry=Registry())  # an empty registry retrieves nothing
