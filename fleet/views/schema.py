"""The JSON Schema of `status --json`."""

from typing import Any

from pydantic import TypeAdapter

from fleet.views.status import Status


def status_schema() -> dict[str, Any]:
    schema = TypeAdapter(Status).json_schema(mode="serialization")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "fleet status --json",
    }
