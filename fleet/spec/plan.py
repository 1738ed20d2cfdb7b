"""The Plan: fleet.json with every default, alias, path and `for_each` resolved."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fleet.agents.prices import Price
from fleet.agents.provider import McpServer, ModelApi, Request
from fleet.agents.types import TYPES
from fleet.base.layout import Layout
from fleet.runner.readiness import Needs
from fleet.runner.services import Service
from fleet.spec.graph import Graph
from fleet.spec.items import Item

Command = tuple[str, ...]  # an argv; a string in fleet.json becomes ("sh", "-c", string)
FleetType = Literal["dag", "worktree", "iterative", "autoresearch"]
Role = Literal["worker", "list", "candidate", "judge", "reviewer", "fixer"]
LIMIT_KEYS = ("memory_mb", "max_processes", "cpu_seconds")
UNTRUSTED_TRAILER = "Fleet-Untrusted"
ANY_ITEM = "*"  # stands for the item in the id of a list's candidate, judge or reviewer, as in `part-*-review`
MODEL_VARIABLE = "FLEET_MODEL"  # holds `model` for a command with `model_api`
FIXER = "final-fix"  # the id of the worker that mends the merged result, unless the plan has taken it


def as_written(command: Command) -> str:
    """Return a command as a person would type it."""
    return command[2] if command[:2] == ("sh", "-c") and len(command) == 3 else shlex.join(command)


def own_branch(fleet: str, worker: str) -> str:
    """Return the default branch of a worker that edits."""
    return f"fleet/{fleet}/workers/{worker}"


@dataclass(frozen=True)
class Access:
    """What a job gets beyond its type. A worker's own value of a key replaces the fleet's."""

    env: Mapping[str, str]
    pass_env: tuple[str, ...]
    read: tuple[Path, ...]
    write: tuple[Path, ...]
    allow_hosts: tuple[str, ...]
    allow_ports: tuple[int, ...]
    gpu: bool
    resources: Mapping[str, float]
    services: tuple[Service, ...]
    memory_mb: int = 0  # 0 is no limit, as for the next two
    max_processes: int = 0
    cpu_seconds: float = 0
    image: str | None = None
    runtime: str | None = None

    @property
    def container(self) -> str | None:
        """The image and its runtime, in words."""
        return f"{self.image} under {self.runtime}" if self.runtime else self.image

    @property
    def cluster_resources(self) -> Mapping[str, float]:
        """What to ask a cluster for: one CPU, and with `gpu` one GPU, unless `resources` says otherwise."""
        wanted = {"CPU": 1.0, "GPU": float(self.gpu), **self.resources}
        return {name: amount for name, amount in wanted.items() if amount}


class Skill(NamedTuple):
    """A folder with a SKILL.md."""

    name: str
    folder: str  # from the top of the workspace, as the base commit has it; or, for one from elsewhere, absolute


class Condition(NamedTuple):
    """A worker's `when`: the answers of another worker for which it is needed."""

    source: str
    key: str | None  # None for the whole message
    values: tuple[str, ...]  # each as `answers.comparable` gives it


class Listing(NamedTuple):
    """Where the items of a `for_each` come from, if they are listed at run time: from workers, or a checklist."""

    most: int
    in_order: bool
    fields: tuple[str, ...] = ()  # those that the plan uses, which every item must have
    key: str | None = None  # the field of a source's message that holds the list
    within: tuple[str, ...] = ()  # globs that bound the paths which items name
    checklist: Path | None = None
    entries: tuple[str, ...] = ()  # the checklist's
    ticked: frozenset[int] = frozenset()  # indexes into `entries`


@dataclass(frozen=True)
class Worker:
    """One worker, with its own settings merged over the fleet's.

    With a `listing` it is a list: it runs no job itself, and is the template of a worker for each item.
    """

    id: str
    type: str  # a key of agents.types.TYPES
    task: str  # its first line names the worker's commit; may be empty
    prompt: str  # prompt.md, else the task, with placeholders filled in; may be empty for a command
    depends_on: tuple[str, ...]
    item: Item | None
    provider: str
    model: str | None
    fallback_model: str | None
    reasoning_effort: str | None
    command: Command | None
    deny_tools: tuple[str, ...]
    max_budget_usd: float  # 0 unless it calls a model; a default is already shrunk to share the fleet's cap
    max_turns: int
    timeout_seconds: float | None
    idle_timeout_seconds: float | None
    retries: int
    access: Access
    check: Command | None
    outputs: tuple[str, ...]
    output_schema: Mapping[str, Any] | bool | None
    target_files: tuple[str, ...]  # its own, and then the common files
    branch: str | None  # None unless it edits in a worktree of its own
    hide_repo: bool
    untrusted: str | None  # why its output is labelled, such as "depends on research worker scout"
    prompt_file: Path | None = None  # its prompt.md, if it has one
    repeats: bool = False  # it runs in every iteration of a loop: its output folder lasts, and is never out of date
    role: Role = "worker"
    parent: str | None = None  # the id that it belongs to: of a `for_each`, or of the worker whose crew it is in
    listing: Listing | None = None
    sources: tuple[str, ...] = ()  # the dependencies whose answers list its item. They are not handed to it
    siblings: tuple[str, ...] = ()  # the dependencies that are items of the same `for_each`
    shows_item: bool = False  # its prompt does not hold its item, which is therefore handed to it
    feeds: tuple[str, ...] = ()  # the lists whose items its answer gives
    decides: tuple[str, ...] = ()  # the fields of its answer that a `when` reads
    when: Condition | None = None
    optional: bool = False
    needs_approval: bool = False
    revisions: int = 0
    candidates: tuple[str, ...] = ()
    judge: str | None = None
    reviewers: tuple[str, ...] = ()
    input_digest: str | None = None  # of the inputs that it reads from variables
    mcp: tuple[McpServer, ...] = ()
    skills: tuple[Skill, ...] = ()
    subagents: bool = False
    model_api: ModelApi | None = None  # of a command that calls a model
    price: Price | None = None
    gateway: bool = True
    blocks_dangers: bool = False  # its CLI refuses the shell commands that the audit would flag
    has_default_model: bool = False  # fleet chose its `model`, since the plan names none

    @property
    def calls_model(self) -> bool:
        """Whether it is an agent, with a login, a cap and a cost: an agent CLI, or a command with `model_api`."""
        return self.provider != "command" or self.model_api is not None

    @property
    def is_node(self) -> bool:
        """Whether it is in the graph. The others are started for one that is, or for the final review."""
        return self.role in ("worker", "list")

    @property
    def is_template(self) -> bool:
        """Whether it only stands for workers that are made at run time: a list, or one of a list's crew."""
        return self.role == "list" or ANY_ITEM in self.id

    @property
    def reads_from(self) -> tuple[str, ...]:
        """The dependencies whose results it is handed: all but the sources of its item."""
        sources = set(self.sources)
        return tuple(id for id in self.depends_on if id not in sources)

    @property
    def works_for(self) -> str:
        """The id of the worker whose task it does: its own, or for a candidate its parent's."""
        return self.parent if self.role == "candidate" and self.parent else self.id

    @property
    def crew(self) -> tuple[str, ...]:
        """The ids of its candidates, its judge and its reviewers."""
        return *self.candidates, *([self.judge] if self.judge else []), *self.reviewers

    @property
    def label_trailer(self) -> dict[str, str]:
        """The trailer that carries the untrusted label onto a commit of this worker's work. Empty without a label."""
        return {UNTRUSTED_TRAILER: self.untrusted} if self.untrusted else {}

    @property
    def runs_programs(self) -> bool:
        """Whether more than an agent's file tools runs in its sandbox: a shell, an MCP server or a program."""
        return "shell" in TYPES[self.type].tools or bool(self.mcp) or self.provider == "command"

    @property
    def needs(self) -> Needs:
        access, request = self.access, self.request._replace(model=None if self.has_default_model else self.model)
        return Needs(self.id, request, access.env, access.pass_env, tuple(map(str, (*access.read, *access.write))))

    @property
    def request(self) -> Request:
        return Request(
            provider=self.provider,
            tools=TYPES[self.type].tools,
            deny_tools=self.deny_tools,
            command=self.command or (),
            model=self.model,
            fallback_model=self.fallback_model,
            reasoning_effort=self.reasoning_effort,
            cap=self.max_budget_usd,
            max_turns=self.max_turns,
            mcp=self.mcp,
            subagents=self.subagents,
            gateway=self.gateway and self.calls_model,
            model_api=self.model_api,
            price=self.price,
            blocks_dangers=self.blocks_dangers,
        )


@dataclass(frozen=True)
class StopWhen:
    """The limits and goals that end an iterative or autoresearch fleet."""

    max_iterations: int
    max_seconds: float | None
    reviewer_lgtm_count: int
    target_metric: float | None
    max_plateau: int | None


class Constraint(NamedTuple):
    """One limit on one of an eval's named metrics."""

    metric: str
    is_max: bool
    value: float
    is_share: bool = False  # `value` is a percentage of the baseline's


class Lane(NamedTuple):
    """One of the agents that take turns at a problem."""

    id: str | None  # None if the plan has no `lanes`
    worker: str


@dataclass(frozen=True)
class Problem:
    """What an autoresearch fleet improves, and how it is measured."""

    workdir: Path
    program: str  # the text of program.md
    eval_command: Command
    metric_regex: str | None
    metric_direction: Literal["minimize", "maximize"]
    mutable_files: tuple[str, ...]  # globs from workdir; ("**",) when the plan names none
    protected_files: tuple[str, ...]  # globs from workdir, the implied ones included
    check_command: Command | None
    run_command: Command | None
    holdout_command: Command | None
    eval_timeout_seconds: float
    eval_memory_mb: int | None
    min_gain: float
    eval_repeats: int | None  # None is auto
    max_concurrent_evals: int
    results_file: Path
    plateau_threshold: int | None  # None when search is off
    metric: str | None = None
    constraints: tuple[Constraint, ...] = ()
    keep_artifacts: Literal["best", "keeps"] | None = None
    lanes: tuple[Lane, ...] = (Lane(None, "experiment"),)


class SetupAccess(NamedTuple):
    """What set-up and the commands of `common_files` get beyond the fleet's own access."""

    allow_hosts: tuple[str, ...] = ()
    read: tuple[Path, ...] = ()
    pass_env: tuple[str, ...] = ()
    trust_changes: bool = False  # they get `read` and `pass_env` on a commit that an agent wrote, too

    @property
    def withheld_hint(self) -> str:
        """The end of the reason why one of them failed on a commit that an agent wrote, if it lacked something."""
        keys = " and ".join(key for key in ("read", "pass_env") if getattr(self, key) and not self.trust_changes)
        return f" (an agent wrote these files, so it lacked setup's {keys}; `trust_changes` gives that)" if keys else ""


class CommonFile(NamedTuple):
    """A rule of `common_files`: files that every editing worker may change, and how their changes combine."""

    glob: str
    how: Literal["merge", "union", "command"]
    command: Command | None = None


class FinalReview(NamedTuple):
    """Who reviews the merged result, who mends it, and how often."""

    reviewers: tuple[str, ...]
    fixer: str
    revisions: int


@dataclass(frozen=True)
class Plan:
    """A whole fleet, validated and ready to run."""

    root: Path
    name: str
    type: FleetType
    in_worktrees: bool
    repository: Path | None  # the top of the git working tree, if there is one
    base: str | None
    workers: Mapping[str, Worker]  # dependencies first, each before its crew; in autoresearch, lanes and search
    reviewers: tuple[str, ...]  # of an iterative fleet
    final_review: FinalReview | None
    inputs: Mapping[str, str]
    access: Access  # the fleet's: for set-up, gates and evals
    timeout_seconds: float | None  # the fleet's: for set-up and gates
    max_concurrent: int
    max_budget_fleet: float | None
    launch_delay_seconds: float
    setup: Command | None
    setup_access: SetupAccess
    setup_inputs: tuple[str, ...]
    copy: tuple[str, ...] | None  # None: use .worktreeinclude
    gate: Command | None
    common_files: tuple[CommonFile, ...]  # a file goes by the first that matches
    untrusted_input: Literal["label", "approve", "refuse"]
    keep_panes_open: bool
    on_complete_hook: Command | None
    hook_files: tuple[Path, ...]  # files that the hook names: read-only to workers
    prompt_files: tuple[Path, ...]  # files outside workers/ whose text goes into a prompt
    stop_when: StopWhen | None  # both loops
    problem: Problem | None
    resolver: Worker | None  # the worker of `merge --resolve`, on the fleet-wide provider
    warnings: tuple[str, ...]

    @property
    def workspace(self) -> Path:
        return self.repository or (self.problem.workdir if self.problem else self.root)

    @property
    def result_branch(self) -> str:
        return f"fleet/{self.name}/result"

    @property
    def workdir(self) -> Path:
        """The folder that jobs start in, by its path in the user's own checkout."""
        return self.problem.workdir if self.problem else self.workspace if self.in_worktrees else self.root

    @property
    def nodes(self) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.is_node]

    @property
    def rows(self) -> list[Worker]:
        """The workers that have a status and a folder: all but the templates of a list's crew."""
        return [worker for worker in self.workers.values() if ANY_ITEM not in worker.id]

    @property
    def job_owners(self) -> list[Worker]:
        """The workers on whose settings a job may run: all but those whose candidates do their work."""
        return [worker for worker in self.workers.values() if not worker.candidates]

    @property
    def graph(self) -> Graph:
        return {worker.id: worker.depends_on for worker in self.nodes}

    @property
    def is_loop(self) -> bool:
        return self.stop_when is not None

    @property
    def keeps_commits(self) -> bool:
        return self.in_worktrees or self.is_loop

    @property
    def own_files(self) -> tuple[Path, ...]:
        """The files in the workspace that fleet alone writes, besides those of its own folder."""
        if not self.problem:
            return ()
        return self.problem.results_file, *([Layout(self.root).kept_artifacts] if self.problem.keep_artifacts else [])

    @property
    def commands_read_outputs(self) -> bool:
        """Whether set-up and the like need the workers' output folders. Evals must not see them."""
        return self.problem is None

    @property
    def max_seconds(self) -> float | None:
        return self.stop_when.max_seconds if self.stop_when else None

    def installer_access(self, *, on_base: bool) -> Access:
        """Return the access of set-up, or of a common file's command. Any commit but the base is an agent's work."""
        fleet, own = self.access, self.setup_access
        is_trusted = on_base or own.trust_changes
        return replace(
            fleet,
            allow_hosts=(*fleet.allow_hosts, *own.allow_hosts),
            read=(*fleet.read, *(own.read if is_trusted else ())),
            pass_env=(*fleet.pass_env, *(own.pass_env if is_trusted else ())),
            services=(),
        )

    @property
    def accesses(self) -> list[Access]:
        """Each access that a job may have."""
        return [self.access, self.installer_access(on_base=True), *(each.access for each in self.workers.values())]

    def is_reviewer(self, worker: Worker) -> bool:
        """Whether a worker gives verdicts here: on another worker, on the merged result, or on a loop's rounds."""
        return worker.role == "reviewer" or worker.id in self.reviewers

    def template(self, id: str) -> Worker | None:
        """Return the worker of this id, from which others may be made at run time."""
        return self.resolver if self.resolver and self.resolver.id == id else self.workers.get(id)
