"""Load fleet.json into a Plan. Loading reads files; it starts no process and writes nothing."""

import os
from collections.abc import Callable, Container
from dataclasses import replace
from pathlib import Path
from typing import Any

from fleet.agents import provider
from fleet.base.jsonc import BadSyntax
from fleet.base.layout import Layout
from fleet.spec import autoresearch, checks, common_files, crew, extensions, names, placeholders, reader, trust
from fleet.spec.agent_files import AgentFiles, BaseCommit
from fleet.spec.commands import named_files
from fleet.spec.context import Context, RecordedRepository, build_context
from fleet.spec.cost import capped, widest_paid_level
from fleet.spec.diagnostics import BadValue, Diagnostics
from fleet.spec.inputs import GivenInputs, resolve_inputs, with_inputs, with_variables
from fleet.spec.keys import SETUP_INPUTS, WorkerKeys
from fleet.spec.paths import checked_globs, checked_paths, resolve
from fleet.spec.plan import FIXER, FinalReview, FleetType, Plan, SetupAccess, StopWhen, Worker
from fleet.spec.roster import build_roster
from fleet.spec.sections import Sections, read_sections
from fleet.spec.settings import base_worker
from fleet.spec.size import PlanSize
from fleet.spec.workers import build_workers

OpenBase = Callable[[Path, str, str | None], BaseCommit]  # given the repository, the fleet's name and `base`

_NO_INPUTS = GivenInputs()


def load(
    root: Path,
    *,
    cwd: Path,
    recorded: RecordedRepository | None = None,
    open_base: OpenBase | None = None,
    inputs: GivenInputs = _NO_INPUTS,
    told: Container[str] = (),
) -> Plan:
    """Load the plan in `root`, which is absolute and resolved. Raises PlanError with everything that is wrong.

    `told` has the workers to which the user has sent a message. `final-fix` exists once it is among them.
    """
    diagnostics = Diagnostics()
    file = read_sections(_read(root, diagnostics), diagnostics)
    if "type" in diagnostics.dropped:
        raise diagnostics.error()  # what the other keys mean depends on it
    context = build_context(file, root, cwd, recorded, diagnostics)
    type, config = context.type, file.config
    if open_base and context.in_worktrees and context.repository:
        base = open_base(context.repository, context.name, file.top_level.base)
        context = context._replace(base=base, agent_files=AgentFiles(context.repository, base))
    texts = resolve_inputs(file.top_level.inputs, inputs, diagnostics)
    context = context._replace(declared_inputs=tuple(file.top_level.inputs), inputs=texts)
    checks.check_fleet_keys(file, context)

    problem, final_review, reviewers = None, None, tuple[str, ...]()
    if type != "autoresearch":
        workers, places, reviewers, final_review = _written_workers(file, context, told)
    elif file.problem:
        problem = autoresearch.build_problem(file.problem, file.search, context)
        workers, places = autoresearch.build_workers(file.problem, problem, context)
    else:
        raise diagnostics.error()

    max_concurrent = config.max_concurrent or (1 if problem else 5)
    caps = (config.max_budget_fleet, config.cost_cap_usd, file.stop_when.cost_cap_usd)
    fleet_cap = min(filter(None, caps), default=None)
    side_by_side = max_concurrent if problem else min(max_concurrent, widest_paid_level(workers))
    workers = {id: capped(worker, type, fleet_cap, side_by_side) for id, worker in workers.items()}
    if stop_when := _stop_when(file, type):
        workers = {id: replace(worker, repeats=True) for id, worker in workers.items()}
    if problem and stop_when:
        autoresearch.check_turns(problem, stop_when.max_iterations, diagnostics)
    workers = trust.labelled(workers, trust.sources_in(workers, context))
    common = common_files.build_rules(workers, context)
    checks.check_workers(workers, places, reviewers, common, context)
    setup_inputs, copy = (
        written and checked_globs(written, context.glob_root, place, diagnostics)
        for place, written in (("config.setup_inputs", config.setup_inputs), ("config.copy", config.copy_))
    )
    setup_access = _setup_access(context)
    if diagnostics.problems:
        raise diagnostics.error()
    plan = Plan(
        root=root,
        name=context.name,
        type=type,
        in_worktrees=context.in_worktrees,
        repository=context.repository,
        base=file.top_level.base,
        workers=common_files.with_common_files(workers, common),
        reviewers=reviewers,
        final_review=final_review,
        inputs=texts,
        access=with_variables(context.access, texts),
        timeout_seconds=config.timeout_seconds or None,
        max_concurrent=max_concurrent,
        max_budget_fleet=fleet_cap,
        launch_delay_seconds=config.launch_delay_seconds,
        setup=config.setup.command if config.setup else None,
        setup_access=setup_access,
        setup_inputs=SETUP_INPUTS if setup_inputs is None else setup_inputs,
        copy=copy,
        gate=config.gate,
        common_files=common,
        untrusted_input=config.untrusted_input,
        keep_panes_open=config.keep_panes_open,
        on_complete_hook=file.top_level.on_complete_hook,
        hook_files=tuple(named_files(file.top_level.on_complete_hook, root)),
        prompt_files=_prompt_files(file, workers, context),
        stop_when=stop_when,
        problem=problem,
        resolver=_resolver(workers, fleet_cap, context),
        warnings=tuple(diagnostics.warnings),
    )
    checks.check_checklists(plan, places, diagnostics)
    if diagnostics.problems:
        raise diagnostics.error()
    return plan


def _written_workers(
    file: Sections, context: Context, told: Container[str]
) -> tuple[dict[str, Worker], dict[str, str], tuple[str, ...], FinalReview | None]:
    """Return the workers that the file asks for, the place of each, a loop's reviewers, and the final review."""
    size, specs = PlanSize(context.diagnostics), file.top_level.final_review
    members, reviewers = build_roster(file.workers, context, size)
    workers, places = build_workers(members, reviewers, context, size), {}
    placeholders.check_fleet(file.top_level, context)
    for member in members:
        places[member.id] = member.place
        places.update(zip(workers[member.id].crew, crew.places_of(member.keys, member.place), strict=True))
    is_amended = FIXER in told and FIXER not in workers
    if not ((specs or is_amended) and context.type == "worktree"):
        return workers, places, tuple(reviewers), None
    review, final = crew.final_crew(specs, workers, context)
    places |= {id: f"final_review[{n}]" for n, id in enumerate(review.reviewers)} | {review.fixer: "config"}
    return workers | {worker.id: worker for worker in final}, places, (), review


def _read(root: Path, diagnostics: Diagnostics) -> Any:
    try:
        return reader.parse(reader.read_file(Layout(root).plan, reader.MAX_FILE), diagnostics)
    except BadSyntax as bad:
        raise diagnostics.fatal(bad.position, bad.msg, bad.fix) from None
    except BadValue as bad:
        raise diagnostics.fatal("fleet.json", bad.message, bad.fix) from None


def _setup_access(context: Context) -> SetupAccess:
    if not (keys := context.config.setup):
        return SetupAccess()
    if keys.trust_changes and not (keys.given("read", "pass_env") or context.diagnostics.problems):
        context.refuse_keys(keys, ("trust_changes",), "config.setup", "without read or pass_env", "remove it")
    read = checked_paths(keys.read, context.root, "config.setup.read", context.diagnostics)
    return SetupAccess(keys.allow_hosts, read, keys.pass_env, keys.trust_changes)


def _stop_when(file: Sections, type: FleetType) -> StopWhen | None:
    if type not in ("iterative", "autoresearch"):
        return None
    keys = file.stop_when
    return StopWhen(
        max_iterations=file.max_iterations(type),
        max_seconds=keys.max_seconds or None,
        reviewer_lgtm_count=keys.reviewer_lgtm_count,
        target_metric=keys.target_metric,
        max_plateau=keys.max_plateau or None,
    )


def _resolver(workers: dict[str, Worker], fleet_cap: float | None, context: Context) -> Worker | None:
    """Build the worker of `merge --resolve` from the fleet-wide settings.

    Return None if there is nothing to merge, or if those settings alone make no valid worker.
    """
    if not context.in_worktrees or context.type not in ("dag", "worktree"):
        return None
    taken = "resolve" in (id.lower() for id in workers)
    keys = WorkerKeys.model_validate({"id": names.hashed("resolve", context.name) if taken else "resolve"})
    own = context._replace(diagnostics=Diagnostics())
    worker = capped(with_inputs(base_worker(keys, "code-run", "config", own), own), context.type, fleet_cap, 1)
    reason = trust.sources_in({worker.id: worker}, own).get(worker.id)
    worker = trust.labelled_resolver(replace(worker, untrusted=reason), workers)
    extensions.check_servers({worker.id: worker}, {worker.id: "config"}, own.diagnostics)
    trust.check_policy({worker.id: worker}, {worker.id: "config"}, own)
    if own.diagnostics.problems or (worker.provider == "command" and not worker.command):
        return None
    if worker.model_api and not worker.gateway:
        return None
    return None if provider(worker.provider).refusal(worker.request) else worker


def _prompt_files(file: Sections, built: dict[str, Worker], context: Context) -> tuple[Path, ...]:
    """Return the files whose text goes into prompts, links resolved. Fleet reads them as the user, unsandboxed.

    Those under workers/ are left out: they are fleet's own.
    """
    root, layout, workers = context.root, Layout(context.root), file.workers.values()
    paths = [resolve(str(layout.prompt(keys.id)), root) for keys in workers]
    paths += [resolve(keys.output_schema.strip(), root) for keys in workers if isinstance(keys.output_schema, str)]
    checklists = (worker.listing.checklist for worker in built.values() if worker.listing)
    paths += [resolve(str(path), root) for path in checklists if path]
    if file.problem:
        paths.append(autoresearch.find_program(file.problem.program_md, context))
    return tuple(sorted({path for path in paths if os.path.exists(path) and not path.is_relative_to(layout.workers)}))
