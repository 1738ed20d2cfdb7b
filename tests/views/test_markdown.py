import re

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fleet.engine.events import Notice
from fleet.views.report.facts import gather
from fleet.views.report.markdown import markdown
from tests.support.journals import HOSTILE, Written
from tests.views.test_research_views import steered

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXTS = {"plain": "words", "hostile": HOSTILE}


def report_with(root, text, workers=1):
    """An agent's text in every place that can hold any."""
    ids = [f"w{n}".ljust(64 if workers > 1 else 0, "x") for n in range(workers)]
    fleet = Written(root, ids, type="iterative", untrusted=ids)
    for n, id in enumerate(ids, 1):
        key = fleet.start(id, ("tool", f"Bash: git push -f\n{n} {text}"), ("refused", text))
        fleet.finish(key, text, failure=text)
        review = fleet.start(id, scope=f"round-{n}")
        (fleet.layout.job(review) / "review.md").write_text(text)
        fleet.finish(review)
        fleet.finish(fleet.start(id), text, failure=text)
        fleet.decide(n, "iterate", text=text)
        fleet.add(Notice(text))
    fleet.stop("failed", text)
    return markdown(gather(fleet.layout))


def outside_code(text):
    """The document as it renders, less what its code holds."""
    tokens = [each for token in PARSER.parse(text) for each in token.children or [token]]
    return [(each.type, "" if each.type in ("fence", "code_inline") else each.content) for each in tokens]


def timeless(report):
    """The two reports differ in how long their journals took to write."""
    return re.sub(r"\b\d+\.\ds\b", "0.0s", report)


@settings(max_examples=40)
@given(st.text("`|\\\n\r ~*_<>&[]()!#@a\x1b\u2028", max_size=20))
@example(HOSTILE)
@example("\n" + "`" * 300 + "\n<b>")
def test_an_agents_text_changes_nothing_outside_code(tmp_path_factory, text):
    plain = report_with(tmp_path_factory.mktemp("plain"), "words")
    hostile = report_with(tmp_path_factory.mktemp("hostile"), f"{text}x{text}")
    assert outside_code(timeless(hostile)) == outside_code(timeless(plain))
    assert not re.search("[\x1b\r\u202e\u2028]|`{20}", hostile)


def test_notes_and_the_names_of_metrics_change_nothing_outside_code(tmp_path):
    plain, hostile = (markdown(gather(steered(tmp_path / name, text).layout)) for name, text in TEXTS.items())
    assert outside_code(timeless(hostile)) == outside_code(timeless(plain))
    assert not re.search("[\x1b\u202e]", hostile)


def test_a_huge_fleet_fits_a_pull_request_and_says_what_is_left_out(tmp_path):
    text = report_with(tmp_path, "界🙂" * 1500 + HOSTILE, workers=250)
    assert len(text.encode()) < 65_536
    for section in text.split("### ")[1:]:
        assert re.search(r"… and \d+ more", section), section[:30]
    assert text.count("<details>") == text.count("<details><summary>") > 0
