"""A status as tables for a terminal. Every cell is a `Text`, so that no one's words are read as markup."""

import time
from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fleet.base.text import dollars, duration, one_line, visible
from fleet.engine.state import State, Step
from fleet.views.status import (
    ITERATION_NOUNS,
    IterationRow,
    Status,
    WorkerRow,
    author_of,
    has_unpriced_work,
    progress_of,
    time_of_step,
)
from fleet.views.tree import TreeNode, folded, tree_of, walk

STYLES = {
    **dict.fromkeys(("DONE", "completed", "lgtm", "keep"), "green"),
    **dict.fromkeys(("RUNNING", "running", "baseline"), "cyan"),
    **dict.fromkeys(("WAITING", "paused", "interrupted", "escalate", "invalid", "rejected"), "yellow"),
    **dict.fromkeys(("FAILED", "failed", "gate_failed", "crash"), "red"),
    **dict.fromkeys(("KILLED", "killed", "reverted"), "magenta"),
    **dict.fromkeys(("PENDING", "pending", "SKIPPED", "NOT_NEEDED", "discard"), "dim"),
}
_RECENT = 12  # iterations


def overview(status: Status, state: State, *, verbose: bool = False, height: int | None = None) -> RenderableType:
    """Return the status as tables. With a `height`, only the workers that matter most are shown.

    Fleet's own jobs, such as set-up, have no row, so a line names those that run.
    """
    iterations = status.iterations if verbose else status.iterations[-(5 if height else _RECENT) :]
    tree = tree_of(status, state)
    nodes = list(walk(tree) if verbose else folded(tree))
    if height and len(nodes) > (room := max(3, height - len(iterations) - 8)):
        urgent = sorted(nodes, key=lambda node: (node.row.status != "RUNNING", node.urgency))
        kept = {node.row.id for node in urgent[:room]}
        nodes = [node for node in nodes if node.row.id in kept]
    parts: list[RenderableType] = [headline(status), workers_table(nodes, verbose=verbose)]
    if hidden := sum(1 for _ in walk(tree)) - len(nodes):
        parts.append(Text(f"… and {hidden} more{'' if height else ', which --verbose shows'}", "dim"))
    if own := [_own_job(step) for step in state.open.values() if not step.worker and status.status == "running"]:
        parts.append(Text(f"Running: {', '.join(own)}", STYLES["RUNNING"], no_wrap=True, overflow="ellipsis"))
    if iterations:
        parts += [Text(), _iterations(status, iterations)]
    return Group(*parts)


def headline(status: Status) -> Text:
    cap = f" of {dollars(status.max_budget_fleet)}" if status.max_budget_fleet else ""
    if status.iteration is None:
        progress = f"{progress_of(status)} done"
    else:
        progress = f"{ITERATION_NOUNS[status.type]} {status.iteration}"
    facts = [progress, total_of(status) + cap, duration(status.elapsed_seconds)]
    if status.best_metric is not None:
        facts.insert(1, f"best {status.best_metric:.6g}")
    line = Text.assemble((status.fleet, "bold"), f" ({status.type})  ", styled(status.status), "  ", " · ".join(facts))
    if status.paused and status.status != "paused":
        line.append("  .paused: no new step starts", "yellow")
    if status.sandbox == "none":
        line.append("  NO SANDBOX", "bold red")
    return line


def styled(word: str) -> Text:
    return Text(word, STYLES.get(word, ""))


def grid(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], *, wrap: bool = False) -> Table:
    """Return a table whose last column takes the room that is left."""
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for heading in headings[:-1]:
        table.add_column(heading, no_wrap=True)
    table.add_column(headings[-1], no_wrap=not wrap, overflow="fold" if wrap else "ellipsis", ratio=1)
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(one_line(cell, 2000)) for cell in row))
    return table


def quoted_lines(text: str) -> list[str]:
    """Return an agent's text with a bar before each line, so that none can pass for fleet's own."""
    return [f"│ {line}" for line in visible(text.strip() or "(nothing)").expandtabs(4).split("\n")]


def total_of(status: Status) -> str:
    total = dollars(status.total_cost)
    return f"cost unknown, counted as {total}" if has_unpriced_work(status) else total


def cost_of(row: WorkerRow) -> str:
    return "unknown" if row.cost is None else dollars(row.cost) if row.attempts else ""


def agent_of(row: WorkerRow) -> str:
    return " ".join(filter(None, (row.provider, row.model)))


def node_of(row: WorkerRow) -> str:
    """Name a worker's Ray node by the start of its id, which has 56 characters."""
    return f"node {row.node[:8]}" if row.node else ""


def time_of(row: WorkerRow) -> str:
    return duration(max(0, (row.finished_at or time.time()) - row.started_at)) if row.started_at else ""


def _own_job(step: Step) -> str:
    name = f"the check of {step.title}" if step.kind == "check" else step.title
    return f"{name} ({time_of_step(step)})"


def workers_table(nodes: Sequence[TreeNode], *, verbose: bool = False) -> Table:
    on_nodes = any(each.row.node for each in nodes)

    def cells(each: TreeNode) -> list[str | Text]:
        row = each.row
        name = Text.assemble("  " * each.depth, each.name, (" (untrusted)" if row.untrusted else "", "yellow"))
        details = (
            [row.type, agent_of(row), f"{row.input_tokens}/{row.output_tokens}" if row.attempts else ""]
            if verbose
            else []
        )
        node = [(row.node or "")[:8]] if on_nodes else []
        figures = [str(row.attempts or ""), cost_of(row), time_of(row)]
        return [name, Text(row.status, STYLES[each.tone]), *details, *node, *figures, each.note]

    details = ["type", "agent", "tokens in/out"] if verbose else []
    details += ["node"] if on_nodes else []
    return grid(["worker", "status", *details, "tries", "cost", "time", "latest"], map(cells, nodes), wrap=verbose)


def _iterations(status: Status, iterations: list[IterationRow]) -> Table:
    measured, has_authors = status.type == "autoresearch", any(map(author_of, iterations))

    def cells(row: IterationRow) -> list[str | Text]:
        metric = ["" if row.metric is None else f"{row.metric:.6g}"] if measured else []
        change = f"{row.files}f +{row.added} -{row.deleted}" if row.files else ""
        note = "; ".join(filter(None, (row.description if measured else "", row.reason)))
        seconds = "" if row.seconds is None else duration(row.seconds)
        author = [one_line(author_of(row), 16)] if has_authors else []
        return [str(row.n), *author, styled(row.outcome), *metric, dollars(row.cost), seconds, change, note]

    first = ["attempt", *["by"] * has_authors, "outcome", "metric"] if measured else ["round", "outcome"]
    return grid([*first, "cost", "time", "change", ""], map(cells, iterations))
