import re
import runpy
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from fleet.spec import reader
from fleet.spec.diagnostics import Diagnostics
from fleet.spec.keys import plan_schema
from tests.spec.plans import fleet, research, worker

PROJECT = Path(__file__).parents[2]
EXAMPLE = re.search(r"```jsonc\n(.*?)```", (PROJECT / "docs/fleet-json.md").read_text(), re.DOTALL)[1]


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(plan_schema())
    return Draft202012Validator(plan_schema())


def test_the_generated_files_are_current():
    files = runpy.run_path(str(PROJECT / "scripts/generate"))["plan_files"]()
    assert len(files) == 2
    assert [path.name for path, text in files.items() if path.read_text() != text] == [], "run scripts/generate"


@pytest.mark.parametrize(
    "plan",
    [
        reader.parse(EXAMPLE, Diagnostics()),
        fleet(worker("a", _why="x", status="done", env={"A": "1"}, output_schema={}), description="x"),
        fleet(worker("a", provider="command", command=["ls"], for_each=["x"], allow_ports=[1]), repo="."),
        fleet(worker("a", type="write"), worker("b", role="reviewer"), stop_when={"max_seconds": 1.5}),
        fleet(worker("a", type="write"), repo=".", config={"common_files": {"x": {"command": "ls", "_why": "x"}}}),
        research({"eval_repeats": "auto", "mutable_files": ["a"]}, config={"copy": [".env"]}, search={}),
    ],
)
def test_clean_plans_load_and_match(repo, validator, plan):
    repo.write("program.md", "packages/a/x")
    assert repo.load(plan).workers
    validator.validate(plan)


@pytest.mark.parametrize(
    "keys",
    [{"tsak": "x"}, {"retries": -1}, {"type": "boss"}, {"provider": "x"}, {"id": "a b"}, {"check": []}],
)
def test_mistakes_do_not_match(validator, keys):
    assert not validator.is_valid(fleet(worker("a") | keys))
