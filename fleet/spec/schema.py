"""The JSON Schema of a clean fleet.json, for editors. Loading forgives more than this, and checks more."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from fleet.spec.keys import MAX_WORKERS, SECTIONS, File


class _Clean(GenerateJsonSchema):
    """Leaves out titles and nulls, which would only crowd an editor's hints."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if schema.get("default") in (None, "", (), [], {}):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def plan_schema() -> dict[str, Any]:
    schema = File.model_json_schema(schema_generator=_Clean)
    for model in SECTIONS.values():
        section = schema if model is File else schema["$defs"][model.__name__]
        del section["title"]
        section["patternProperties"] = {r"^(_|\$schema$|description$)": {"description": "A note; ignored."}}
        for key in (*model.ignored, *model.obsolete):
            section["properties"][key] = {"description": "Ignored.", "deprecated": True}
    schema["properties"]["workers"]["maxItems"] = MAX_WORKERS
    return {"$schema": _Clean.schema_dialect, "title": "fleet.json", **schema}
