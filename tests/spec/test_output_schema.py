import pytest

from fleet.spec.output_schema import check_output
from tests.spec.plans import fleet, worker

SCHEMA = {
    "type": "object",
    "properties": {"n": {"$ref": "#/$defs/count"}, "$ref": {"const": {"$ref": "data, not a reference"}}},
    "required": ["n"],
    "$defs": {"count": {"type": "integer"}},
}


@pytest.mark.parametrize("form", ["{}", "\n```json\n{}\n```\n", "~~~~\r\n{}\r\n~~~~"])
def test_only_canonical_json_moves_on(form):
    message = form.format('{"n": "smuggled",\n "n":1, "a": "\\u00e9```"}')
    assert check_output(SCHEMA, message) == '{"a": "é```", "n": 1}'


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ('{"n": "1"}', r"at \$\.n"),
        ('Here it is:\n```\n{"n": 1}\n```', "not JSON"),
        ('```\n{"n": 1}\n```\n```\n{"n": 2}\n```', "not JSON"),
        ('{"n": 1, "x": NaN}', "not JSON"),
        ('{"n": 1, "x": "\\ud800"}', "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('{"n": "%s"}' % ("x" * 100_000), "does not match"),
    ],
    ids=range(7),
)
def test_anything_else_gets_a_short_reason(message, reason):
    with pytest.raises(ValueError, match=reason) as raised:
        check_output(SCHEMA, message)
    assert len(str(raised.value)) < 400


def test_a_schema_is_inline_or_a_file(folder):
    folder.write("schema.json", text='{"type": "array", /* a note */}')
    workers = [worker(f"w{n}", output_schema=schema) for n, schema in enumerate([SCHEMA, "schema.json", False])]
    loaded = [w.output_schema for w in folder.load(fleet(*workers)).workers.values()]
    assert loaded == [SCHEMA, {"type": "array"}, False]


@pytest.mark.parametrize(
    ("schema", "hint"),
    [
        ({"type": "thing"}, "not a valid JSON Schema"),
        ({"pattern": "("}, "not a valid JSON Schema"),
        ({"items": {"$ref": "https://schemas.invalid/a.json"}}, "fetches no schemas"),
        ({"$ref": "list.json"}, "fetches no schemas"),
        ({"items": {"$ref": "#/$defs/none"}}, "leads to nothing"),
        ({"items": {"$ref": "#/extra"}, "extra": {"$ref": "https://schemas.invalid/"}}, "fetches no schemas"),
        ({"items": {"$ref": "#/title"}, "title": "x"}, "leads to nothing"),
        ({"$ref": "#"}, "without end"),
        ("missing.json", "cannot read"),
        ("broken.json", "line 1, column 2"),
        ("list.json", "not a JSON Schema"),
    ],
)
def test_a_bad_schema_is_refused_at_load(folder, schema, hint):
    folder.write("broken.json", text="{")
    folder.write("list.json", text="[]")
    assert hint in folder.refused(fleet(worker("a", output_schema=schema)))["workers[0].output_schema"]


def test_a_slow_pattern_of_property_names_is_named():
    with pytest.raises(ValueError, match=r"its pattern `\^\(a\+\)\+\$` is too slow"):
        check_output({"patternProperties": {"^(a+)+$": True}}, '{"%sb": 1}' % ("a" * 99))
