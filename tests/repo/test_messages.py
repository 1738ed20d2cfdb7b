import subprocess

from hypothesis import given
from hypothesis import strategies as st

from fleet.repo.messages import message, parse, split_footers

PIECES = [
    *("Fleet-Outcome: keep", "Signed-off-by: x", "Fleet-Metric : 0", "Conflicts:", "---", "--- a", "#"),
    *("# ------------------------ >8 ------------------------", "(cherry picked from commit 1)"),
    *("\n", "\n", "\n\n", "\r", " ", "\t", "\0", "\x1b[2J", "\u2028", "\x85", "\udcff", "words"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@given(texts, texts, st.sampled_from([{}, {"Fleet-Iteration": "3", "Fleet-Outcome": "discard"}]))
def test_an_agents_text_never_forges_or_disturbs_a_trailer(subject, body, trailers):
    text = message(subject, body, trailers)
    by_git = subprocess.check_output(["git", "interpret-trailers", "--parse"], input=text, text=True, cwd="/")
    assert by_git.splitlines() == [f"{key}: {value}" for key, value in trailers.items()]
    assert parse(text)[2] == trailers
    assert [line for line in text.splitlines() if line.startswith("Fleet-")] == by_git.splitlines()
    assert text.replace("\n", "").replace("\t", "").isprintable()


def test_ordinary_text_is_kept_as_it_is():
    parts = ("fix: the parser", "It lost a line.\n\n- one\n- two\na:\n  b: 1\n   c: 2\n# d", {"Fleet-Cost": "0.10"})
    assert parse(message(*parts)) == parts


def test_a_trailers_value_stays_on_its_line():
    assert parse(message("s", "", {"A": "1\nB: 2"}))[2] == {"A": "1 B: 2"}


def test_only_footers_that_end_a_paragraph_are_taken_from_the_prose():
    prose = "Note: it is new.\n\nFixes #1 by\nrewriting it.\n\nFleet-Untrusted: no"
    assert split_footers(f"{prose}\nRefs: #2\n\nCloses #3") == (prose, ["Refs: #2", "Closes #3"])
