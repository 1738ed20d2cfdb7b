"""Beside an approval, any other verdict means asking again; an ordinary approving review is approved.

Every review here is model-written.
"""

import itertools

import pytest

from fleet.tasks.review.verdict import NoVerdict, read_verdict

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
    "### 5. Final Verdict\n@\n\n### Notes\nSee above.",
    "Verdict\n-------\n@",
    "**Verdict**\n@",
    "Verdict:\n\n- @",
    "## Verdict\n\n### @",
    "## Verdict\n\nThe tests pass.\n\n@",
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
    "## Final verdict\nI cannot approve this change while the SQL injection remains.",
    "## Verdict\nNeeds human review",
    "## Verdict\nLooks good.\n\nHowever, the migration drops a table.",
    "Correction: my verdict should be iterate.",
    "On second thought, I retract my approval: the test is skipped.",
    "**Recommendation:** Do not merge in its current state.",
    "**Decision:** Not accepted",
    "Verdict: Looks good overall. One blocker remains.",
    "Verdict: Tests pass. The endpoint leaks tokens.",
    "Verdict: looks good\nbut for the leak",
    "Round 2 verdict: iterate. Two points are resolved.",
    "Previous verdict: lgtm. Final verdict: defer",
    "<verdict>iterate</verdict>",
    "**REJECTED**",
    "## Verdict\nThe API is correct. The CLI crashes on start.",
    "I can't sign off on this while the key is in the repo.",
    "This PR is not ready to merge.",
]
REMARKS = [
    "Round 1 verdict: iterate. All points are now resolved.",
    "## Conclusion\nAll three issues that needed fixing before merge have been addressed.",
    "I reverted the fix.\nResult: failed, as expected",
    "| Requirement | Verdict |\n|---|---|\n| pagination | Implemented |\n| tests | Present |",
    "The enum now covers:\n- PENDING\n- REJECTED",
    "| Finding | Round 1 | Now |\n|---|---|---|\n| leak | Changes requested | Fixed |",
    "Approved - the cursor is a neat idea.",
    "Verdict: approve",
    "Final verdict: LGTM ✅",
    "Overall verdict: approved with minor nits",
    "Verdict: ship it!",
    "Verdict: 👍",
    "Verdict: no blocking issues",
    "Verdict: nothing to fix before merging",
    "Verdict: the change is correct and does not break the API.",
    "Verdict: LGTM. Bad input now raises, and the tests no longer fail.",
    "## Verdict",
    "## Verdict\n\n**Approved**",
    "## Verdict\n\nLooks good to me.",
    "## Verdict\n\nNo changes needed.",
    "## Verdict\n\n- Correctness: good\n- Tests: pass\n- Blockers: none",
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


@pytest.mark.parametrize("top", ["verdict: lgtm\n", "## Verdict: lgtm\n", "## Verdict\n\nverdict: lgtm\n\n"])
def test_prose_below_the_verdict_line_is_no_part_of_the_verdict(top):
    assert read_verdict(f"{top}I did not run the slow tests, but the rest pass.\n\nOne nit remains.") == "lgtm"


def test_the_reviewer_is_told_which_line_objects_and_how_to_be_clear():
    with pytest.raises(NoVerdict, match=r'"Final verdict: BLOCK" seem to disagree.*give only the verdict line'):
        read_verdict("verdict: lgtm\n\n**Final verdict:** BLOCK")


@pytest.mark.parametrize("unit", ["a: ", "| ", "<a ", "fix ", "no ", " - ", "verdict: ok ", "a, "])
def test_an_objection_after_a_huge_line_is_found(unit):
    assert beside_an_approval(f"Status: {unit * 3000}\n\nFinal verdict: BLOCK") == {None}
