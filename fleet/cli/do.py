"""`do`: run one task, with no plan to write."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.base.text import count, dollars, flat, one_line
from fleet.cli.arguments import DryRun, Yes
from fleet.cli.init import agent_clis, agent_named
from fleet.cli.run import start_or_join
from fleet.cli.terminal import require_yes, say
from fleet.engine.state import State

if TYPE_CHECKING:
    from fleet.repo.repository import Change, Repository
    from fleet.starters.task_folder import TaskFolder

_MOST_FILES = 40  # in the diffstat
_WIDEST_PATH = 60  # that others are aligned with
_VARIATION_SELECTOR = re.compile("[\ufe00-\ufe0e\U000e0100-\U000e01ef]")  # unseen, but for the one that emoji use


def do(
    task: Annotated[
        str | None, typer.Argument(metavar="TASK", help="What to do, in quotes. `-` reads it from stdin.")
    ] = None,
    issue: Annotated[
        int | None, typer.Option(metavar="NUMBER", min=1, help="Take the task from this GitHub issue, after a yes.")
    ] = None,
    providers: Annotated[
        list[str] | None,
        typer.Option(
            "--provider",
            metavar="NAME[:MODEL]",
            help="The agent CLI; by default, one with a login. Repeat it to have several compete.",
            autocompletion=agent_clis,
        ),
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="What the work must pass, in place of the project's tests. '' is none."),
    ] = None,
    review: Annotated[bool, typer.Option("--review", help="A second agent must approve the work.")] = False,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="The most to spend in all. By default, 5 for each provider.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The fleet's name. By default, made from the task.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Do one task on a branch of this repository, and revise it until the tests pass.

    The same command again continues it.

    Example: fleet do "Make the parser accept tabs" --review
    """
    from fleet.cli.following import follow
    from fleet.cli.starting import Options, Proposal
    from fleet.starters.github import ISSUE_TASK
    from fleet.starters.one_task import OneTask, repository_at, require_usable
    from fleet.starters.task_folder import TaskFolder

    agents, repository = [_agent(each) for each in providers or ()], repository_at(Path.cwd())
    if (task is None) == (issue is None):
        raise FleetError('Give either a task or an issue: fleet do "Fix the failing test", or fleet do --issue 12')
    if task is None:
        task = f"Resolve issue {issue}\n\n{ISSUE_TASK.format(rules='')}"
    text = _read_stdin() if task == "-" else task
    asked = OneTask(text.strip(), agents, check and check.strip(), review, budget, issue)
    require_usable(asked)
    folder = TaskFolder(asked, name, repository)
    options = Options(yes)
    if issue:
        inputs = _read_issue(issue, repository, aside=not dry_run)
        options = Options(yes, inputs=inputs, untrusted_inputs=list(inputs))
    say(_introduction(folder, repository.top), aside=not dry_run)
    if dry_run:
        with folder.preview() as layout:
            say(["", folder.text])
            return Proposal(layout, options).dry_run()
    if issue and not yes:
        require_yes("Give that text to the agent?")
    with folder.written():
        journal, interruption = start_or_join(folder.layout, options)
    code = follow(folder.layout, journal, interruption)
    say(_outcome(folder, journal.state, repository))
    raise typer.Exit(code)


def _agent(argument: str) -> dict[str, str]:
    """Read NAME[:MODEL]. A model's name may hold colons of its own."""
    name, colon, model = argument.partition(":")
    provider = agent_named(name)
    if colon and not model.strip():
        raise FleetError(f"--provider {argument} names no model. Add one, or leave out the colon.")
    return {"provider": provider, **({"model": model.strip()} if colon else {})}


def _read_stdin() -> str:
    """Read the task. Then stdin becomes the terminal, if there is one, so that consent can still be asked."""
    if not sys.stdin:
        return ""
    if sys.stdin.isatty():
        say("Type the task, then Ctrl-D on a line of its own.", aside=True)
    text = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")
    with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:
        os.dup2(terminal.fileno(), sys.stdin.fileno())
    return text


def _read_issue(number: int, repository: "Repository", *, aside: bool) -> dict[str, str]:
    """Show all of an issue's text, with nothing hidden, and return it as the plan's inputs."""
    from fleet.github.account import find_account, withhold_token
    from fleet.github.client import Client
    from fleet.github.issues import INPUT, read_issue

    client = Client(find_account(repository), lambda line: say(line, aside=True))
    withhold_token()
    issue = read_issue(client, number)
    author = one_line(issue.user.login) if issue.user else "a deleted user"
    say(f"Issue #{number} of {client.account.repository} ({one_line(issue.state)}), by {author}:", aside=aside)
    lines = issue.text.replace("\r\n", "\n").split("\n")
    say((f"  | {''.join(map(_spelt_out, line))}" for line in lines), aside=aside)
    say("A stranger may have written that, so the work will be labelled untrusted.", aside=aside)
    return {INPUT: issue.text}


def _spelt_out(character: str) -> str:
    """Return a character, or its code if a model could read it and a person could not."""
    is_seen = (character.isprintable() or character == "\t") and not _VARIATION_SELECTOR.match(character)
    return character if is_seen else ascii(character)[1:-1]


def _introduction(folder: "TaskFolder", top: Path) -> Iterator[str]:
    """Yield what the plan does, for a user who has not seen it."""
    from fleet.views.places import place

    config, (worker,) = folder.plan["config"], folder.plan["workers"]
    news = "" if not folder.earlier else ", as before" if folder.plan == folder.earlier else ", with new settings"
    yield f"Plan: {place(folder.layout.plan)}{news}"
    agents = worker.get("candidates") or [{**config, **worker}]
    names = [":".join(agent[key] for key in ("provider", "model") if key in agent) for agent in agents]
    roles = "".join(f"; {role}: {names[0]}" for role in ("judge", "review") if role in worker)
    yield f"Work: {' against '.join(names)}{roles}"
    yield f"Budget: {dollars(config['max_budget_fleet'])} in all"
    if "check" in worker:
        yield f"Check: {flat(worker['check'])}"
    else:
        unchecked = "Only the reviewer checks the work" if "review" in worker else "Nothing checks the work"
        yield f"{unchecked}, since there is no test command. You can give one with --check."
    if Path.cwd() != top:
        yield f"The agent and the check start at the top of the repository, {top}, and not in this folder."


def _outcome(folder: "TaskFolder", state: State, repository: "Repository") -> Iterator[str]:
    """Yield the result branch with its diffstat, or if the work changed nothing, its final message."""
    from fleet.repo.refs import Refs
    from fleet.runner.job import MESSAGE_LIMIT
    from fleet.starters.one_task import WORKER

    layout, branch = folder.layout, state.result_branch
    failed = (each for each in state.workers.values() if each.status == "FAILED" and state.exit_code != 0)
    is_capped = any(step.cause == "budget" for each in failed for step in each.steps[-1:])
    if is_capped or (state.stop and state.stop.stop_reason == "budget"):
        yield "To raise the cap, run this command again with a larger --budget."
    if not (branch and state.exit_code == 0):
        return
    if not (result := Refs(repository, state.launch.name, layout.root).tip(branch)):
        return
    yield ""
    if changes := repository.changes(state.launch.base, result):
        check = folder.plan["workers"][0].get("check")
        yield f"The result is on {branch}" + (f", and passed `{one_line(check)}`:" if check else ":")
        yield from _diffstat(changes)
    else:
        yield "Nothing was changed. The agent's final message:"
        message = (read_text(layout.result(WORKER), MESSAGE_LIMIT) or "").strip() or "(none)"
        yield from (f"  | {line}" for line in message.split("\n"))  # so that no line passes for fleet's own


def _diffstat(changes: list["Change"]) -> Iterator[str]:
    shown = {flat(change.path): change for change in changes[:_MOST_FILES]}
    width = min(max(map(len, shown)), _WIDEST_PATH)
    yield from (f"  {each.status} {path:{width}}  +{each.added} -{each.deleted}" for path, each in shown.items())
    if len(changes) > _MOST_FILES:
        yield f"  and {len(changes) - _MOST_FILES} more"
    added, deleted = sum(each.added for each in changes), sum(each.deleted for each in changes)
    yield f"  {count(len(changes), 'file')} changed, +{added} -{deleted}"
