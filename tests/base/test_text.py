import unicodedata

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fleet.base.text import dollars, duration, fence, one_line, visible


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


def test_only_what_is_free_shows_as_free():
    assert [dollars(amount) for amount in (0, 0.00004, 0.00005, 0.25)] == ["$0.00", "<$0.0001", "$0.0001", "$0.25"]


def test_durations():
    assert [duration(seconds) for seconds in (0.04, 119.7, 7260)] == ["0.0s", "2m00s", "2h01m"]
