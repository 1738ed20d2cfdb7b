"""SECURITY.md names real tests, and `scripts/mutate` has an edit for each claim that still applies."""

import ast
import re
import tomllib

from tests.support.fleets import TOP

MUTATIONS = tomllib.loads((TOP / "tests/mutations.toml").read_text())["mutation"]


def claims():
    """Each row under "What is defended", as the test that it names; None if it names none."""
    section = re.search(r"(?ms)^## What is defended$(.*?)^## ", (TOP / "SECURITY.md").read_text())[1]
    rows = [row for row in re.findall(r"(?m)^\| .*", section) if row != "| Claim | Test |"]
    links = {row: re.search(r"\| \[`(test_\w+)`\]\((tests/\S+\.py)\) \|$", row) for row in rows}
    return {row: link and f"{link[2]}::{link[1]}" for row, link in links.items()}


def exists(test):
    path, _, name = test.partition("::")
    return f"\ndef {name}(" in (TOP / path).read_text()


def test_each_claim_names_a_test_of_its_own_that_exists():
    named = claims()
    assert named and [row for row, test in named.items() if not (test and exists(test))] == []
    assert len(set(named.values())) == len(named)


def test_each_claim_has_an_edit_and_each_edit_a_claim():
    assert {mutation["test"] for mutation in MUTATIONS} == set(claims().values())


def test_each_edit_applies_to_the_source_and_leaves_it_python():
    sources = {mutation["file"]: (TOP / mutation["file"]).read_text() for mutation in MUTATIONS}
    stale = [(each["file"], each["old"]) for each in MUTATIONS if sources[each["file"]].count(each["old"]) != 1]
    assert not stale, "Correct these in tests/mutations.toml, then run `scripts/mutate FILE`."
    for each in MUTATIONS:
        source = sources[each["file"]]
        assert ast.dump(ast.parse(source.replace(each["old"], each["new"]))) != ast.dump(ast.parse(source)), each
