import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fleet.base.text import dollars, duration, fence, last_line, one_line, plain, visible


@given(st.text(st.sampled_from("`~\n\r a#>") | st.characters()))
def test_no_content_closes_its_fence(text):
    blocks = MarkdownIt().parse(f"{fence(text)}\n\nafter")
    assert [block.type for block in blocks] == ["fence", "paragraph_open", "inline", "paragraph_close"]


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_nothing_that_a_terminal_obeys_stays(text):
    assert all(unicodedata.category(char) != "Cc" for char in visible(text) if char not in "\n\t")
    assert all(unicodedata.category(char) != "Cc" for char in one_line(text))


def test_hidden_characters_are_spelt_out_and_other_text_is_left():
    assert visible("é日\x1b[0m\u202e") == "é日\\x1b[0m\\u202e"


@pytest.mark.parametrize(
    "output",
    [
        "\x1b[1;38:5:2m42\x1b(B\x1b[m",
        "\x1b[01m\x1b[K42\x1b[m\x1b[K",
        "\x1b[?25l\x1b742\x1b8\x1b[?25h\x1b[0 q",
        "\x1b]0;title 7\x0742",
        "\x1b]8;;file:///a\x1b\\42\x1b]8;;\x1b\\",
        "\x1bP+q544e\x1b\\42",
        "\x9b1m42\x1b[m\x0f\x07",
        "step 1\r\x1b[2Kstep 2\r\x1b[2K42",
        "step 1\x1b[2K\x1b[1G42",
        "10%\r   \r42\r",
        "|\b/\b42",
    ],
)
def test_escapes_and_overwritten_text_are_removed(output):
    assert plain(f"a\r\n{output}\nb") == "a\n42\nb"


def test_text_on_both_sides_of_a_cursor_move_stays_apart():
    assert plain("1\x1b[3C2\x1b[A3") == "1 2\n3"


def test_an_escape_that_is_left_open_hides_no_later_line():
    assert plain("\x1b]0;title\n42\n\x07").split("\n")[1] == "42"


@given(st.text("\x1b[]()\\P;0mK\r\n\b\x07 a"))
def test_no_escape_is_left_whatever_the_output(output):
    assert not set(plain(output)) & set("\x1b\r\b\x07")


@pytest.mark.parametrize("end", ["", "\x1b[0m", "\x1b(B\x1b[m\n \n", "=====\n", "   ^^^\n}\n", "50%\r\x1b[K"])
def test_the_last_line_is_one_that_says_something(end):
    assert last_line(f"first\n\x1b[31mno such file\n{end}") == "no such file"


def test_a_later_output_is_quoted_only_if_the_first_says_nothing():
    assert [last_line(first, "out") for first in ("err", "\x1b[0m\n")] == ["err", "out"]


def test_only_what_is_free_shows_as_free():
    assert [dollars(amount) for amount in (0, 0.00004, 0.00005, 0.25)] == ["$0.00", "<$0.0001", "$0.0001", "$0.25"]


def test_durations():
    assert [duration(seconds) for seconds in (0.04, 119.7, 7260)] == ["0.0s", "2m00s", "2h01m"]


def test_the_last_line_is_not_what_a_tool_always_says():
    maven = "[ERROR] Failed to execute goal\n[ERROR] \n[ERROR] Re-run Maven using the -X switch\n[ERROR] [Help 1] http"
    assert last_line("Picked up JAVA_TOOL_OPTIONS: -Da=b\n", maven) == "[ERROR] Failed to execute goal"
    npm = "npm error Lifecycle script `test` failed with error:\nnpm error code 1\nnpm error command sh -c run-s"
    assert [last_line(f"{cause}\n{npm}") for cause in ("No module", "npm error 404")] == ["No module", "npm error 404"]
    pip = "  [end of output]\nerror: subprocess-exited-with-error\n\xd7 pip did not run successfully.\n"
    pip += "\u2502 exit code: 1\n\u2570\u2500> See above for output.\nnote: This error originates from a subprocess"
    assert last_line(f"ERROR: No matching distribution\n{pip}") == "ERROR: No matching distribution"
    assert last_line("F401 unused\nformat.....Passed\nyaml....(no files to check)Skipped") == "F401 unused"
    assert last_line("Found 1 error (1 fixed).\nAll checks passed!") == "Found 1 error (1 fixed)."
    assert last_line("at a.test.ts:3\n\u23af\u23af[5/5]\u23af") == "at a.test.ts:3"
