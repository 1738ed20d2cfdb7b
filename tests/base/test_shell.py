import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.base.shell import simple_commands


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("a 'b c' | d 2>&1", [("", ["a", "b c"]), ("|", ["d", "2", ">&", "1"])]),
        ("a |\n b \\\n c", [("", ["a"]), ("|", ["b", "c"])]),
        ("a x#y # b\nc", [("", ["a", "x#y"]), ("\n", ["c"])]),
        ("a $(b) `c`", [("", ["a"]), ("$(", ["b"]), (")", []), ("`", ["c"]), ("`", [])]),
        ("a <<E\nit's\nE\nb 'c'", [("", ["a", "<<", "E"]), ("\n", ["it's"]), ("\n", ["E"]), ("\n", ["b", "c"])]),
        ('a \'b\nc\' "d\\""', [("", ["a", "b\nc", 'd"'])]),
    ],
)
def test_a_script_is_split_into_its_simple_commands(script, expected):
    assert list(simple_commands(script)) == expected


@settings(derandomize=True)
@given(st.lists(st.text("ab '\"\\$()|;#<"), max_size=5))
def test_quoted_words_come_back_as_they_were(words):
    assert list(simple_commands(shlex.join(words))) == [("", words)]
