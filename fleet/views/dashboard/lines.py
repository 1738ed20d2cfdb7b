"""What the dashboard shows, as Rich `Text`, in which no one's words are read as markup."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from fleet.base.text import clock, dollars, duration, one_line, visible
from fleet.engine.state import State
from fleet.runner import log
from fleet.views.lanes import lanes_of
from fleet.views.status import Status, count_keeps, counted, progress_of, time_of_step
from fleet.views.table import STYLES, agent_of, cost_of, node_of, styled, time_of, total_of
from fleet.views.tree import URGENCY, TreeNode, by_urgency, tree_of, walk, word_for
from fleet.views.watch import Watch
from fleet.views.work import WorkDiff

_MARKS = {"DONE": "✓", "RUNNING": "●", "WAITING": "◆", "FAILED": "✗", "KILLED": "■", "PENDING": "○"}  # else "-"
_LOG_STYLES = {"tool": "cyan", "error": "red", "refused": "red", "say": "", "fleet": ""}  # the rest is dim
_LABEL = " untrusted"
_DIFF_LINES, _DIFF_COLUMNS = 2000, 500


class Row(NamedTuple):
    """A worker, or a kind of fleet's own jobs, such as the gate."""

    id: str
    status: str
    latest: str = ""
    cost: str = ""
    time: str = ""
    about: str = "fleet's own job"
    untrusted: bool = False
    node: TreeNode | None = None  # None unless it is a worker

    @property
    def name(self) -> str:
        return "  " * self.node.depth + self.node.name if self.node else self.id

    @property
    def urgency(self) -> int:
        return self.node.urgency if self.node else URGENCY.index(self.status)


def rows_of(status: Status, watch: Watch, room: int) -> list[Row]:
    """Return the tree, and then fleet's own jobs. When they do not all fit, those that need a look come first."""
    tree, own = tree_of(status, watch.state), _own_rows(status, watch)
    fits = sum(1 for _ in walk(tree)) + len(own) <= room
    letters = {lane.worker: lane.letter for lane in lanes_of(status, watch.state)}
    groups = [
        *(
            [_worker_row(node, letters.get(node.row.id)) for node in walk([top])]
            for top in (tree if fits else by_urgency(tree))
        ),
        *([row] for row in own),
    ]
    return [row for group in (groups if fits else sorted(groups, key=lambda group: group[0].urgency)) for row in group]


def _worker_row(node: TreeNode, lane_letter: str | None) -> Row:
    row = node.row
    tries = f"{row.attempts} starts" if row.attempts > 1 else None
    belongs = f"{'item' if row.role == 'worker' else row.role} of {row.parent}" if row.parent else None
    about = " · ".join(filter(None, (belongs, row.type, agent_of(row), tries, node_of(row))))
    note = " · ".join(filter(None, (lane_letter, node.note)))
    return Row(row.id, row.status, note, cost_of(row), time_of(row), about, row.untrusted, node)


def _own_rows(status: Status, watch: Watch) -> list[Row]:
    rows = []
    workers = {row.id for row in status.workers}
    for title, (*_, step) in ((title, steps) for title, steps in watch.recent.items() if title not in workers):
        if step.end:
            word = {"ok": "DONE", "killed": "KILLED"}.get(step.end.cause, "FAILED")
            rows.append(Row(title, word, step.end.reason or step.end.last_msg, time=time_of_step(step)))
        elif status.status == "running":
            rows.append(Row(title, "RUNNING", time=time_of_step(step)))
        else:
            rows.append(Row(title, "WAITING"))
    return rows


def heading(status: Status, state: State, width: int) -> Text:
    """Return the two top lines. However narrow the terminal, the warning and the cost stay whole."""
    title = Text.assemble((one_line(status.fleet, width // 3), "bold"), "  ", styled(status.status))
    if status.paused and status.status != "paused":
        title.append(" (pausing)" if status.status == "running" else " (paused)", "yellow")
    title.append(f"  {status.type} · {duration(status.elapsed_seconds)}", "dim")
    alarm = Text.assemble((" NO SANDBOX ", "bold white on red")) if status.sandbox == "none" else Text()
    return Text("\n").join(
        [
            _left_and_right(title, alarm, width),
            _left_and_right(_progress(status, state), _cost(status, width // 6), width),
        ]
    )


def _left_and_right(left: Text, right: Text, width: int) -> Text:
    left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, " ", right)


def _progress(status: Status, state: State) -> Text:
    if status.type == "iterative":
        return Text(f"round {status.iteration}")
    if status.type == "autoresearch":
        line = Text(f"attempt {status.iteration} · {count_keeps(status)} kept")
        if status.best_metric is not None:
            line.append(f" · best {status.best_metric:.6g}")
            line.append(f" ± {status.best_spread:.2g}" if status.best_spread else "", "dim")
        return line
    counts = Counter(row.status for row in counted(status.workers, state) if not row.forgiven)
    line = Text(f"{progress_of(status)} done")
    for word in ("FAILED", "WAITING", "RUNNING", "NOT_NEEDED"):
        line.append(f"  {counts[word]} {word_for(word)}" if counts[word] else "", STYLES[word])
    return line


def _cost(status: Status, cells: int) -> Text:
    spent = Text.assemble((total_of(status), "bold"))
    if not status.max_budget_fleet:
        return spent.append(" no cap", "dim")
    share = min(1.0, status.total_cost / status.max_budget_fleet)
    used, colour = round(share * cells), "green" if share < 0.75 else "yellow" if share < 0.95 else "red"
    cap = f" of {dollars(status.max_budget_fleet)}"
    return Text.assemble(("━" * used, colour), ("─" * (cells - used), "dim"), " ", spent, (cap, "dim"))


def name_width(rows: Sequence[Row], width: int) -> int:
    return min(width * 2 // 5, max((len(row.name) + len(_LABEL) * row.untrusted for row in rows), default=0))


def row_line(row: Row, names: int, statuses: int, width: int) -> Text:
    label, tone = _LABEL * row.untrusted, row.node.tone if row.node else row.status
    style, name = STYLES[tone], Text(row.name, "" if row.node else "dim")
    name.truncate(max(2, names - len(label)), overflow="ellipsis")
    name = Text.assemble(name, (label, "yellow"))
    name.truncate(names, pad=True)
    line = Text.assemble(
        (f" {_MARKS.get(row.status, '-')} ", style),
        name,
        (f"  {word_for(row.status):{statuses}}", style),
        f" {row.cost:>7} ",
        (f"{row.time:>6}  ", "dim"),
        (one_line(row.latest), style if tone in ("FAILED", "WAITING") else "dim"),
    )
    line.truncate(width - 1, overflow="ellipsis")
    line.truncate(width, pad=True)
    return line


def diff(work: WorkDiff, width: int) -> Text:
    """Return a diff with its list of files. Of a long one, only the start is shown."""
    parts = (
        ((remark, "yellow") for remark in work.remarks),
        ((line, "") for line in work.stat(width)),
        [("", "")],
        work.readable(),
    )
    shown = list(itertools.islice(itertools.chain(*parts), _DIFF_LINES + 1))
    is_cut = len(shown) > _DIFF_LINES or any(len(line) > _DIFF_COLUMNS for line, _ in shown)
    notice = [("This diff is cut short. `fleet diff` prints all of it.", "yellow")] * is_cut
    return Text("\n").join(
        Text(visible(line[:_DIFF_COLUMNS]) + "…" * (len(line) > _DIFF_COLUMNS), style)
        for line, style in (*notice, *shown, *notice)
    )


def rule(title: Text, width: int) -> Text:
    line = Text.assemble(("─ ", "dim"), title, (" " + "─" * width, "dim"))
    line.truncate(width)
    return line


def log_line(entry: log.LogEntry) -> tuple[Text, Text]:
    mark, style = log.STYLES[entry.kind][0], _LOG_STYLES.get(entry.kind, "dim")
    text = one_line(entry.text) if entry.kind == "tool" else visible(entry.text[:2000]).expandtabs(4)
    return Text(clock(entry.time), "dim"), Text(mark + text, style)


def rounds(status: Status, width: int, height: int) -> list[Text]:
    lines = []
    for row in status.iterations[-height:]:
        change = f"+{row.added} -{row.deleted}" if row.files else "no change"
        outcome = f"{row.outcome.replace('_', ' '):12}", STYLES.get(row.outcome, "")
        line = Text.assemble(f"{row.n:>4}  ", outcome, f"{dollars(row.cost):>7}  {change:12}")
        line.append(one_line(row.reason or ""), "dim").truncate(width, overflow="ellipsis")
        lines.append(line)
    return lines
