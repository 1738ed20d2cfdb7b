"""SECURITY.md names real tests, and `scripts/mutate` has an edit for each claim that still applies."""

import ast
import re
import runpy
import subprocess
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


def test_a_mutant_reaches_nothing_that_it_did_not_make(tmp_path, monkeypatch):
    copy, tmp, outside = tmp_path / "copy", tmp_path / "tmp", tmp_path / "outside"
    for folder in (copy, tmp, outside):
        folder.mkdir()
    monkeypatch.setenv("CANARY", "value")
    confined = runpy.run_path(str(TOP / "scripts/mutate"))["confined"]
    with subprocess.Popen(["cat", "-", "bystander"], stdin=subprocess.PIPE, cwd=outside) as bystander:
        looks = {
            "copy": "touch made",
            "tmp": "touch /tmp/made-by-the-mutant",
            "python": ".venv/bin/python -IS -c pass",
            "file": f"test -e {outside}",
            "sockets": "ls -A /run /var/lib | grep -v -e : -e ^$ || test -e /var/log",
            "system": "test -w / || test -w /usr || test -w /etc || test -w .venv",
            "process": f"grep -q bystande[r] /proc/{bystander.pid}/cmdline",
            "variable": "printenv CANARY || grep -q CANAR[Y]= /proc/1/environ",
        }
        script = "\n".join(f"if ({look}) >&2; then echo {name}; fi" for name, look in looks.items())
        done = confined(copy, tmp, ["sh", "-c", script])
    assert done.stdout.split() == ["copy", "tmp", "python"], done.stderr
    assert (copy / "made").exists() and (tmp / "made-by-the-mutant").exists()
