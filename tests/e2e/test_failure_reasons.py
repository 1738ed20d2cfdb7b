"""A failing command's reason quotes the last line that says something."""

from tests.support.fleets import scripted


def test_colour_codes_are_no_reason(fleet):
    red = r"printf '\033[31mno such table\n\033[0m\n'"
    fleet.plan(
        scripted("stderr", f"{red} >&2; exit 1"),
        scripted("stdout", rf"{red}; printf '\033(B\033[m' >&2; exit 1"),
        scripted("checked", "true", check=f"{red}; exit 1"),
    ).run(code=1)
    assert {id: worker["reason"] for id, worker in fleet.workers().items()} == {
        "stderr": "exit 1: no such table",
        "stdout": "exit 1: no such table",
        "checked": "its check failed: exit 1: no such table",
    }
