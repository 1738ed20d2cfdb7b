import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.repo.messages import attempt_message, message, parse, split_footers, with_sign_off_of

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


@settings(max_examples=40)
@given(texts, texts)
def test_an_agents_own_commits_forge_none_of_fleets_trailers(first, second):
    own = [f"One\n\n{first}\nRefs: #1", f"Two\n\nRefs: #2\nFleet-Worker: other\nfleet-metric: 9\n{second}"]
    text = attempt_message("w", None, own, second, [first])
    by_git = subprocess.check_output(["git", "interpret-trailers", "--parse"], input=text, text=True, cwd="/")
    assert [line for line in by_git.splitlines() if line.lower().startswith("fleet-")] == ["Fleet-Worker: w"]
    assert "Refs: #1" in by_git.splitlines() and parse(text)[2] == {"Fleet-Worker": "w"}


def test_footers_are_kept_whole_beside_a_forged_one_and_when_read_back():
    footers = ["Co-authored-by: A <a@x.org>", "Co-authored-by: B <b@x.org>", "Severity: high", "Acked-by: C and D"]
    own = "feat: x\n\nWhy.\n\nBREAKING CHANGE: it\nwraps\n\nCloses #12\n" + "\n".join(footers[:3])
    text = attempt_message("w", None, [f"{own}\nAcked-by: C\n  and D\nFleet-Worker: x"], "Done.")
    prose = "Done.\n\nWhy.\n\n  Fleet-Worker: x"
    assert text.split("\n\n", 1)[1] == "\n".join(
        [prose, "", "BREAKING CHANGE: it wraps", "Closes #12", "", *footers, "Fleet-Worker: w", ""]
    )
    assert split_footers(parse(text)[1])[1] == ["BREAKING CHANGE: it wraps", "Closes #12", *footers]


def test_ordinary_text_is_kept_as_it_is():
    parts = ("fix: the parser", "It lost a line.\n\n- one\n- two\na:\n  b: 1\n   c: 2\n# d", {"Fleet-Cost": "0.10"})
    assert parse(message(*parts)) == parts


def test_a_trailers_value_stays_on_its_line():
    assert parse(message("s", "", {"Fleet-A": "1\nB: 2"}))[2] == {"Fleet-A": "1 B: 2"}


def test_only_footers_that_end_a_paragraph_are_taken_from_the_prose():
    prose = "Note: it is new.\n\nFixes #1 by\nrewriting it.\n\nFleet-Untrusted: no"
    assert split_footers(f"{prose}\nRefs: #2\n\nCloses #3") == (prose, ["Refs: #2", "Closes #3"])


def test_a_revision_that_signs_off_again_leaves_one_sign_off():
    own, users = "Fix\n\nSigned-off-by: fleet worker <worker@fleet.localhost>", "Signed-off-by: Ann <ann@example.com>"
    for earlier in ([], [users]):
        text = with_sign_off_of("Ann <ann@example.com>", attempt_message("w", None, [own], "", earlier))
        assert text == f"Fix\n\n{users}\nFleet-Worker: w\n"
