"""What a person should read before an approval: why the workers wait, what they may do, and what they would get."""

from collections.abc import Iterator

from rich.text import Text

from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.base.text import count, flat, visible
from fleet.engine.state import State
from fleet.lifecycle.load import load_plan
from fleet.runner.job import MESSAGE_LIMIT
from fleet.spec.grants import grants_in
from fleet.spec.growth import grown
from fleet.spec.items import text_of
from fleet.spec.plan import Plan, Worker, as_written
from fleet.spec.trust import has_shell
from fleet.tasks import prompt
from fleet.views.places import repository_of
from fleet.views.status import awaited_approval
from fleet.views.table import quoted_lines

Section = tuple[str, str]  # a title and a text

_LIMIT = 60_000  # characters of each text
_BRIEF_LIMIT, _BRIEF_REPORTS, _BRIEF_TASKS = 600, 3, 20  # characters of each text, and how many texts


def tokens_asked(state: State, id: str) -> dict[str, str]:
    """Return, by worker, what `fleet approve` would cover for this id now."""
    return {name: token for name in state.family(id) if (token := awaited_approval(state, name))}


def briefing(layout: Layout, state: State, id: str) -> Text:
    """Return all that there is to read for one approval."""
    plan, reasons = plan_with_items(layout, state), (state.worker(name).reason for name in tokens_asked(state, id))
    text = Text(visible(f"It is {next(reasons, 'not waiting')}."), "")
    if workers := _waiting(plan, state, id):
        sections = (
            _rights(state, workers[0]),
            *_reports(layout, state, plan, workers),
            *_changes(layout, state, workers),
        )
        for title, body in (*sections, *_last_review(layout, state), *_tasks(layout, state, workers)):
            text.append(f"\n\n{flat(title)}", "yellow")
            for line in quoted_lines(body):
                text.append(f"\n{line[:2]}", "dim").append(line[2:])
    return text


def given(layout: Layout, state: State, plan: Plan, id: str, *, whole: bool) -> Iterator[str]:
    """Yield, as lines, the tasks and hand-offs that one approval covers. Unless `whole`, only the start of them."""
    workers = _waiting(plan, state, id)
    is_list = any(worker.parent == id and worker.is_node for worker in workers)
    items = f" of {count(len(workers), 'item')}" if is_list else ""
    yield f"{id} waits for approval{items}, and would be given:"
    for sections, most in (
        (list(_reports(layout, state, plan, workers)), _BRIEF_REPORTS),
        (list(_tasks(layout, state, workers)), _BRIEF_TASKS),
    ):
        for title, body in sections if whole else sections[:most]:
            yield f"  {flat(title)}"
            yield from (f"  {line}" for line in quoted_lines(body if whole else body[:_BRIEF_LIMIT]))
            if not whole and len(body) > _BRIEF_LIMIT:
                yield "  … and more, which `fleet status --verbose` shows"
        if not whole and len(sections) > most:
            yield f"  … and {len(sections) - most} more, which the approval covers too: see `fleet status --verbose`"


def plan_with_items(layout: Layout, state: State) -> Plan:
    return grown(load_plan(layout, state), state.items)


def _waiting(plan: Plan, state: State, id: str) -> list[Worker]:
    workers = (plan.workers.get(name) for name in tokens_asked(state, id))
    return [worker for worker in workers if worker and not worker.listing]


def _rights(state: State, worker: Worker) -> Section:
    where = "with NO SANDBOX" if state.launch.sandbox == "none" else "in the sandbox"
    rights = [f"{'a shell' if has_shell(worker) else f'the rights of a {worker.type} worker'}, {where}"]
    rights += (f"{key} {value}" for key, value in grants_in(worker.access))
    return "What it would hold", "\n".join(rights)


def _reports(layout: Layout, state: State, plan: Plan, workers: list[Worker]) -> Iterator[Section]:
    """Yield the finished dependencies' messages. Of a source's answer, an item's worker gets only its own item."""
    names = dict.fromkeys(name for worker in workers for name in worker.reads_from)
    done = [plan.workers[name] for name in names if state.worker(name).status == "DONE"]
    for handoff in prompt.reports(layout, [each for each in done if not each.listing]):
        yield handoff.title, handoff.text


def _changes(layout: Layout, state: State, workers: list[Worker]) -> Iterator[Section]:
    repository = repository_of(layout, state)
    for name in dict.fromkeys(name for worker in workers for name in worker.depends_on):
        if repository and (commit := state.worker(name).commit) and commit != state.launch.base:
            yield f"What `{name}` leaves in its checkout", repository.diff(state.launch.base, commit, _LIMIT)


def _last_review(layout: Layout, state: State) -> Iterator[Section]:
    if state.launch.type == "iterative":
        path = layout.round(max(state.loop.iterations, default=0)) / "review.md"
        review = prompt.clip(read_text(path, MESSAGE_LIMIT) or "", _LIMIT, path)
        yield "The last review (an approval covers every later round too)", review


def _tasks(layout: Layout, state: State, workers: list[Worker]) -> Iterator[Section]:
    for worker in workers:
        title = f"The task of {worker.id}" if worker.parent else "Its task"
        title += " (untrusted)" if worker.untrusted and worker.sources else ""
        title += f", which may change {', '.join(worker.target_files)}" if worker.target_files else ""
        parts = [prompt.task_of(layout, state, worker, _LIMIT).strip()]
        if worker.item is not None and not parts[0]:
            parts.append(f"Its item: {text_of(worker.item)}")
        if worker.command and not (worker.parent and worker.is_node):
            parts.append(f"Its command: {as_written(worker.command)}")
        yield title, "\n".join(filter(None, parts))
