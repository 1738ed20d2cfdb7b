"""GitHub's published OpenAPI description: checking requests and replies against it, and filling replies in."""

import json
import re
from functools import cache

import jsonschema

from tests.support.fleets import TOP

FILE = TOP / ".tools/npm/node_modules/@octokit/openapi/generated/api.github.com.json"
_PLAIN = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


def _with_null(schema):
    """Say OpenAPI 3.0's `nullable` as JSON Schema does."""
    return {"anyOf": [{"type": "null"}, schema]} if schema.get("nullable") is True else schema


@cache
def _description():
    return json.loads(FILE.read_bytes(), object_hook=_with_null)


def _resolved(node):
    while "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        node = _description()["components"][kind][name]
    return node


def named(name):
    return {"$ref": f"#/components/schemas/{name}"}


def check(value, schema):
    jsonschema.Draft4Validator({"allOf": [schema], "components": _description()["components"]}).validate(value)


def filled(value, schema):
    """Return `value`, with the least that the schema requires besides. A key that the schema lacks is a fault."""
    schema = _resolved(schema)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        if value in (..., None) and options[0] == {"type": "null"}:
            return None
        return filled(value, options[-1] if options[0] == {"type": "null"} or isinstance(value, dict) else options[0])
    if isinstance(value, list):
        return [filled(each, schema["items"]) for each in value]
    if "properties" in schema:
        given = {**dict.fromkeys(schema.get("required", ()), ...), **({} if value is ... else value)}
        return {key: filled(each, schema["properties"][key]) for key, each in given.items()}
    if value is not ...:
        return value
    return schema["enum"][0] if "enum" in schema else _PLAIN.get(schema.get("type"), {})


class Operation:
    """One method on one path, such as `GET /repos/{owner}/{repo}`."""

    def __init__(self, name):
        method, self._path = name.split()
        self._described = _description()["paths"][self._path][method.lower()]

    def match(self, path):
        """The path's parameters, or None if it is another operation's."""
        found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", self._path), path)
        return found and found.groupdict()

    def check_request(self, parameters, body):
        known = {each["name"]: each["schema"] for each in map(_resolved, self._described.get("parameters", ()))}
        for name, text in parameters.items():
            check(int(text) if known[name].get("type") == "integer" else text, known[name])
        if body is not None or "requestBody" in self._described:
            schema = self._described["requestBody"]["content"]["application/json"]["schema"]
            check(body, {**schema, "additionalProperties": False})

    def reply(self, status, value):
        """Return a whole, valid reply. The description leaves out errors that any request can get, such as 401."""
        responses = self._described["responses"]
        if str(status) in responses:
            schema = _resolved(responses[str(status)])["content"]["application/json"]["schema"]
        else:
            assert status in (307, 401, 403, 404, 429, 502), status
            schema = named("basic-error")
        check(whole := filled(value, schema), schema)
        return whole
