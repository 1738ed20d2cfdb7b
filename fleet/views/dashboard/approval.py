"""What a person should read before approving a worker: why it waits, what it may do, and what it would be given."""

from collections.abc import Iterator

from rich.text import Text

from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.base.text import visible
from fleet.engine.state import State
from fleet.lifecycle.load import load_plan
from fleet.runner.job import MESSAGE_LIMIT
from fleet.spec.plan import Plan, Worker
from fleet.tasks import prompt
from fleet.views.places import repository_of

_LIMIT = 60_000  # characters of each text


def briefing(layout: Layout, state: State, id: str) -> Text:
    """Return the text to read. Every quoted line is marked with a bar, so that none can pass for fleet's own."""
    plan = load_plan(layout, state)
    text = Text(visible(f"It is {state.worker(id).reason}."), "")
    for title, body in _sections(layout, state, plan, plan.workers[id]) if id in plan.workers else ():
        text.append(f"\n\n{visible(title)}", "yellow")
        for line in visible(body.strip() or "(nothing)").expandtabs(4).split("\n"):
            text.append("\n│ ", "dim").append(line)
    return text


def _sections(layout: Layout, state: State, plan: Plan, worker: Worker) -> Iterator[tuple[str, str]]:
    access = worker.access
    rights = ["a shell, with NO SANDBOX" if state.launch.sandbox == "none" else "a shell, in the sandbox"]
    for key in ("pass_env", "read", "write", "allow_hosts", "allow_ports"):
        rights += (f"{key} {value}" for value in getattr(access, key))
    yield "What it would hold", "\n".join(rights)
    for handoff in prompt.reports(layout, [plan.workers[name] for name in worker.depends_on]):
        yield handoff.title, handoff.text
    repository = repository_of(layout, state)
    for name in worker.depends_on:
        if repository and (commit := state.worker(name).commit) and commit != state.launch.base:
            yield f"What `{name}` leaves in its checkout", repository.diff(state.launch.base, commit, _LIMIT)
    if plan.type == "iterative":
        path = layout.round(max(state.loop.iterations, default=0)) / "review.md"
        review = prompt.clip(read_text(path, MESSAGE_LIMIT) or "", _LIMIT, path)
        yield "The last review (an approval covers every later round too)", review
    yield "Its task", prompt.task_of(layout, worker, _LIMIT)
