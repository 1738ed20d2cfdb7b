"""Every plan, command and link that the project shows a reader is real."""

import pytest

from fleet.spec.diagnostics import PlanError
from fleet.spec.load import load
from tests.support import pages
from tests.support.command_line import call
from tests.support.fleets import TOP

PAGES = [
    path
    for pattern in ("*.md", "docs/**/*.md", "skills/**/*.md", "examples/**/README.md")
    for path in TOP.glob(pattern)
]


def named(path):
    return str(path.relative_to(TOP))


def every_command(group=pages.APP, path=()):
    for name, command in getattr(group, "commands", {}).items():
        yield (*path, name), command
        yield from every_command(command, (*path, name))


COMMANDS = dict(every_command())


@pytest.mark.parametrize("path", sorted(PAGES), ids=named)
def test_a_page_is_true(path, tmp_path):
    page = path.read_text()
    assert [fault for words in pages.commands_in_page(page) if (fault := pages.command_fault(words))] == []
    assert list(pages.broken_links(path)) == []
    for n, plan in enumerate(pages.plans_in_page(page)):
        pages.load_with_its_paths(plan, tmp_path / str(n))


def test_the_readme_links_to_every_page():
    readme = (TOP / "README.md").read_text()
    assert [named(path) for path in TOP.glob("docs/*.md") if f"({named(path)})" not in readme] == []


@pytest.mark.parametrize("path", sorted(TOP.glob("examples/**/fleet.json")), ids=named)
def test_an_example_validates(path):
    assert load(path.parent, cwd=path.parent).workers


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_has_an_example_of_its_command(path):
    examples = pages.commands_in_script(COMMANDS[path].help.partition("Example")[2].partition(":")[2])
    assert list(path) in [words[: len(path)] for words in examples]
    assert not any(map(pages.command_fault, examples))


@pytest.mark.parametrize("path", [(), ("run",), ("doc",), ("skills", "install")], ids=" ".join)
def test_help_gives_a_flag_no_type(path, tmp_path):
    shown = call(*path, "--help", cwd=tmp_path).out
    assert "--help" in shown and "bool" not in shown


@pytest.mark.parametrize(
    ("page", "faults"),
    [
        ("`fleet run [ROOT] [--yes]`, `fleet COMMAND --what`, `fleet doc plan 1 '--odd'`", [None] * 3),
        ("Run `fleet fly`.", ["there is no command `fleet fly`"]),
        ("| `fleet doc fly` |\n|---|", ["there is no command `fleet doc fly`"]),
        ("```sh\ncd x && A=1 fleet run . \\\n  --fast # --slow\n```", ["`fleet run` has no flag --fast"]),
        ("```sh\nfleet status --json | jq -r .status\n```", [None]),
        ("```console\n$ fleet list --bad\nfleet name\n```", ["`fleet list` has no flag --bad"]),
    ],
)
def test_the_check_of_commands_can_fail(page, faults):
    assert list(map(pages.command_fault, pages.commands_in_page(page))) == faults


def test_the_check_of_plans_can_fail(tmp_path):
    page = '```json\n{"workers": [{"id": "a", "read": ["/data"]%s}]}\n```\n```json\n{"workers": [...]}\n```'
    (good,), (bad,) = pages.plans_in_page(page % ""), pages.plans_in_page(page % ', "colour": 1')
    assert list(pages.load_with_its_paths(good, tmp_path / "good").workers) == ["a"]
    with pytest.raises(PlanError, match="colour"):
        pages.load_with_its_paths(bad, tmp_path / "bad")


def test_the_check_of_links_can_fail(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `x` key\n[a](a.md#the-x-key) [b](b.md) [c](#gone) ![d](d.svg) [e](https://example.com)")
    assert list(pages.broken_links(page)) == ["b.md", "#gone", "d.svg"]
