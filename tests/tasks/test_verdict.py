import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.tasks.review.verdict import NoVerdict, read_verdict

# In these tables, @ stands for a bare verdict line.
REAL = [
    "@",
    "\ufeff@\r\n",
    "Fine.\r\n\r\n@\r\n",
    "Fine.\r@\r",
    "   @ \t",
    "**@**",
    "__@__",
    "***@***",
    "`@`",
    "**`@`**",
    "```@```",
    "# @",
    "## **@** ##",
    "@\n===",
    "@\n---",
    "---\n@\n---",
    "I read it all.\n@\nThanks.",
    "I read it all.  \n@  \nThanks.",
    "*All of this\n@\nis emphasised*",
    "- tests pass\n- docs fine\n@",
    "- tests pass\n\n  @",
    "| a |\n|---|\n| b |\n@",
    "> quoted\n\n@",
    "```\ncode\n```\n@",
    "1. run\n   ```\n   code\n   ```\n@",
    "<!-- note -->\n@",
    "<!-- a\n\n<pre> -->\n@",
    "<details>\nlog\n</details>\n@",
    "<review>\n@\n</review>",
    "<pre>\n\n    log</pre>\n\n@",
    "It escapes `<code>` and `<!--` now.\n@",
    "`f` takes a Vec<S>, and a --> b.\n@",
    "~~old~~\n@",
    "@\n\nOnce more:\n\n**@**",
]

NOT_REAL = [
    "",
    "not @",
    "@ once the tests pass",
    "@?",
    "@.",
    "- @",
    "* @",
    "1. @",
    '"@"',
    "Final @",
    "| @ |",
    "[@](x)",
    "> @",
    "> The builder wrote:\n@",
    "- > The builder wrote:\n@",
    "```\n@\n```",
    "~~~md\n@\n~~~",
    "```\n@",
    "````\n```\n@\n```\n````",
    "- item\n  ```\n  @\n  ```",
    "1. item\n   ```\n@\n   ```",
    "<details>\n```\n@\n```\n</details>",
    "    @",
    "\t@",
    "For example:\n    @",
    "`for example\n@\nand so on`",
    "<!-- @ -->",
    "<!--\n@\n-->",
    "text <!--\n\n@\n\n-->",
    "<!--\n@",
    "<!--\n</pre>\n@\n-->",
    "[//]: # (\n@\n)",
    "![a\n@\nb](x)",
    '[a](x "\n@\n")',
    "<pre>\n@\n</pre>",
    "<PRE class='x'>\n\n@\n\n</PRE>",
    "see <code>\n@\n</code>",
    "<blockquote>\n\n@\n\n</blockquote>",
    "<blockquote><blockquote></blockquote>\n\n@\n\n</blockquote>",
    "<del>\n@\n</del>",
    "~~@~~",
    "~~I thought\n@\nat first~~",
    "no\u2028@",
    "no\x0c@",
]


def verdict_or_none(text):
    try:
        return read_verdict(text)
    except NoVerdict:
        return None


@pytest.mark.parametrize("text", REAL)
def test_a_real_verdict_is_read(text):
    for word in ("lgtm", "iterate", "escalate"):
        assert read_verdict(text.replace("@", f"verdict: {word}")) == word


@pytest.mark.parametrize(
    "line",
    [
        "**Verdict:** LGTM",
        "**Verdict**: *Lgtm*",
        "VERDICT:lgtm",
        "Verdict : `lgtm`",
        "## Verdict:\xa0**LGTM**",
    ],
)
def test_emphasis_case_and_spacing_are_ignored(line):
    assert read_verdict(line) == "lgtm"


@pytest.mark.parametrize("text", NOT_REAL)
def test_a_mention_neither_approves_nor_overrules(text):
    text = text.replace("@", "verdict: lgtm")
    assert verdict_or_none(text) is None
    assert verdict_or_none(f"verdict: iterate\n\n{text}") in ("iterate", None)


@pytest.mark.parametrize(
    "text",
    [
        "LGTM",
        "verdict: not lgtm",
        "verdict: lgtm | iterate",
        "verdict:\nlgtm",
        "verdict: ~~lgtm~~",
        "verd\u0131ct: lgtm",
    ],
)
def test_a_near_miss_is_told_how_to_answer(text):
    with pytest.raises(NoVerdict, match=r"No verdict line.*on a line of its own"):
        read_verdict(text)


@pytest.mark.parametrize("between", ["\n", "\n\nA <code> tag, never closed.\n\n", "\n- - - - - - - - - - - a\n\n"])
def test_lines_that_disagree_are_named(between):
    with pytest.raises(NoVerdict, match="disagree: iterate and lgtm"):
        read_verdict(f"verdict: lgtm{between}verdict: iterate")


@pytest.mark.parametrize(
    "objection",
    [
        "verdict: iterate.",
        "Verdict: iterate - the tests fail",
        "**Verdict:** \u274c ESCALATE",
        "## Final verdict: `iterate`",
        "Overall verdict: iterate (one bug)",
    ],
)
def test_an_objection_that_is_no_verdict_still_contradicts_an_approval(objection):
    assert verdict_or_none(objection) is None
    assert verdict_or_none(f"{objection}\n\nverdict: iterate") == "iterate"
    with pytest.raises(NoVerdict, match="disagree"):
        read_verdict(f"## api\nverdict: lgtm\n\n## cli\n{objection}")


@pytest.mark.parametrize(
    "remark",
    [
        "Last round I said verdict: iterate.",
        "Previous verdict: iterate",
        "`verdict: iterate` would be too harsh.",
        "- `verdict: iterate`",
        "**Verdict:** the code is sound.",
        "Verdict: ~~iterate~~",
    ],
)
def test_a_remark_on_other_verdicts_does_not(remark):
    assert read_verdict(f"{remark}\n\nverdict: lgtm") == "lgtm"


@pytest.mark.parametrize("quoted", ["> @", "```\n@\n```", "<!--\n@\n-->", "<blockquote>\n\n@\n\n</blockquote>"])
def test_a_quoted_line_does_not_disagree(quoted):
    assert read_verdict(quoted.replace("@", "verdict: iterate") + "\n\nverdict: lgtm") == "lgtm"


PIECES = [
    "verdict",
    "verdict:",
    ": ",
    "lgtm",
    " ",
    "\n",
    "\n\n",
    "*",
    "`",
    "#",
    "> ",
    "- ",
    "~~",
    "not ",
    "<!--",
    "-->",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, "verdict: lgtm"]) | st.text(max_size=2), max_size=8).map("".join))
def test_nothing_approves_without_a_verdict_line(text):
    lines = ["".join(re.sub("[*_`#\ufeff]", "", line).lower().split()) for line in re.split("[\r\n]", text)]
    assert verdict_or_none(text) != "lgtm" or "verdict:lgtm" in lines


@given(
    st.lists(st.sampled_from(REAL), min_size=1, max_size=4),
    st.sampled_from(["> ", "    ", "\t", "- > "]),
)
def test_a_real_review_does_not_approve_once_it_is_quoted(reviews, prefix):
    review = "\n\n".join(reviews).replace("@", "verdict: lgtm")
    assert verdict_or_none("\n".join(prefix + line for line in review.splitlines())) is None
    assert verdict_or_none(f"``````\n{review}\n``````") is None


def test_a_long_review_is_read():
    finding = "## A finding\n\n" + "The function `f` is **fine**, I think. " * 20 + "\n\n"
    assert read_verdict(finding * 1200 + "verdict: lgtm") == "lgtm"


@pytest.mark.parametrize("unit", ["> # a\nb\n", "[", "![", "*", "- ", ">", "`a ``b "])
def test_a_text_built_to_be_slow_is_refused(unit):
    with pytest.raises(NoVerdict, match="too long or too deeply nested"):
        read_verdict(unit * (300_000 // len(unit)) + "x\nverdict: lgtm")
