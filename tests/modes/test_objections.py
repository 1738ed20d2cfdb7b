"""Beside an approval, any other verdict means asking again; an ordinary approving review is approved."""

import itertools

import pytest

from fleet.modes.iterative.verdict import NoVerdict, read_verdict

# @ stands for the verdict's words.
LAYOUTS = [
    "Final verdict: @",
    "**Overall Verdict:** @",
    "VERDICT - @",
    "Verdict = @",
    "Verdict\uff1a@",
    "Verdict (cli): @",
    "Verdict for the parser: @",
    "The tests are thin. All in all, my verdict: @",
    "My final verdict is @.",
    "## Verdict: @",
    "## Verdict\n\n**@**",
    "### 5. Final Verdict\n@\n\nSee above.",
    "Verdict\n-------\n@",
    "**Verdict**\n@",
    "Verdict:\n\n- @",
    "## Verdict\n\n### @",
    "## Verdict\n\nI read it all, and ran the tests twice.\n\n@",
    "- Verdict: @",
    "1. **Verdict**: `@`",
    "- cli\n  - verdict: @",
    "- [x] Verdict: @",
    "| Verdict | @ |",
    "| Verdict | @ |\n|---|---|",
    "| Key | Value |\n|---|---|\n| **Verdict** | @ |",
    "| Part | Verdict | Notes |\n|:--|:-:|--|\n| api | lgtm | |\n| cli | @ | leaks |",
    "Part | Decision\n--- | ---\ncli | @",
    "Decision: @",
    "**Recommendation:** @ - the token is logged",
    "## Recommendation\n\n@",
    "Conclusion: @.",
    "Status: @",
    "<b>Verdict:</b> @",
    "<h2>Verdict</h2>\n<p>@</p>",
    "<tr><td>Verdict</td><td>@</td></tr>",
    '{"verdict": "@"}',
    "A <code> tag, never closed.\n\nFinal verdict: @",
    "Verdict: ~~lgtm~~ @",
]
REFUSALS = [
    *("BLOCK", "iterate", "Escalate", "request changes", "REQUEST_CHANGES", "changes requested", "rejected"),
    *("needs work", "not lgtm", "NO-GO", "do not merge", "not approved", "❌ Fail"),
]
OBJECTIONS = [
    "Verdict: nope",
    "Verdict: 👎",
    "Verdict: -1",
    "Verdict: 不通过",
    "Verdict: the parser drops the last record",
    "Verdict: this isn't ready",
    "Verdict: almost done",
    "Verdict: approval withheld",
    "Verdict: ✅ not ready",
    "verdict: lgtm once the tests pass",
    "Verdict: approve, provided that the leak is closed",
    "Verdict: the tests pass, but the feature is missing",
    "verdict: lgtm | iterate",
    "`verdict: BLOCK`",
    "Final: `verdict: iterate`",
    "## Verdict\n\nRED",
    "## Verdict\n\nThe token is written to the log, so this is not ready to merge.",
    "Decision: defer",
    "Recommendation: fix the injection before merging.",
    "Recommendation: do not merge until the leak is closed",
    "Ready to merge? No.",
    "**Approved:** no",
    "**BLOCK**",
    "## Changes requested\n\n- close the leak",
    "- cli: iterate",
    "| cli | BLOCK |",
    "- [ ] Approve\n- [x] Request changes",
    "I cannot approve this yet.",
    "I'm requesting changes.",
    "My earlier points are settled, final verdict: BLOCK",
]
REMARKS = [
    "Verdict: approve",
    "Final verdict: LGTM ✅",
    "Overall verdict: approved with minor nits",
    "Verdict: ship it!",
    "Verdict: 👍",
    "Verdict: no blocking issues",
    "Verdict: nothing to fix before merging",
    "Verdict: good, but consider a shorter name",
    "Verdict: the change is correct and does not break the API.",
    "Verdict: LGTM. Bad input is now rejected, and the tests no longer fail.",
    "## Verdict",
    "## Verdict\n\n**Approved**",
    "## Verdict\n\nLooks good to me.",
    "## Verdict\n\nThe implementation follows the task, and empty names are rejected as required.",
    "## Verdict\n\nNo changes needed.",
    "## Verdict\n\n- Correctness: good\n- Tests: 12 added\n- Blockers: none",
    "| Part | Verdict |\n|---|---|\n| api | lgtm |\n| cli | ✅ |\n| docs | N/A |\n| leak | fixed |",
    "| Verdict | Part |\n|---|---|\n| pass | cli |",
    "| Finding | Previous verdict | Now |\n|---|---|---|\n| leak | iterate | fixed |",
    "| Input | Result |\n|---|---|\n| `../x` | rejected |\n| a second login | blocked |",
    "| Changes requested | 0 |",
    "Verdict (previous round): iterate",
    "My last verdict was iterate, and all of its points are settled.",
    "I thought of `verdict: iterate`, but these are nits.",
    "The verdict is read from the last line of the file.",
    "Decision: approve",
    "Design decision: use SQLite for the cache",
    "Recommendation: merge.",
    "Recommendation: none",
    "Recommendation: reject empty names too, in a follow-up.",
    "Recommendation: iterate over the dict directly.",
    "Recommendation: Optionally, add a test for the block size.",
    "## Recommendations\n\n- Rename `x`\n- Block comments could go",
    "Result: 42 passed, 0 failed",
    "Status: fixed",
    "Summary: no regressions, and no changes required.",
    "Changes requested: none",
    "## Changes requested\n\nNone.",
    "## Blocking\n\nNone.\n\n## Non-blocking\n\n- Do not merge these two helpers: they differ.",
    "- [x] Approve\n- [ ] Request changes",
    "- Expired token: rejected\n- Second login: blocked",
    "The loop will iterate until the queue is empty; `BLOCK` is the size of a read.",
    "Ready to merge? Yes.",
    "<!-- Final verdict: BLOCK -->",
    "<blockquote>\nFinal verdict: BLOCK\n</blockquote>",
    "> Final verdict: BLOCK",
    "```\nFinal verdict: BLOCK\n```",
]


def beside_an_approval(text):
    """What is read with the approval before the text, and after it."""
    verdicts = set()
    for review in (f"## api\nverdict: lgtm\n\n{text}\n", f"{text}\n\nverdict: lgtm\n"):
        try:
            verdicts.add(read_verdict(review))
        except NoVerdict:
            verdicts.add(None)
    return verdicts


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_refusal_in_any_layout_unsettles_an_approval(layout):
    assert [words for words in REFUSALS if beside_an_approval(layout.replace("@", words)) != {None}] == []


@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if "never closed" not in layout])
def test_an_approval_in_the_same_layouts_does_not(layout):
    approvals = ("LGTM", "approve", "Approved", "PASS", "✅ ready to merge")
    assert [words for words in approvals if beside_an_approval(layout.replace("@", words)) != {"lgtm"}] == []


@pytest.mark.parametrize("text", OBJECTIONS)
def test_an_objection_in_other_words_unsettles_an_approval(text):
    assert beside_an_approval(text) == {None}


@pytest.mark.parametrize("text", REMARKS)
def test_an_ordinary_remark_does_not(text):
    assert beside_an_approval(text) == {"lgtm"}


def test_an_objection_does_not_unsettle_a_refusal():
    for text, verdict in itertools.product(OBJECTIONS, ("iterate", "escalate")):
        assert read_verdict(f"{text}\n\nverdict: {verdict}") == verdict


def test_the_reviewer_is_told_which_line_objects():
    with pytest.raises(NoVerdict, match='"Final verdict: BLOCK" seem to disagree'):
        read_verdict("verdict: lgtm\n\n**Final verdict:** BLOCK")


@pytest.mark.parametrize("unit", ["a: ", "| ", "<a ", "fix ", "no ", " - "])
def test_an_objection_after_a_huge_line_is_found(unit):
    assert beside_an_approval(f"Status: {unit * 3000}\n\nFinal verdict: BLOCK") == {None}
