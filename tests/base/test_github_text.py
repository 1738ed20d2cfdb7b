import pytest

from fleet.base.github_text import inert


@pytest.mark.parametrize(
    "text, trigger",
    [
        ("Thanks, @octocat and (@org/team)", "@o"),
        ("_@octocat_", "@o"),
        ("&commat;octocat", "&commat;"),
        ("&#64;octocat", "&#64;"),
        ("Fixes #12", "#1"),
        ("Closes: owner/repo#12", "#1"),
        ("resolves gh-12", "gh-1"),
        ("Fixes https://github.com/owner/repo/issues/12", "issues/1"),
        ("Tidy [skip ci]", "[skip ci]"),
        ("skip-checks: true", "skip-checks"),
    ],
)
def test_what_github_acts_on_is_broken_but_reads_the_same(text, trigger):
    made = inert(text)
    assert trigger not in made and made.replace("\u200b", "") == text and inert(made) == made


def test_headings_and_email_addresses_stay():
    assert inert(text := "## Notes\n\nCo-authored-by: Al <al@example.org>\nC# &amp; F#") == text
