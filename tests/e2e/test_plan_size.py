"""A plan that stands for gigabytes is refused before it is expanded."""

import pytest

from tests.support.fleets import PROGRAM, scripted

ITEMS = [f"item-{n}" for n in range(4000)]
LONG = "x" * 1_900_000
MANY = [f"name{n}" for n in range(50_000)]


@pytest.fixture
def fleet(fleet):
    fleet.program = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", *PROGRAM]
    return fleet


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("task", {"task": LONG + "{item}"}),
        ("task", {"task": "🙂" + LONG[:60_000] + "{item}"}),
        ("outputs", {"outputs": "{item}" * 100_000, "for_each": [LONG]}),
        ("allow_hosts", {"allow_hosts": MANY}),
        ("env", {"env": {"LONG": LONG}}),
        ("depends_on", {"for_each": ITEMS[:2400], "depends_on": ["first"] * 100_000}),
    ],
    ids=["a prompt", "a prompt of wide characters", "an item", "grants", "env", "dependencies"],
)
def test_a_product_of_size_and_count_is_refused_by_name(fleet, key, keys):
    first = [scripted("first", "true", for_each=ITEMS[:2400])] if key == "depends_on" else []
    fleet.plan(scripted("w", "true", **{"for_each": ITEMS, **keys}), *first)
    assert f"workers[0].{key}: counted once for each worker" in fleet("validate", code=2).text


@pytest.mark.parametrize("task", [LONG, LONG[:60_000] + "{item}"], ids=["shared", "filled in"])
def test_a_large_plan_within_the_limit_is_valid(fleet, task):
    fleet.plan(scripted("w", "true", for_each=ITEMS, task=task))
    assert "4000 workers" in fleet("run", "--dry-run").stdout
