"""An autoresearch fleet's `problem`, and the workers that fleet makes for it."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fleet.base.layout import Layout
from fleet.spec import globs, names, placeholders, reader
from fleet.spec.commands import named_files, named_scripts, recipes
from fleet.spec.context import Context
from fleet.spec.diagnostics import BadValue, Diagnostics, quoted, within
from fleet.spec.holdout import check_holdout
from fleet.spec.inputs import with_inputs
from fleet.spec.items import fill, values_of
from fleet.spec.keys import LaneKeys, ProblemKeys, SearchKeys, WorkerKeys
from fleet.spec.overlap import witness
from fleet.spec.paths import checked_globs, resolve
from fleet.spec.plan import Command, Constraint, Lane, Problem, Worker
from fleet.spec.settings import base_worker, check_provider_keys

_MOST_CONSTRAINTS = 20
_SMALL_SHARE = 25  # a percentage below this was probably meant as a change
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".R")  # unlike ./a.out, which the command may build
_YEAR = 365 * 24 * 3600.0


def build_problem(keys: ProblemKeys, search: SearchKeys, context: Context) -> Problem:
    diagnostics, workdir = context.diagnostics, context.workdir
    program_file, program = _read_program(keys.program_md, context)
    results_file = resolve(keys.results_file, workdir)
    written = (*keys.mutable_files, *keys.mutable_file)
    mutable = checked_globs(written, workdir, "problem.mutable_files", diagnostics)
    implied = _implicitly_protected(keys, program_file, workdir, mutable)
    problem = Problem(
        workdir=workdir,
        program=fill(program, values_of(None, context.inputs)),
        eval_command=keys.eval_command,
        metric_regex=keys.metric_regex,
        metric_direction=keys.metric_direction,
        mutable_files=mutable or ("**",),
        protected_files=(
            *checked_globs(keys.protected_files, workdir, "problem.protected_files", diagnostics),
            *(globs.escape(name) for name in implied if workdir / name != results_file),
        ),
        check_command=keys.check_command,
        run_command=keys.run_command,
        holdout_command=keys.holdout_command,
        eval_timeout_seconds=keys.eval_timeout_seconds or _YEAR,
        eval_memory_mb=keys.eval_memory_mb or None,
        min_gain=keys.min_gain,
        eval_repeats=keys.eval_repeats,
        max_concurrent_evals=keys.max_concurrent_evals,
        results_file=results_file,
        plateau_threshold=search.plateau_threshold if search.enabled else None,
        metric=keys.metric,
        constraints=tuple(_constraints(keys, diagnostics)),
        keep_artifacts=keys.keep_artifacts,
        lanes=_lanes(keys, diagnostics) or (Lane(None, "experiment"),),
    )
    if keys.metric and keys.metric_regex:
        fix = "keep metric for `METRIC name=number` lines or JSON, and metric_regex for any other output"
        diagnostics.refuse("problem.metric", "metric and metric_regex each say how to find the metric", fix)
    if keys.metric:
        _check_metric_name(keys.metric, "problem.metric", diagnostics)
    _check_artifacts_folder(problem, context)
    _check_regex(keys.metric_regex, diagnostics)
    _check_results_file(problem, program_file, context)
    check_holdout(problem, context)
    if "problem.workdir" not in diagnostics.dropped and not _can_change(problem, mutable, context.root):
        diagnostics.refuse(
            "problem.mutable_files",
            f"nothing in {workdir} is mutable (protected: {', '.join(problem.protected_files) or 'nothing'})",
            "name here the files that the agent may change or create, and leave them out of protected_files",
        )
    return problem


def build_workers(keys: ProblemKeys, problem: Problem, context: Context) -> tuple[dict[str, Worker], dict[str, str]]:
    """Make each lane's worker and, unless search is off, `search`. Return them, and their places in fleet.json."""

    def worker(id: str, type: str, place: str, spec: LaneKeys) -> Worker:
        own = WorkerKeys.model_construct(**spec.worker_settings(), id=id)
        made = with_inputs(base_worker(own, type, place, context), context)
        if place.startswith("problem"):
            check_provider_keys(made, own, place, context)
            placeholders.check_crew(replace(made, prompt=spec.instructions), own, place, context)
        elif made.provider == "command" and not made.command:
            fix = "add it" if type == "code-run" or not keys.lanes else "add it for the worker search, or turn that off"
            context.diagnostics.refuse("config.command", "provider command needs a command", fix)
        instructions = fill(spec.instructions, values_of(None, context.inputs))
        return replace(made, prompt="\n\n".join(filter(None, (problem.program, instructions))))

    specs, workers, places = keys.lanes or (LaneKeys.model_construct(),), {}, {}
    for n, (lane, spec) in enumerate(zip(problem.lanes, specs, strict=True)):
        places[lane.worker] = f"problem.lanes[{n}]" if lane.id else "config"
        workers[lane.worker] = worker(lane.worker, "code-run", places[lane.worker], spec)
    if problem.plateau_threshold:
        workers["search"] = replace(worker("search", "research", "config", LaneKeys.model_construct()), check=None)
    return workers, places | {"search": "search"}


def _lanes(keys: ProblemKeys, diagnostics: Diagnostics) -> tuple[Lane, ...]:
    taken, lanes = {spec.id.lower() for spec in keys.lanes if spec.id}, dict[str, Lane]()
    for n, spec in enumerate(keys.lanes):
        id, place = spec.id or names.unused(str(n + 1), f"lane/{n}", taken), f"problem.lanes[{n}].id"
        if not names.is_name(f"experiment-{id}"):
            diagnostics.refuse(place, f"{quoted(id)} is not a usable name", names.NAME_RULE)
        elif id.lower() in (each.lower() for each in lanes):
            diagnostics.refuse(place, f"another lane has the id {quoted(id)}", "rename one")
            id = f"{id}-{n}"
        lanes[id] = Lane(id, f"experiment-{id}")
    return tuple(lanes.values())


def _constraints(keys: ProblemKeys, diagnostics: Diagnostics) -> Iterator[Constraint]:
    if len(keys.constraints) > _MOST_CONSTRAINTS:
        diagnostics.refuse("problem.constraints", f"there are more than {_MOST_CONSTRAINTS}", "list fewer")
    for name, limits in keys.constraints.items():
        place, least, most = within("problem.constraints", name), limits.min, limits.max
        _check_metric_name(name, place, diagnostics)
        if not (least or most or {f"{place}.min", f"{place}.max"} & diagnostics.dropped):
            diagnostics.refuse(place, "this sets no limit", 'give its "min" or its "max"')
        elif least and most and least[1] == most[1] and least[0] > most[0]:
            diagnostics.refuse(place, "min is above max, so nothing could be kept", "swap them")
        for key, (value, is_share) in ((key, limit) for key, limit in (("min", least), ("max", most)) if limit):
            if is_share and value < _SMALL_SHARE:
                meant = (
                    f'"{100 + value:g}%" allows {value:g}% more'
                    if key == "max"
                    else f'"{100 - value:g}%" allows {value:g}% less'
                )
                diagnostics.warn(f"{place}.{key}", f"this is {value:g}% of the baseline's value; {meant}")
            yield Constraint(name, key == "max", value, is_share)


def _check_metric_name(name: str, place: str, diagnostics: Diagnostics) -> None:
    if not (name and name == name.strip() and name.isprintable()):
        diagnostics.refuse(place, f"{quoted(name)} is no name of a metric", "write it as the eval prints it")


def _check_artifacts_folder(problem: Problem, context: Context) -> None:
    folder = Layout(context.root).kept_artifacts
    if problem.keep_artifacts and os.path.lexists(folder) and (folder.is_symlink() or not folder.is_dir()):
        fix = "move it, or move the fleet into a folder of its own"
        context.diagnostics.refuse("problem.keep_artifacts", f"{folder} is a file or a link, and not a folder", fix)


def check_turns(problem: Problem, max_iterations: int, diagnostics: Diagnostics) -> None:
    """Warn of lanes that get no attempt. It is no error, since the limit may be raised later."""
    for n in range(max_iterations, len(problem.lanes)):
        diagnostics.warn(f"problem.lanes[{n}]", f"it gets no turn, since max_iterations is {max_iterations}")


def find_program(name: str, context: Context) -> Path:
    """Return where `program_md` is: in the workdir, unless only the fleet folder has it."""
    in_workdir, in_root = resolve(name, context.workdir), resolve(name, context.root)
    return in_root if os.path.exists(in_root) and not os.path.exists(in_workdir) else in_workdir


def _read_program(name: str, context: Context) -> tuple[Path, str]:
    path, fix = find_program(name, context), "write the agent's instructions there"
    try:
        if not os.path.exists(path):
            tried = dict.fromkeys(map(str, (path, resolve(name, context.root))))
            raise BadValue(f"there is no {' or '.join(tried)}", fix)
        program = reader.read_file(path, reader.MAX_PROMPT)
        if not program.strip() and context.config.provider != "command":
            raise BadValue(f"{path} is empty", fix)
    except BadValue as bad:
        context.diagnostics.refuse("problem.program_md", bad.message, bad.fix)
        return resolve(name, context.workdir), ""
    return path, program


def _implicitly_protected(keys: ProblemKeys, program_file: Path, workdir: Path, mutable: tuple[str, ...]) -> list[str]:
    """Return the files that are protected without being listed: `program_md`, and those that the commands use.

    A wildcard in `mutable_files` frees the candidate that `run_command` names. What judges the candidate is freed only
    by its own name, so that "*.py" does not hand over eval.py.
    """

    def inside(paths: list[Path]) -> list[str]:
        return [path.relative_to(workdir).as_posix() for path in paths if path.is_relative_to(workdir)]

    judges = (keys.eval_command, keys.check_command, keys.holdout_command)
    judging = inside([program_file, *(path for command in judges for path in _files_used_by(command, workdir))])
    by_name = {globs.literal(simple) for pattern in mutable for simple in globs.alternatives(pattern)}
    is_mutable = globs.matcher(mutable)
    running = [name for name in inside(named_files(keys.run_command, workdir)) if not is_mutable(name)]
    return [name for name in dict.fromkeys(judging + running) if name not in by_name]


def _files_used_by(command: Command | None, workdir: Path) -> list[Path]:
    """Return the files that a command names or runs.

    A script counts even if the user's checkout lacks it, since the base may be on another branch.
    """
    scripts = [path for path in named_scripts(command, workdir) if path.suffix in _SCRIPTS]
    return [*named_files(command, workdir), *scripts, *recipes(command, workdir)]


def _can_change(problem: Problem, written: tuple[str, ...], root: Path) -> bool:
    """Return whether the agent has anything to work on: a mutable file, or a glob that allows a new one."""
    is_mutable, is_protected = globs.matcher(problem.mutable_files), globs.matcher(problem.protected_files)

    def is_open(name: str | None) -> bool:
        return bool(name and not is_protected(name) and problem.workdir / name != problem.results_file)

    if any(is_open(witness(simple, simple)) for pattern in written for simple in globs.alternatives(pattern)):
        return True
    return any(is_mutable(name) and is_open(name) for name in _workdir_files(problem.workdir, root))


def _workdir_files(workdir: Path, root: Path) -> Iterator[str]:
    own = Layout(root).entries
    for parent, folders, files in os.walk(workdir):
        for found in (folders, files):
            found[:] = [n for n in found if n not in (".git", "__pycache__") and Path(parent, n) not in own]
        yield from (Path(parent, name).relative_to(workdir).as_posix() for name in files)


def _check_regex(pattern: str | None, diagnostics: Diagnostics) -> None:
    if pattern is None:
        return
    fix = 'capture the number alone, as in "loss: ([-+0-9.e]+)"; (?:...) groups without capturing'
    try:
        if (groups := re.compile(pattern).groups) != 1:
            diagnostics.refuse("problem.metric_regex", f"this needs one capture group, and has {groups}", fix)
    except (re.error, RecursionError, OverflowError) as error:
        diagnostics.refuse("problem.metric_regex", f"not a regular expression: {error}", fix)


def _check_results_file(problem: Problem, program_file: Path, context: Context) -> None:
    path = problem.results_file
    taken = (program_file, *Layout(context.root).entries)
    if (
        not path.parent.is_relative_to(problem.workdir)
        or os.path.isdir(path)
        or ".git" in path.relative_to(problem.workdir).parts
        or any(map(path.is_relative_to, taken))
    ):
        fix = 'name a file of its own in workdir, such as "results.tsv"'
        context.diagnostics.refuse("problem.results_file", f"fleet cannot keep its results in {path}", fix)
