"""The keys of fleet.json: one model for each section, and the JSON Schema that is generated from them.

The models' docstrings and the keys' descriptions are shown to users, in the schema and in docs/fleet-json.md.
"""

from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from fleet.agents import PROVIDERS
from fleet.agents.provider import ModelApi
from fleet.agents.types import TYPES
from fleet.spec import values as v
from fleet.spec.items import Item
from fleet.spec.plan import FleetType

MAX_WORKERS = 5000
BUDGET_KEYS = ("max_budget_per_iter", "budget_per_iter", "max_budget_usd")  # the first that is given wins
MODEL_KEYS = ("model", "fallback_model", "reasoning_effort")
EXTENSION_KEYS = ("mcp", "skills", "subagents")  # only an agent CLI can use them
GRANT_KEYS = ("pass_env", "read", "write", "allow_hosts", "allow_ports")
SETUP_INPUTS = (
    "**/{package.json,package-lock.json,npm-shrinkwrap.json,yarn.lock,pnpm-lock.yaml,bun.lock,bun.lockb}",
    "**/{pyproject.toml,setup.py,setup.cfg,requirements*.txt,uv.lock,poetry.lock,Pipfile,Pipfile.lock}",
    "**/{Cargo.toml,Cargo.lock,go.mod,go.sum,Gemfile,Gemfile.lock,composer.json,composer.lock}",
    "**/{pom.xml,build.gradle,build.gradle.kts,mix.exs,mix.lock}",
)

Direction = Literal["minimize", "maximize"]
Kept = Literal["best", "keeps"]
Transport = Literal["stdio", "http", "sse"]
DangerPolicy = Literal["flag", "block"]
Policy = Literal["label", "approve", "refuse"]
Provider = Annotated[str, v.choice(PROVIDERS), v.listed(PROVIDERS)]
WorkerType = Annotated[str, v.choice(TYPES, orchestrator="code-run"), v.listed([*TYPES, "orchestrator"])]
Api = Annotated[
    ModelApi | Literal["none"], v.choice([*get_args(ModelApi), "none"]), v.listed([*get_args(ModelApi), "none"])
]


def key(description: str, default: Any = None, shown: str | None = None, name: str | None = None) -> Any:
    """Declare a key. `shown` describes, in words, a default that depends on the rest of the plan.

    `name` is its name in fleet.json, where Python or pydantic has a use for that.
    """
    return Field(default, alias=name, description=f"{description} Default: {shown}." if shown else description)


def nested(written: Any) -> GetPydanticSchema:
    """Mark a key whose objects sections.py reads by itself. `written` is the form that it has in fleet.json.

    That form is built only for the JSON Schema, since every command that loads a plan would pay for it.
    """
    return GetPydanticSchema(
        lambda _type, _handler: core_schema.any_schema(),
        lambda _schema, handler: handler(TypeAdapter(written).core_schema),
    )


class Section(BaseModel):
    """One JSON object in fleet.json."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    ignored: ClassVar[tuple[str, ...]] = ()  # older tools wrote these back into the file
    obsolete: ClassVar[dict[str, str]] = {}  # older tools never read these: key -> what to do instead
    may_be_blank: ClassVar[tuple[str, ...]] = ()  # for any other key, null and "" stand for its default

    @classmethod
    def names(cls) -> list[str]:
        """Return the section's keys, spelled as in fleet.json."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    def given(self, *keys: str) -> list[str]:
        """Return those of `keys` that the file sets."""
        return [name for name in keys if name in self.model_fields_set]


class PriceKeys(Section):
    """A model's price, in dollars for a million tokens."""

    input: v.Amount = key("Tokens that it is sent.", ...)
    output: v.Amount = key("Tokens that it writes, its reasoning among them.", ...)
    cache_read: v.Amount | None = key("Tokens read from the cache.", shown="`input`")
    cache_write: v.Amount | None = key("Tokens written to the cache.", shown="`input`")


class AgentKeys(Section):
    """A candidate or a judge. A string stands for its `instructions`."""

    instructions: v.Text = key("What to do, or to look for. A candidate gets them after its worker's task.", "")
    provider: Provider | None = key("The agent CLI, or `command`.", shown="`config`'s, or for a candidate its worker's")
    model: v.Model | None = key("As on a worker. A model or a command is inherited only on the same provider.")
    reasoning_effort: v.Effort | None = key("As on a worker.")
    command: v.Command | None = key("As on a worker.")
    model_api: Api | None = key("As on a worker.")
    price: PriceKeys | None = key("As on a worker. It is inherited only with its model.")
    max_budget_usd: v.Amount | None = key("As on a worker.")
    max_turns: v.Count | None = key("As on a worker.")
    timeout_seconds: v.Amount | None = key("As on a worker.")

    def worker_settings(self) -> dict[str, Any]:
        """Return the keys that the file gives here and that mean the same on a worker."""
        return {name: getattr(self, name) for name in self.model_fields_set - {"id", "instructions"}}


class ReviewerKeys(AgentKeys):
    """A reviewer. A string stands for its `instructions`."""

    id: v.Name | None = key("For a reviewer only: the end of its id.", shown="`review`, `review-2` and so on")


class GlobKeys(Section):
    """An item for each path that a glob matches."""

    glob: v.Word = key("An item for each match.", ...)


class SourceKeys(Section):
    """The items that another worker answers with."""

    from_: v.Word = key("The worker whose final message is the list. It implies `depends_on`.", ..., name="from")
    key_: v.Word | None = key("The field of that message that holds the list.", shown="all of it", name="key")
    max: Annotated[v.Positive, Field(le=MAX_WORKERS)] = key(
        "The most items. An agent that lists more fails its attempt; of a command's, the first are taken.", 20
    )
    within: v.Words = key("Globs that bound the paths which items put in `target_files`.", (), "anywhere")


class ChecklistKeys(Section):
    """An item for each unticked entry of a Markdown task list."""

    checklist: v.Word = key("A Markdown file, found as a glob is, or else in the fleet folder.", ...)


class WhenKeys(Section):
    """The answers of another worker for which this one is needed."""

    may_be_blank = ("is",)

    from_: v.Word = key("The worker whose final message decides. It implies `depends_on`.", ..., name="from")
    key_: v.Word | None = key("The field of that message to compare.", shown="all of it, trimmed", name="key")
    is_: Any = key("A JSON value, or a list of them.", ..., name="is")


class InputKeys(Section):
    """A text that is given at launch."""

    may_be_blank = ("default",)

    default: v.Text | None = key("Its text, unless `--input` gives another. Without one, the input is required.")
    description: v.Text = key("What it is for. It is shown when the input is missing.", "")


class CommandKeys(Section):
    """How a common file is made again."""

    command: v.Command = key(
        "Runs at the top of the merged tree, in the sandbox. Only its changes to that glob are kept, and its failure "
        "is a conflict.",
        ...,
    )


class ServiceKeys(Section):
    """A program that a job needs beside it, such as a database. Give `port` or `ready`."""

    command: v.Command = key("Starts it, in the job's folder and with the job's variables.", ...)
    port: v.Port | None = key("It is up once this TCP port answers on loopback.")
    ready: v.Command | None = key("It is up once this command exits 0.")


class ServerKeys(Section):
    """An MCP server, as in `.mcp.json`. Its texts may hold `${VAR}` or `${VAR:-default}`, from `env` and `pass_env`."""

    type: Annotated[Transport, v.choice(get_args(Transport), **{"streamable-http": "http"})] | None = key(
        "How the agent speaks to it.", shown="`http` with `url`, else `stdio`"
    )
    command: v.Word | None = key("The program of a `stdio` server. It runs inside the job's sandbox.")
    args: tuple[v.Text, ...] = key("That program's arguments.", ())
    env: v.Texts = key("Variables for that program.", {})
    url: v.Word | None = key("The address of any other server. The worker needs `allow_hosts` for it.")
    headers: v.Texts = key("HTTP headers to send there.", {})


class SetupKeys(Section):
    """Set-up, with access that only it and the commands of `common_files` get, beside the fleet's."""

    command: v.Command = key("The command that installs dependencies.", ...)
    allow_hosts: v.Hosts = key("Further HTTP(S) hosts, such as a private registry. A grant.", ())
    read: v.Words = key("Further paths to read, such as `~/.npmrc`. They must exist. A grant.", ())
    pass_env: v.Variables = key("Names of your own variables to pass on, such as a token's. A grant.", ())
    trust_changes: v.Flag = key(
        "true: `read` and `pass_env` are given on a commit that an agent wrote, too. A grant.", False
    )


Servers = dict[str, ServerKeys]
Combining = Literal["merge", "union"] | CommandKeys
ForEach = Annotated[
    tuple[Item, ...] | GlobKeys | SourceKeys | ChecklistKeys,
    nested(list[str | dict[str, Any]] | GlobKeys | SourceKeys | ChecklistKeys),
]
Reviewers = Annotated[tuple[ReviewerKeys, ...], nested(str | ReviewerKeys | list[str | ReviewerKeys])]


class Settings(Section):
    """Keys that stand in `config` or on a worker. The worker's value replaces the fleet's."""

    provider: Provider = key("The agent CLI, or `command` for any program.", "claude")
    model: v.Model | None = key(
        "The model. A program with `model_api` reads it from `$FLEET_MODEL`. "
        "A worker on another provider than `config`'s does not inherit this or the next three keys.",
        shown="`sonnet` for claude, else the CLI's own",
    )
    fallback_model: v.Model | None = key("The model that claude turns to when `model` is overloaded.")
    reasoning_effort: v.Effort | None = key("How hard the model thinks, in the CLI's own levels.")
    price: PriceKeys | None = key(
        'For a model that has no known price: dollars for a million tokens, such as `{"input": 3, "output": 15}`. '
        "A worker that names another model does not inherit it."
    )
    command: v.Command | None = key(
        "The program of provider `command`: prompt on stdin, final message on stdout, exit 0 for success. "
        "Only workers on that provider inherit this and the next key from `config`."
    )
    model_api: Api | None = key(
        "The API that a `command` calls. Its calls then pass the gateway, so it has a cap and a cost like any agent. "
        "You need an API key for that vendor. A grant.",
        shown="`none`: no cap and no cost",
    )
    max_budget_usd: v.Amount | None = key(
        "The cap for one attempt, in dollars. An agent always has one, so 0 is refused.",
        shown="1, or 2 in an iterative fleet, shrunk to share `max_budget_fleet`",
    )
    max_budget_per_iter: v.Amount | None = key("The same as `max_budget_usd`, and wins over it.")
    budget_per_iter: v.Amount | None = key("The same as `max_budget_per_iter`.")
    max_turns: v.Count = key("The most turns in one attempt; 0 is no limit.", 0)
    timeout_seconds: v.Amount = key("Wall-clock time for one attempt; 0 is no limit.", 14400)
    idle_timeout_seconds: v.Amount | None = key(
        "How long an attempt may print nothing; 0 is no limit.", shown="1800, or no limit for provider `command`"
    )
    retries: v.Count = key("Further attempts after a failure. Each is told why the last one failed.", 0)
    revisions: v.Count | None = key(
        "How many times work that fails a check or a review goes back to its worker, which keeps its files and its "
        "conversation, and has a fresh cap.",
        shown="2 with `review`, else 0",
    )
    env: v.Environment = key(
        "Literal environment variables. Not for secrets, or fleet's own variables. "
        "For an agent, one that chooses its endpoint or login is a grant.",
        {},
    )
    pass_env: v.Variables = key("Names of your own variables to pass on. A grant.", ())
    check: v.Command | None = key("A command run on the worker's result. If it fails, the attempt fails.")
    read: v.Words = key("Further paths to read. They must exist. A grant.", ())
    write: v.Words = key("Further paths to write. They must exist. A grant.", ())
    allow_hosts: v.Hosts = key("Further HTTP(S) hosts, private ones too. A grant.", ())
    allow_ports: v.Ports = key("TCP ports on this machine's loopback. A grant.", ())
    gpu: v.Flag = key("Whether the job gets the GPU devices. The launch does not ask about this.", False)
    memory_mb: v.Count = key("The most memory that one job's processes may use together; 0 is no limit.", 0)
    max_processes: v.Count = key("The most processes and threads that one job may have at once; 0 is no limit.", 0)
    cpu_seconds: v.Amount = key("The most CPU time that one job's processes may use together; 0 is no limit.", 0)
    image: v.Image | None = key(
        "An OCI image that podman or docker has already. The job runs in it, with its tools in place of yours. "
        "On a worker, `none` turns off `config`'s. A grant."
    )
    runtime: v.Runtime | None = key(
        "With `image`: the OCI runtime, such as `runsc` for gVisor. If it cannot be had, nothing starts.",
        shown="the engine's own",
    )
    dangerous_commands: Annotated[DangerPolicy, v.choice(get_args(DangerPolicy))] = key(
        "What becomes of an agent's risky shell command, such as a force-push. `flag`: the audit lists it. "
        "`block`: it is also refused, and the agent is told why. This stops accidents, not attacks.",
        "flag",
    )
    resources: v.Resources = key(
        'On a Ray cluster, what each job needs, such as `{"CPU": 4, "GPU": 1}`; `memory` is in bytes.',
        {},
        shown="one CPU, and with `gpu` one GPU",
    )
    deny_tools: v.Words = key("Tools to take away from the worker's type.", ())
    services: Annotated[tuple[ServiceKeys, ...], nested(list[ServiceKeys])] = key(
        "Programs to run inside a job's sandbox, such as a database. Each worker with a shell, and each check, gate "
        "and eval, gets its own.",
        (),
    )
    mcp: Annotated[
        tuple[str, ...] | dict[str, ServerKeys], nested(list[str] | Servers | dict[Literal["mcpServers"], Servers])
    ] = key(
        "MCP servers for an agent: names from the base commit's `.mcp.json`, or an object in that file's form. "
        "Reviewers and judges do not get `config`'s. A grant.",
        (),
    )
    skills: Annotated[bool | tuple[str, ...], nested(bool | list[str])] = key(
        "true for the base commit's skills, or a list of their names or of folders. "
        "A skill from outside the repository is a grant.",
        False,
    )
    subagents: v.Flag = key("true: the CLI may use subagents, with the worker's own tools and cap.", False)


class Config(Settings):
    """Settings for the whole fleet."""

    obsolete = {"record": "every worker's events are always kept"}

    max_concurrent: v.Positive | None = key("The most workers at once.", shown="5, or 1 in autoresearch")
    max_budget_fleet: v.Amount = key("The cap in dollars for everything since the last reset; 0 is none.", 0)
    cost_cap_usd: v.Amount = key("The same as `max_budget_fleet`. The lowest cap wins.", 0)
    max_iterations: v.Positive | None = key("The same as `stop_when.max_iterations`, which wins over it.")
    launch_delay_seconds: v.Amount = key("The least time between the starts of two attempts.", 0)
    setup: Annotated[SetupKeys, nested(v.Command | SetupKeys)] | None = key(
        "A command that installs dependencies: once, on the base commit, with public network. Every job "
        "starts with what it left. In worktrees only. A grant. An object adds access of its own."
    )
    setup_inputs: v.Words | None = key(
        "Globs. For a commit that changes such a file, `setup` runs again, and can reach only `allow_hosts`.",
        shown="the usual manifests and lock files",
    )
    copy_: v.Words | None = key(
        "Globs of ignored files to copy into worktrees. They are never committed. In worktrees only. A grant.",
        shown="what `.worktreeinclude` lists",
        name="copy",
    )
    gate: v.Command | None = key(
        "A command that the combined work must pass: to land on the result branch, in each round, and to be shipped."
    )
    common_files: Annotated[dict[str, Combining], nested(list[str] | dict[str, Combining])] = key(
        "Files that every editing worker may change, outside the overlap rule. A list of globs, or an object from a "
        'glob to how its files combine in every merge: `"merge"`, `"union"` or `{"command": ...}`. In worktrees only.',
        {},
    )
    final_revisions: v.Count = key("How many times `final-fix` may mend the result for the `final_review`.", 2)
    untrusted_input: Annotated[Policy, v.choice(get_args(Policy))] = key(
        "What becomes of a worker with a shell that reads untrusted text. `label`: it starts if it is "
        "sandboxed and has no `pass_env`, `allow_hosts`, `allow_ports` or `write`, and otherwise waits for "
        "`fleet approve`. `approve`: it always waits. `refuse`: the plan is invalid.",
        "label",
    )
    trust_repo: v.Flag = key("false labels every worker that sees the repository as untrusted.", True)
    gateway: v.Flag = key(
        "Whether API keys stay outside the sandbox, and cost is counted there. false is a grant.", True
    )
    keep_panes_open: v.Flag = key("Whether a job's tmux window stays open after it ends.", False)


class WorkerKeys(Settings):
    """One worker, or with `for_each` one for each item."""

    ignored = ("status", "session_name", "started_at", "killed_at")
    obsolete = {"sandbox": "the worker's type decides what it may touch"}

    id: v.Name = key("The worker's name, unique in any letter case.", ...)
    task: v.Text = key("The prompt, unless `workers/<id>/prompt.md` exists. It also names the commit.", "")
    depends_on: v.Words = key("Workers that must be done first. Their results are handed to this one.", ())
    type: WorkerType | None = key(
        "What the worker may do. `orchestrator` is `code-run`.",
        shown="`read-only`, or `code-run` in a worktree fleet and for provider `command`",
    )
    for_each: ForEach | None = key(
        'One worker for each item, named `<id>-<slug>`. A list of texts or objects, `{"glob": "packages/*"}`, '
        '`{"from": ID}` or `{"checklist": PATH}`.'
    )
    in_order: v.Flag | None = key(
        "Whether each item waits for the one before, and starts from its work.", shown="true only for a checklist"
    )
    when: WhenKeys | None = key("A condition on another worker's answer. Unless it holds, this one is `NOT_NEEDED`.")
    optional: v.Flag = key("true: if it fails, its dependents still run, and the fleet can still exit 0.", False)
    needs_approval: v.Flag = key("true: it waits for `fleet approve`.", False)
    review: Reviewers = key(
        "A reviewer, or a list of them. They read the work once it passes its checks, and all must approve.", ()
    )
    candidates: Annotated[tuple[AgentKeys, ...], nested(int | list[str | AgentKeys])] = key(
        "A number, or a list of agents. Each does the task, and only the winner's work moves on.", ()
    )
    judge: Annotated[AgentKeys, nested(str | AgentKeys)] | None = key(
        "The agent that picks the winner among `candidates`.", shown="one on `config`'s settings"
    )
    outputs: v.Words = key("Files that must exist in its output folder afterwards. `{item}` is filled in.", ())
    output_schema: v.Schema = key(
        "A JSON Schema, inline or as a path, with no remote references. The final message must match, "
        "and only that JSON moves on."
    )
    target_files: v.Words = key(
        "Globs of what it may change, from the repository's top. Required for a worker that edits in a worktree fleet.",
        (),
    )
    branch: v.Word | None = key(
        "The branch for its work. Items from a worker or a checklist cannot have it.",
        shown="`fleet/<fleet_name>/workers/<id>`",
    )
    role: Annotated[Literal["reviewer"], v.choice(["reviewer"])] | None = key(
        "Makes it a reviewer of an iterative fleet. If any worker has this key, only such workers review."
    )
    hide_repo: v.Flag = key("true: it cannot see the repository, only `shared/` and its dependencies' outputs.", False)

    def place_of(self, key: str, place: str) -> str:
        """Return the place of a setting: on this worker, at `place`, if it is given there, else in config."""
        return f"{place if self.given(key) else 'config'}.{key}"


class StopKeys(Section):
    """When a loop ends."""

    max_iterations: v.Positive | None = key("The most rounds or attempts.", shown="10, or 50 in autoresearch")
    max_seconds: v.Amount = key("The longest that the loop may run; 0 is no limit.", 0)
    cost_cap_usd: v.Amount = key("The same as `config.max_budget_fleet`. The lowest cap wins.", 0)
    reviewer_lgtm_count: v.Positive = key("Iterative: the approvals in a row that end the loop.", 1)
    target_metric: v.Number | None = key("Autoresearch: stop once the best metric reaches this.")
    max_plateau: v.Count = key("Autoresearch: stop after so many attempts without a keep; 0 is no limit.", 0)


class LaneKeys(AgentKeys):
    """A lane of an autoresearch fleet. A string stands for its `instructions`, which follow those of `program_md`."""

    id: v.Name | None = key("For a lane: its name, and the end of its worker's id.", shown="`1`, `2` and so on")


class ConstraintKeys(Section):
    """The limits on one of the eval's named metrics."""

    min: v.Limit | None = key(
        'The least that it may be: a number, or a percentage of the baseline\'s, such as `"99%"`.'
    )
    max: v.Limit | None = key("The most that it may be, in the same way.")


class ProblemKeys(Section):
    """What an autoresearch fleet improves, and how fleet measures it."""

    workdir: v.Word | None = key(
        "The folder to improve. Outside any repository, fleet starts one.",
        shown="the fleet folder, or the top of a `repo` that does not hold it",
    )
    program_md: v.Word = key("The instructions; looked for in `workdir`, then the fleet folder.", "program.md")
    eval_command: v.Command = key("Prints the metric on stdout and exits 0.", ...)
    metric: v.Word | None = key(
        "The name to optimise, where the eval prints several `METRIC name=number` lines or ends in one JSON object."
    )
    metric_regex: v.Text | None = key(
        "A regular expression with one capture group, matched line by line.",
        shown="a line that is a number, or `METRIC name=number`",
    )
    metric_direction: Annotated[Direction, v.choice(get_args(Direction))] = key("Which is better.", "minimize")
    mutable_files: v.Words = key("Globs of what may change, from `workdir`.", (), "all but the protected")
    mutable_file: v.Words = key("The same as `mutable_files`.", ())
    protected_files: v.Words = key(
        "Globs of what may not change, added to `program_md` and the files that the commands here name.", ()
    )
    check_command: v.Command | None = key("A test of correctness, run before the eval.")
    run_command: v.Command | None = key(
        "Runs the candidate, which writes into `$FLEET_ARTIFACTS`. `eval_command` then runs in another "
        "sandbox, on the base commit, and reads only those files."
    )
    holdout_command: v.Command | None = key("Scores the baseline and the final best. No agent sees it.")
    eval_timeout_seconds: v.Amount = key("Wall-clock time for one eval; 0 lifts it to a year.", 3600)
    eval_memory_mb: v.Count = key("The most memory for one eval; 0 is no limit.", 0)
    min_gain: v.Amount = key("A gain must exceed this to be kept.", 0)
    constraints: Annotated[dict[str, ConstraintKeys], nested(dict[str, ConstraintKeys])] = key(
        "Limits on other named metrics. A candidate that breaks one is discarded.", {}
    )
    keep_artifacts: Annotated[Kept, v.choice(get_args(Kept))] | None = key(
        "Whose `$FLEET_ARTIFACTS` to save in `artifacts/<n>/`: only the best's, or every keep's."
    )
    lanes: Annotated[tuple[LaneKeys, ...], nested(list[str | LaneKeys])] = key(
        "Agents that take turns at the attempts, or run side by side up to `max_concurrent`.", (), "one, on `config`"
    )
    eval_repeats: v.Repeats = key("A fixed number of runs a commit; 1 turns noise handling off.", shown="`auto`")
    max_concurrent_evals: v.Positive = key("The most evals at once. They disturb each other's timings.", 1)
    results_file: v.Word = key("The table of attempts, in `workdir`. Only fleet writes it.", "results.tsv")


class SearchKeys(Section):
    """What an autoresearch fleet does on a plateau."""

    enabled: v.Flag = key("Whether a `research` worker named `search` briefs the next attempts.", True)
    plateau_threshold: v.Positive = key("It runs after so many attempts in a row without a keep.", 3)


class File(Section):
    """A plan for fleet."""

    ignored = (
        *("fleet_id", "status", "stop_reason"),
        *("launched_at", "killed_at", "paused_at", "resumed_at", "completed_at"),
    )
    obsolete = {"max_concurrent": "move it into config"}

    fleet_name: v.Name | None = key("The name in commands and branches.", shown="the folder's name")
    type: Annotated[FleetType, v.choice(get_args(FleetType))] | None = key(
        "How the fleet runs.",
        shown="`autoresearch` with `problem`; else `iterative` with `stop_when` or `config.max_iterations`; "
        "else `worktree` with `final_review`, or if a worker has `branch` or `target_files`; else `dag`",
    )
    repo: v.Word | None = key(
        "The git repository to work on. With it, any fleet runs in worktrees.",
        shown="the one that holds the fleet folder, else the current folder",
    )
    base: v.Word | None = key("The commit that worktrees start from.", shown="HEAD at first launch")
    config: Config = key("Settings for the whole fleet, and defaults for its workers.")
    workers: list[WorkerKeys] = key("The workers. Autoresearch has none: fleet makes its own.", [])
    inputs: dict[str, InputKeys] = key(
        "Texts to give at launch, by name, with `--input`. Prompts read `{input.NAME}`, and commands "
        "`$FLEET_INPUT_<NAME>`.",
        {},
    )
    final_review: Reviewers = key("In a worktree fleet: a reviewer of the merged, gated result, or a list of them.", ())
    stop_when: StopKeys = key("When an iterative or autoresearch fleet ends.")
    problem: ProblemKeys | None = key("What an autoresearch fleet improves.")
    search: SearchKeys = key("Web research when an autoresearch fleet is stuck.")
    on_complete_hook: v.Command | None = key(
        "A command run outside the sandbox, in the fleet folder, each time a run ends, with `FLEET_STATUS` "
        "and `FLEET_RESULT_BRANCH`. If it fails, the run exits 1. A grant."
    )


SECTIONS: dict[str, type[Section]] = {
    "at the top level": File,
    "in config": Config,
    "on a worker": WorkerKeys,
    "in stop_when": StopKeys,
    "in problem": ProblemKeys,
    "in search": SearchKeys,
}
NESTED_SECTIONS: tuple[type[Section], ...] = (
    AgentKeys,
    ReviewerKeys,
    LaneKeys,
    ConstraintKeys,
    PriceKeys,
    GlobKeys,
    SourceKeys,
    ChecklistKeys,
    WhenKeys,
    InputKeys,
    CommandKeys,
    ServiceKeys,
    ServerKeys,
    SetupKeys,
)


class _EditorSchema(GenerateJsonSchema):
    """A schema generator that leaves out titles and nulls, which would only crowd an editor's hints."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if schema.get("default") in (None, "", (), [], {}):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def plan_schema() -> dict[str, Any]:
    """Return the JSON Schema of a clean fleet.json, for editors. Loading forgives more than this, and checks more."""
    schema = File.model_json_schema(schema_generator=_EditorSchema)
    for model in (*SECTIONS.values(), *NESTED_SECTIONS):
        section = schema if model is File else schema["$defs"][model.__name__]
        del section["title"]
        section["patternProperties"] = {r"^(_|\$schema$|description$)": {"description": "A note; ignored."}}
        for key in (*model.ignored, *model.obsolete):
            section["properties"][key] = {"description": "Ignored.", "deprecated": True}
    schema["properties"]["workers"]["maxItems"] = MAX_WORKERS
    return {"$schema": _EditorSchema.schema_dialect, "title": "fleet.json", **schema}
