"""The report as a pull request's body. Untrusted text goes only in code, where nothing links, mentions or renders."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from fleet.base.text import dollars, duration, fence, one_line, visible
from fleet.views.audit import CAVEAT
from fleet.views.candidates import HEADINGS, Comparison
from fleet.views.curve import Series
from fleet.views.merge import runs_as_you
from fleet.views.report.facts import Report, Writing
from fleet.views.status import author_of
from fleet.views.table import agent_of, cost_of, node_of
from fleet.views.tree import folded, word_for

# In bytes, for each section. Together they stay below GitHub's limit of 65,536 characters.
_NEXT, _FLAGGED, _REFUSED, _WORKERS, _FILES = 4_000, 4_000, 2_000, 9_000, 5_000
_ITERATIONS = _CHOICES = 9_000  # no fleet has both
_OUTPUTS, _REVIEWS, _MESSAGES = 12_000, 8_000, 7_000
_METRICS, _LANES, _NOTES = 13_000, 3_000, 9_000  # of autoresearch, which has none of those three
_BLOCKS, _TREND = "▁▂▃▄▅▆▇█", 16  # a trend's characters, and its length
_FOLDS = 20  # of reviews, or of messages
_WRITING = 2_000  # bytes of one text, though a few outputs may each have more


def markdown(report: Report) -> str:
    sections = (
        _head,
        _warnings,
        _outputs,
        _metrics,
        _lanes,
        _notes,
        _iterations,
        _workers,
        _choices,
        _files,
        _writings,
        _tail,
    )
    return "\n\n".join(block for section in sections for block in section(report) if block) + "\n"


def _head(report: Report) -> Iterator[str]:
    status = report.status
    yield f"## Fleet {code(status.fleet)}: {status.status}"
    figures = list(report.figures())
    cells = [f"**{each.value}**<br>{each.note}".removesuffix("<br>") for each in figures]
    yield _table([each.label for each in figures], [cells], 2_000)
    if status.sandbox == "none":
        yield "> **NO SANDBOX.** The workers ran with all of the user's own rights."
    if report.untrusted:
        yield "> **Untrusted.** Workers with this label read text that a stranger may have written. Check their work."
    if report.next_steps:
        yield "### What next"
        yield _block("\n".join(_fitted(report.next_steps, _NEXT)))


def _warnings(report: Report) -> Iterator[str]:
    if report.flagged:
        yield from ("### Flagged commands", CAVEAT)
        lines = [
            f"- {code(flag.who)} **{flag.summary}** ({flag.source}): {code(flag.command, 300)}"
            for flag in report.flagged
        ]
        yield "\n".join(_fitted(lines, _FLAGGED, "- "))
    if report.refused:
        yield "### Refused connections"
        yield "\n".join(_fitted([f"- {code(who)}: {code(why)}" for who, why in report.refused], _REFUSED, "- "))


def _metrics(report: Report) -> Iterator[str]:
    rows = [
        [_cell(each.name), each.goal, _number(each.baseline), _number(each.best), report.change_in(each), _trend(each)]
        for each in report.metrics
    ]
    if rows:
        headings = ["Metric", "Goal", "Baseline", "Best", "Change", "The best over time"]
        yield from ("### Metrics", _table(headings, rows, _METRICS))


def _trend(series: Series) -> str:
    """Return the best's values as a row of blocks, from the baseline's to the present one. A dot is a gap."""
    axis = series.axis()
    levels = [level for point in series.points for level in dict.fromkeys((point.best, point.later))]
    length = min(_TREND, len(levels))
    shown = (levels[round(at * (len(levels) - 1) / max(1, length - 1))] for at in range(length))
    return "".join(_BLOCKS[round(axis.share(each.value) * (len(_BLOCKS) - 1))] if each else "·" for each in shown)


def _lanes(report: Report) -> Iterator[str]:
    rows = [
        [
            _cell(each.id),
            *map(str, (each.outcomes.total(), each.outcomes["keep"], each.outcomes["reverted"])),
            each.cost,
        ]
        for each in report.lanes
    ]
    if rows:
        yield from ("### Lanes", _table(["Lane", "Attempts", "Keeps", "Reverted", "Cost"], rows, _LANES))


def _notes(report: Report) -> Iterator[str]:
    if report.notes:
        yield from ("### Notes", _folded(report.notes, _NOTES))


def _iterations(report: Report) -> Iterator[str]:
    has_authors, first = any(map(author_of, report.status.iterations)), {"keep": 0, "baseline": 0, "reverted": 1}
    measured, rows = report.status.type == "autoresearch", []
    for row in sorted(report.status.iterations, key=lambda row: (first.get(row.outcome, 2), -row.n)):
        outcome = f"**{row.outcome}**" if row.outcome in ("keep", "lgtm") else row.outcome.replace("_", " ")
        metric = [_number(row.metric), _cell(row.description)] if measured else []
        change = f"+{row.added} -{row.deleted}" if row.files else ""
        seconds = "" if row.seconds is None else duration(row.seconds)
        author = [_cell(author_of(row))] if has_authors else []
        rows.append([str(row.n), *author, outcome, *metric, change, dollars(row.cost), seconds, _cell(row.reason)])
    if rows:
        yield f"### {report.noun.title()}s"
        headings = [
            "n",
            *["By"] * has_authors,
            "Outcome",
            *["Metric", "Idea"] * measured,
            "Lines",
            "Cost",
            "Time",
            "Why",
        ]
        yield _table(headings, rows, _ITERATIONS)


def _workers(report: Report) -> Iterator[str]:
    nodes = list(folded(report.tree))
    rows = (
        [
            "&emsp;" * node.depth + code(node.name) + (" (untrusted)" if node.row.untrusted else ""),
            ("{}" if node.tone in ("DONE", "NOT_NEEDED") or node.is_excused else "**{}**").format(
                word_for(node.row.status)
            ),
            _cell(" · ".join(filter(None, (agent_of(node.row), node_of(node.row))))),
            str(node.row.attempts or ""),
            cost_of(node.row),
            report.time_of(node.row),
            _cell(node.note),
        ]
        for node in nodes
    )
    yield "### Workers"
    yield _table(["Worker", "Status", "Agent", "Tries", "Cost", "Time", "Latest"], rows, _WORKERS)
    if hidden := len(report.nodes) - len(nodes):
        yield f"{hidden} more workers of these lists are not shown."


def _choices(report: Report) -> Iterator[str]:
    if report.choices:
        yield from ("### Candidates", *_fitted(list(map(_comparison, report.choices)), _CHOICES))


def _comparison(choice: Comparison) -> str:
    title = f"{code(choice.id)}{' (untrusted)' if choice.untrusted else ''}: {code(choice.decision)}"
    table = _table([each.title() for each in HEADINGS], ([*map(_cell, row.cells)] for row in choice.candidates), 4_000)
    reasons = Writing("The judge's reasons", "", choice.untrusted, choice.reasons)
    return "\n\n".join([title, table, *([_folded(reasons)] if choice.reasons else [])])


def _outputs(report: Report) -> Iterator[str]:
    if outputs := report.outputs:
        share = max(_WRITING, _OUTPUTS * 3 // 4 // len(outputs))
        folds = [_folded(each, share, is_open=each is outputs[0]) for each in outputs]
        yield from ("### Outputs", *_fitted(folds, _OUTPUTS))


def _files(report: Report) -> Iterator[str]:
    lines = []
    for diff in [report.result] if report.result else report.diffs:
        lines.append(f"- {code(diff.title)}: {diff.size}")
        for change in sorted(diff.changes, key=lambda change: not runs_as_you(change.path)):
            warning = " **runs later as you: read it**" if runs_as_you(change.path) else ""
            lines.append(f"  - {change.status} {code(change.path)} +{change.added} -{change.deleted}{warning}")
    if lines:
        yield from ("### Changes", "\n".join(_fitted(lines, _FILES, "- ")))


def _writings(report: Report) -> Iterator[str]:
    for title, writings, room in (
        ("Reviews", report.reviews, _REVIEWS),
        ("Final messages", report.messages, _MESSAGES),
    ):
        if writings:
            yield from (f"### {title}", *_fitted([_folded(each) for each in writings], room, most=_FOLDS))


def _tail(report: Report) -> Iterator[str]:
    yield " ".join(report.omissions)
    yield f"<sub>Made by <code>fleet report</code> for this {report.status.type} fleet.</sub>"


def _folded(writing: Writing, limit: int = _WRITING, *, is_open: bool = False) -> str:
    """Return a text as a fold. Its title may name an agent's file."""
    data = writing.text.encode()
    text = writing.text if len(data) <= limit else data[:limit].decode(errors="ignore") + "\n[Cut here.]"
    summary = f"<code>{html.escape(one_line(writing.title), quote=False)}</code>"
    summary += f": {word_for(writing.outcome)}" if writing.outcome else ""
    summary += " (untrusted)" if writing.untrusted else ""
    return f"<details{' open' * is_open}><summary>{summary}</summary>\n\n{_block(text)}\n\n</details>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], room: int) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows)]
    return "\n".join(_fitted(lines, room, "\n"))


def _fitted(pieces: list[str], room: int, lead: str = "", most: int | None = None) -> list[str]:
    """Return as many whole pieces as fit, and then a count of the rest."""
    for shown, piece in enumerate(pieces):
        room -= len(piece.encode()) + 2
        if room < 0 or shown == most:
            return [*pieces[:shown], f"{lead}… and {len(pieces) - shown} more"]
    return pieces


def code(text: str, width: int = 200) -> str:
    line = _short_ticks(one_line(text, width))
    ticks = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`" if line else ""


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.6g}"


def _cell(text: str | None) -> str:
    """Return a table's cell. A bar is replaced: it would split the row, and parsers differ on how to escape it."""
    return code((text or "").replace("|", "¦"), 120)


def _block(text: str) -> str:
    return fence(_short_ticks(visible(text)))


def _short_ticks(text: str) -> str:
    """Break up long runs of backticks. GitHub stops counting those, which could close the code around them."""
    return re.sub("`{16}(?=`)", r"\g<0> ", text)
