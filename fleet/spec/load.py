"""Load fleet.json into a Plan. Loading reads files; it starts no process and writes nothing."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fleet.agents import provider
from fleet.base.jsonc import BadSyntax
from fleet.base.layout import Layout
from fleet.spec import autoresearch, checks, graph, names, placeholders, reader, trust
from fleet.spec.commands import named_files
from fleet.spec.context import Context, RecordedRepository, build_context
from fleet.spec.diagnostics import BadValue, Diagnostics
from fleet.spec.keys import SETUP_INPUTS, WorkerKeys
from fleet.spec.paths import checked_globs, resolve
from fleet.spec.plan import FleetType, Plan, StopWhen, Worker
from fleet.spec.roster import build_roster
from fleet.spec.sections import Sections, read_sections
from fleet.spec.size import PlanSize
from fleet.spec.workers import base_worker, build_workers

# Lists the commit that workers start from, given the repository, the fleet's name and `base`. Only the caller runs git.
BaseFiles = Callable[[Path, str, str | None], list[str] | None]


def load(
    root: Path, *, cwd: Path, recorded: RecordedRepository | None = None, base_files: BaseFiles | None = None
) -> Plan:
    """Load the plan in `root`, which is absolute and resolved. Raises PlanError with everything that is wrong."""
    diagnostics = Diagnostics()
    file = read_sections(_read(root, diagnostics), diagnostics)
    if "type" in diagnostics.dropped:
        raise diagnostics.error()  # what the other keys mean depends on it
    context = build_context(file, root, cwd, recorded, diagnostics)
    type, config = context.type, file.config
    if base_files and context.in_worktrees and context.repository:
        context = context._replace(
            base_files=partial(base_files, context.repository, context.name, file.top_level.base)
        )
    checks.check_fleet_keys(file, context)

    problem, reviewer = None, None
    if type != "autoresearch":
        size = PlanSize(diagnostics)
        members, reviewer = build_roster(file.workers, context, size)
        workers = build_workers(members, reviewer, context, size)
        placeholders.check_fleet(file.top_level, context)
        places = {member.id: member.place for member in members}
    elif file.problem:
        problem = autoresearch.build_problem(file.problem, file.search, context)
        workers, places = autoresearch.build_workers(problem, context), autoresearch.PLACES
    else:
        raise diagnostics.error()

    max_concurrent = config.max_concurrent or (1 if problem else 5)
    caps = (config.max_budget_fleet, config.cost_cap_usd, file.stop_when.cost_cap_usd)
    fleet_cap = min(filter(None, caps), default=None)
    side_by_side = max_concurrent if problem else min(max_concurrent, _widest_paid_level(workers))
    workers = {id: _capped(worker, type, fleet_cap, side_by_side) for id, worker in workers.items()}
    if stop_when := _stop_when(file, type):
        workers = {id: replace(worker, repeats=True) for id, worker in workers.items()}
    workers = trust.labelled(workers, trust.sources_in(workers, context))
    checks.check_workers(workers, places, reviewer, context)
    setup_inputs, copy = (
        written and checked_globs(written, context.glob_root, place, diagnostics)
        for place, written in (("config.setup_inputs", config.setup_inputs), ("config.copy", config.copy_))
    )
    if diagnostics.problems:
        raise diagnostics.error()
    return Plan(
        root=root,
        name=context.name,
        type=type,
        in_worktrees=context.in_worktrees,
        repository=context.repository,
        base=file.top_level.base,
        workers=workers,
        reviewer=reviewer,
        access=context.access,
        timeout_seconds=config.timeout_seconds or None,
        max_concurrent=max_concurrent,
        max_budget_fleet=fleet_cap,
        launch_delay_seconds=config.launch_delay_seconds,
        setup=config.setup,
        setup_inputs=SETUP_INPUTS if setup_inputs is None else setup_inputs,
        copy=copy,
        gate=config.gate,
        untrusted_input=config.untrusted_input,
        keep_panes_open=config.keep_panes_open,
        on_complete_hook=file.top_level.on_complete_hook,
        hook_files=tuple(named_files(file.top_level.on_complete_hook, root)),
        prompt_files=_prompt_files(file, context),
        stop_when=stop_when,
        problem=problem,
        resolver=_resolver(workers, fleet_cap, context),
        warnings=tuple(diagnostics.warnings),
    )


def _read(root: Path, diagnostics: Diagnostics) -> Any:
    try:
        return reader.parse(reader.read_file(Layout(root).plan, reader.MAX_FILE), diagnostics)
    except BadSyntax as bad:
        raise diagnostics.fatal(bad.position, bad.msg, bad.fix) from None
    except BadValue as bad:
        raise diagnostics.fatal("fleet.json", bad.message, bad.fix) from None


def _stop_when(file: Sections, type: FleetType) -> StopWhen | None:
    if type not in ("iterative", "autoresearch"):
        return None
    keys = file.stop_when
    return StopWhen(
        max_iterations=keys.max_iterations or file.config.max_iterations or (10 if type == "iterative" else 50),
        max_seconds=keys.max_seconds or None,
        reviewer_lgtm_count=keys.reviewer_lgtm_count,
        target_metric=keys.target_metric,
        max_plateau=keys.max_plateau or None,
    )


def _widest_paid_level(workers: dict[str, Worker]) -> int:
    """Estimate how many agents run at once: the most that are at one depth of the graph."""
    depth = graph.depths({id: worker.depends_on for id, worker in workers.items()})
    levels = Counter(depth[id] for id, worker in workers.items() if worker.provider != "command")
    return max(levels.values(), default=1)


def _capped(worker: Worker, type: FleetType, fleet_cap: float | None, side_by_side: int) -> Worker:
    """Give an agent with no cap of its own the default, shrunk so that it can run beside the others."""
    if worker.max_budget_usd or worker.provider == "command":
        return worker
    cap = 2.0 if type == "iterative" else 1.0
    return replace(worker, max_budget_usd=min(cap, fleet_cap / side_by_side) if fleet_cap else cap)


def _resolver(workers: dict[str, Worker], fleet_cap: float | None, context: Context) -> Worker | None:
    """Build the worker of `merge --resolve` from the fleet-wide settings.

    Return None if there is nothing to merge, or if those settings alone make no valid worker.
    """
    if not context.in_worktrees or context.type not in ("dag", "worktree"):
        return None
    taken = "resolve" in (id.lower() for id in workers)
    keys = WorkerKeys.model_validate({"id": names.hashed("resolve", context.name) if taken else "resolve"})
    own = context._replace(diagnostics=Diagnostics())
    worker = _capped(base_worker(keys, "code-run", "config", own), context.type, fleet_cap, 1)
    reason = trust.sources_in({worker.id: worker}, own).get(worker.id)
    worker = trust.labelled_resolver(replace(worker, untrusted=reason), workers)
    trust.check_policy({worker.id: worker}, {worker.id: "config"}, own)
    if own.diagnostics.problems or (worker.provider == "command" and not worker.command):
        return None
    return None if provider(worker.provider).refusal(worker.request) else worker


def _prompt_files(file: Sections, context: Context) -> tuple[Path, ...]:
    """Return the files whose text goes into prompts, links resolved. Fleet reads them as the user, unsandboxed.

    Those under workers/ are left out: they are fleet's own.
    """
    root, layout, workers = context.root, Layout(context.root), file.workers.values()
    paths = [resolve(str(layout.prompt(keys.id)), root) for keys in workers]
    paths += [resolve(keys.output_schema.strip(), root) for keys in workers if isinstance(keys.output_schema, str)]
    if file.problem:
        paths.append(autoresearch.find_program(file.problem.program_md, context))
    return tuple(sorted({path for path in paths if os.path.exists(path) and not path.is_relative_to(layout.workers)}))
