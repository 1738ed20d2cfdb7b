"""Load fleet.json into a Plan. Loading reads files; it starts no process and writes nothing."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fleet.agents import provider
from fleet.agents.types import TYPES
from fleet.base.jsonc import BadSyntax
from fleet.base.layout import Layout
from fleet.spec import autoresearch, checks, graph, names, placeholders, reader, trust
from fleet.spec.checks import check_placement
from fleet.spec.commands import named_files
from fleet.spec.context import Context, RecordedRepository, locate, refuse_keys
from fleet.spec.diagnostics import BadValue, Diagnostics, quoted
from fleet.spec.keys import SETUP_INPUTS, WorkerKeys
from fleet.spec.paths import checked_globs, resolve
from fleet.spec.plan import FleetType, Plan, StopWhen, Worker
from fleet.spec.roster import roster
from fleet.spec.sections import Sections, read_sections
from fleet.spec.size import Size
from fleet.spec.workers import MODEL_KEYS, build_access, build_workers, configured

# From the repository, the fleet's name and `base`, the files of the commit that workers start from.
BaseFiles = Callable[[Path, str, str | None], list[str] | None]


def load(
    root: Path, *, cwd: Path, recorded: RecordedRepository | None = None, base_files: BaseFiles | None = None
) -> Plan:
    """Raises PlanError with everything that is wrong. `root` is absolute and resolved."""
    diagnostics = Diagnostics()
    file = read_sections(_read(root, diagnostics), diagnostics)
    if "type" in diagnostics.dropped:
        raise diagnostics.error()  # what the other keys mean depends on it
    type, config = _type(file), file.config
    in_worktrees, repository, workdir = locate(file, type, root, cwd, recorded, diagnostics)
    top = repository if in_worktrees and repository else root
    access = build_access(config, "config", root, diagnostics)
    context = Context(root, _name(file, root, diagnostics), type, in_worktrees, top, config, access, diagnostics)
    if base_files and in_worktrees and repository:
        context = context._replace(base_files=partial(base_files, repository, context.name, file.top.base))
    check_placement(file, context)

    problem, reviewer = None, None
    if type != "autoresearch":
        size = Size(diagnostics)
        members, reviewer = roster(file.workers, context, size)
        workers = build_workers(members, reviewer, context, size)
        placeholders.check_fleet(file.top, context)
        places = {member.id: member.place for member in members}
    elif file.problem:
        problem = autoresearch.build_problem(file.problem, file.search, workdir, context)
        workers, places = autoresearch.research_workers(problem, context), autoresearch.PLACES
    else:
        raise diagnostics.error()

    max_concurrent = config.max_concurrent or (1 if problem else 5)
    caps = (config.max_budget_fleet, config.cost_cap_usd, file.stop_when.cost_cap_usd)
    fleet_cap = min(filter(None, caps), default=None)
    side_by_side = max_concurrent if problem else min(max_concurrent, _widest_paid_level(workers))
    workers = {id: _capped(worker, type, fleet_cap, side_by_side) for id, worker in workers.items()}
    workers = trust.labelled(workers, context)
    _check_workers(workers, places, reviewer, context)

    def config_globs(key: str, written: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return written and checked_globs(written, top, f"config.{key}", diagnostics)

    setup_inputs = config_globs("setup_inputs", config.setup_inputs)
    copy = config_globs("copy", config.copy_)
    if diagnostics.problems:
        raise diagnostics.error()
    return Plan(
        root=root,
        name=context.name,
        type=type,
        in_worktrees=in_worktrees,
        repository=repository,
        base=file.top.base,
        workers=workers,
        reviewer=reviewer,
        access=access,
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
        on_complete_hook=file.top.on_complete_hook,
        hook_files=tuple(named_files(file.top.on_complete_hook, root)),
        prompt_files=prompt_files(file, root, workdir),
        stop_when=_stop_when(file, type),
        problem=problem,
        resolver=_resolver(workers, fleet_cap, context),
        warnings=tuple(diagnostics.warnings),
    )


def _read(root: Path, diagnostics: Diagnostics) -> Any:
    try:
        return reader.parse(reader.read_file(Layout(root).plan, reader.MAX_FILE), diagnostics)
    except BadSyntax as bad:
        diagnostics.refuse(bad.position, bad.msg, bad.fix)
    except BadValue as bad:
        diagnostics.refuse("fleet.json", bad.message, bad.fix)
    raise diagnostics.error()


def _type(file: Sections) -> FleetType:
    if file.top.type:
        return file.top.type
    if "problem" in file.present:
        return "autoresearch"
    if "stop_when" in file.present or file.config.max_iterations:
        return "iterative"
    return "worktree" if any(keys.branch or keys.target_files for keys in file.workers.values()) else "dag"


def _name(file: Sections, root: Path, diagnostics: Diagnostics) -> str:
    name = file.top.fleet_name or names.from_folder(root.name)
    if not names.is_name(name):
        diagnostics.refuse("fleet_name", f"{quoted(name)} is not a usable name", names.NAME_RULE)
    return name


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
    depth = graph.depths({id: worker.depends_on for id, worker in workers.items()})
    levels = Counter(depth[id] for id, worker in workers.items() if worker.provider != "command")
    return max(levels.values(), default=1)


def _capped(worker: Worker, type: FleetType, fleet_cap: float | None, side_by_side: int) -> Worker:
    """An agent with no cap of its own gets the default, shrunk so that it can run beside the others."""
    if worker.max_budget_usd or worker.provider == "command":
        return worker
    cap = 2.0 if type == "iterative" else 1.0
    return replace(worker, max_budget_usd=min(cap, fleet_cap / side_by_side) if fleet_cap else cap)


def _check_workers(workers: dict[str, Worker], places: dict[str, str], reviewer: str | None, context: Context) -> None:
    diagnostics, config = context.diagnostics, context.config
    checks.check_branches(workers, places, context)
    checks.check_overlaps(workers, places, diagnostics)
    checks.check_providers(workers, places, diagnostics)
    trust.check_policy(workers, places, context)
    providers = {config.provider, *(worker.provider for worker in workers.values())}
    if "command" not in providers and not any(place.endswith(".provider") for place in diagnostics.dropped):
        fix = 'set "provider": "command", or remove it'
        refuse_keys(config, ("command",), "config", "while no worker is on provider command", fix, diagnostics)
    if config.provider == "command":
        for key in config.given(*MODEL_KEYS):
            diagnostics.warn(f"config.{key}", "ignored; the fleet-wide provider is command, which has no model")
    if reviewer and not any(TYPES[w.type].writes_workspace for w in workers.values() if w.id != reviewer):
        diagnostics.warn("workers", 'no builder may edit the workspace; give one the type "write" or "code-run"')


def _resolver(workers: dict[str, Worker], fleet_cap: float | None, context: Context) -> Worker | None:
    """None where there is nothing to merge, or the fleet-wide settings alone make no worker."""
    if not context.in_worktrees or context.type not in ("dag", "worktree"):
        return None
    taken = "resolve" in (id.lower() for id in workers)
    keys = WorkerKeys.model_validate({"id": names.hashed("resolve", context.name) if taken else "resolve"})
    own = context._replace(diagnostics=Diagnostics())
    worker = _capped(configured(keys, "code-run", "config", own), context.type, fleet_cap, 1)
    worker = trust.labelled({worker.id: worker}, own)[worker.id]
    if source := next((other.id for other in workers.values() if other.untrusted and other.branch), None):
        worker = replace(worker, untrusted=worker.untrusted or f"merges the work of {source}, which is labelled")
    trust.check_policy({worker.id: worker}, {worker.id: "config"}, own)
    if own.diagnostics.problems or (worker.provider == "command" and not worker.command):
        return None
    return None if provider(worker.provider).refusal(worker.request) else worker


def prompt_files(file: Sections, root: Path, workdir: Path) -> tuple[Path, ...]:
    """With their links resolved. Those under workers/ are left out: they are fleet's own."""
    layout, workers = Layout(root), file.workers.values()
    paths = [resolve(str(layout.prompt(keys.id)), root) for keys in workers]
    paths += [resolve(keys.output_schema.strip(), root) for keys in workers if isinstance(keys.output_schema, str)]
    if file.problem:
        candidates = [resolve(file.problem.program_md, folder) for folder in (workdir, root)]
        paths += [path for path in candidates if os.path.exists(path)][:1]
    return tuple(sorted({path for path in paths if os.path.exists(path) and not path.is_relative_to(layout.workers)}))
