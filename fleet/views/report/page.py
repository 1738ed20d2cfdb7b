"""The report as one web page. It holds no script and fetches nothing, and its policy forbids both."""

import base64
import hashlib
import re
import time
from collections.abc import Iterator
from importlib import resources
from itertools import groupby

import jinja2
from markupsafe import Markup

from fleet.base.text import count, dollars, duration, one_line, visible
from fleet.views.audit import CAVEAT
from fleet.views.candidates import HEADINGS
from fleet.views.merge import runs_as_you
from fleet.views.report import charts
from fleet.views.report.facts import Report
from fleet.views.status import author_of
from fleet.views.table import agent_of, cost_of, node_of
from fleet.views.tree import folded

_MOST_ROWS = 500  # of any table or list
_IN_VIEW = 12  # entries of a section; one fold holds the rest
_COMMAND = re.compile(r"(.*?:) ((?:fleet|git) .*)")


def page(report: Report) -> str:
    files = resources.files(__package__)
    style = files.joinpath("page.css").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_as_text
    )
    helpers = (author_of, count, dollars, duration, one_line, agent_of, cost_of, node_of, patch_runs)
    environment.filters |= {helper.__name__: helper for helper in helpers} | {"runs_as_you": runs_as_you}
    return environment.from_string(files.joinpath("page.html.j2").read_text(encoding="utf-8")).render(
        report=report,
        status=report.status,
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        made_at=time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(report.made_at)),
        steps=list(_steps(report)),
        graph=charts.graph(report),
        node=(charts.NODE_WIDTH, charts.NODE_HEIGHT),
        timeline=charts.timeline(report),
        plots=[charts.plot(report, series) for series in report.metrics],
        dearest=max((row.cost or 0 for row in report.status.workers), default=0),
        folded=list(folded(report.tree)),
        headings=HEADINGS,
        caveat=CAVEAT,
        most=_MOST_ROWS,
        few=_IN_VIEW,
    )


def patch_runs(patch: str) -> Iterator[tuple[str, str]]:
    """Yield a patch as runs of lines of one kind, to colour."""
    kinds, in_header = [], False
    for line in patch.rstrip("\n").split("\n"):
        in_header = line.startswith("diff --git ") or (in_header and not line.startswith("@@"))
        if line.startswith("diff --git "):
            kinds.append(("file", line))
        elif not (in_header and line.startswith(("index ", "--- ", "+++ "))):
            kinds.append(({"+": "add", "-": "del", "@": "hunk"}.get(line[:1], "same"), line))
    for kind, run in groupby(kinds, key=lambda pair: pair[0]):
        yield kind, "\n".join(line for _, line in run)


def _steps(report: Report) -> Iterator[tuple[str, str]]:
    """Yield each next step as words and a command to copy. A line that may quote an agent is no command."""
    notices = {one_line(notice, 600) for notice in report.status.notices}
    for line in report.next_steps[:_MOST_ROWS]:
        if line.startswith("Why: ") and line not in notices:
            continue  # it stands under the title
        found = None if line.startswith(" ") or line in notices else _COMMAND.fullmatch(line)
        yield (found[1], found[2]) if found else (line, "")


def _as_text(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    return visible(value) if type(value) is str else "" if value is None else value
