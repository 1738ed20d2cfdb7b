"""What a person agrees to at launch: grants and approvals."""

import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.runner.sensitive_env import sensitive_variables
from fleet.spec.keys import GRANT_KEYS
from fleet.spec.mcp import as_granted
from fleet.spec.names import digest
from fleet.spec.plan import Access, Plan, Worker, as_written
from fleet.spec.reader import MB
from fleet.spec.trust import has_shell

Grant = tuple[str, str]  # a key or a variable, and its value

_MOST_NAMED = 8


def grants(plan: Plan) -> list[str]:
    """Return a line for each grant. Consent compares these lines, so whatever widens a grant must change its line."""
    holders = _holders(plan, lambda worker: grants_in(worker.access))
    jobs = {"set-up": plan.setup, "the gate": plan.gate, "evals": plan.problem, "merge --resolve": plan.resolver}
    jobs["the commands of common_files"] = next((rule.command for rule in plan.common_files if rule.command), None)
    others = {grant: [name for name, job in jobs.items() if job] for grant in grants_in(plan.access)}
    lines = [
        f"{key} {_shown(value)}: for {', '.join(who)}"
        for key, value in sorted({*holders, *others}, key=lambda grant: ((*GRANT_KEYS, "image").index(grant[0]), grant))
        if (who := _name_workers(holders[key, value]) + others.get((key, value), []))
    ]
    if (shared := Layout(plan.root).shared).is_symlink():
        lines.append(f"read {_shown(os.path.realpath(shared))}: shared/ is a link to it, for every job")
    outside = [path for path in plan.prompt_files if not any(map(path.is_relative_to, (plan.root, plan.workspace)))]
    lines += [f"read {_shown(str(path))}: its text goes into a prompt" for path in outside]
    lines += (*_sensitive_env(plan), *_extensions(plan), *_logins(plan))
    if plan.setup:
        lines.append(f"setup `{_shown(as_written(plan.setup))}`: runs in the sandbox, with public network")
        lines += _setup_access(plan)
    lines += [f"copy {_shown(pattern)}: ignored files, into every worktree" for pattern in sorted(plan.copy or ())]
    if included := worktreeinclude(plan):
        lines.append(f"copy {' '.join(map(_shown, included))} (.worktreeinclude): ignored files, into every worktree")
    if plan.on_complete_hook:
        hook = _shown(as_written(plan.on_complete_hook))
        lines.append(f"on_complete_hook `{hook}`: runs as you, outside the sandbox")
    return lines


def approval_reason(plan: Plan, worker: Worker, sandboxed: bool) -> str | None:
    """Return why a labelled worker must wait for a person's approval, or None."""
    if not worker.untrusted or not has_shell(worker):
        return None
    reason = f"it has a shell and {worker.untrusted}"
    if plan.untrusted_input != "label":
        return f'{reason}, and untrusted_input is "{plan.untrusted_input}"'
    if not sandboxed:
        return f"{reason}, with no sandbox"
    held = [key for key in GRANT_KEYS if key != "read" and getattr(worker.access, key)]
    return f"{reason}, and is granted {' and '.join(held)}" if held else None


def grants_in(access: Access) -> list[Grant]:
    listed = [(key, str(value)) for key in GRANT_KEYS for value in getattr(access, key)]
    return listed + ([("image", access.container)] if access.container else [])


def _holders(plan: Plan, held: Callable[[Worker], Iterable[Grant]]) -> defaultdict[Grant, list[str]]:
    """Return the ids of the workers that hold each grant."""
    holders = defaultdict(list)
    for worker in plan.job_owners:
        for grant in held(worker):
            holders[grant].append(worker.id)
    return holders


def _sensitive_env(plan: Plan) -> Iterator[str]:
    """Yield a line for each variable that can redirect an agent. Only an agent has a login to lose."""

    def held(worker: Worker) -> Iterable[Grant]:
        return sensitive_variables(worker.access.env).items() if worker.calls_model else ()

    for name, value, who in _with_holders(plan, held):
        yield f"env {name}={_shown(value)}: can redirect the model's traffic and your login, for {who}"


def _logins(plan: Plan) -> Iterator[str]:
    """Yield a line for each API that a program may call, and one if the gateway is off."""

    def held(worker: Worker) -> Iterable[Grant]:
        return [("model_api", worker.model_api)] if worker.model_api else ()

    for key, api, who in _with_holders(plan, held):
        yield f"{key} {api}: a program spends on your key, through the gateway and up to its cap, for {who}"
    if not all(worker.gateway for worker in plan.workers.values()):
        yield "gateway false: every agent holds its API key, and costs what its CLI reports"


def _extensions(plan: Plan) -> Iterator[str]:
    """Yield a line for each MCP server, and for each skill from outside the repository."""

    def held(worker: Worker) -> Iterator[Grant]:
        for server in (as_granted(each, worker.access) for each in worker.mcp):
            settings = shlex.join(f"{name}={value}" for name, value in (*server.env, *server.headers))
            target = f"reaches {server.url}" if server.url else f"runs `{shlex.join(server.command)}` in the sandbox"
            yield f"mcp {server.name}", target + (f" with {settings}" if settings else "")
        for skill in (each for each in worker.skills if os.path.isabs(each.folder)):
            yield f"skills {skill.folder}", "its files instruct the agent"

    return (f"{_shown(key)}: {_shown(value)}, for {who}" for key, value, who in _with_holders(plan, held))


def _setup_access(plan: Plan) -> Iterator[str]:
    access, regenerates = plan.setup_access, any(rule.command for rule in plan.common_files)
    everywhere = "for set-up" + (" and the commands of common_files" if regenerates else "")
    yield from (f"setup allow_hosts {host}: {everywhere}" for host in access.allow_hosts)
    where = (
        f"{everywhere}, on commits that agents wrote too" if access.trust_changes else "for set-up, on the base commit"
    )
    yield from (f"setup read {_shown(str(path))}: {where}" for path in access.read)
    yield from (f"setup pass_env {name}: {where}" for name in access.pass_env)


def _with_holders(plan: Plan, held: Callable[[Worker], Iterable[Grant]]) -> Iterator[tuple[str, str, str]]:
    """Yield each grant of the workers and the resolver, with the names of those that hold it."""
    holders, resolving = _holders(plan, held), set(held(plan.resolver) if plan.resolver else ())
    for grant in sorted({*holders, *resolving}):
        yield *grant, ", ".join(_name_workers(holders[grant]) + (["merge --resolve"] if grant in resolving else []))


def _name_workers(ids: list[str]) -> list[str]:
    """Name the workers that hold a grant. A long list is cut short, with a hash so that a change still shows."""
    ids = sorted(ids)
    if len(ids) > _MOST_NAMED:
        return [f"{len(ids)} workers ({', '.join(ids[:3])} and others; list {digest(' '.join(ids), 16)})"]
    return [f"worker {id}" for id in ids]


def worktreeinclude(plan: Plan) -> list[str]:
    """Return the patterns in `.worktreeinclude`, if the plan uses that file."""
    return worktreeinclude_in(plan.workspace) if plan.copy is None and plan.in_worktrees else []


def worktreeinclude_in(top: Path) -> list[str]:
    text = read_text((top / ".worktreeinclude").resolve(), MB) or ""
    return [line for line in text.removeprefix("\ufeff").splitlines() if line.strip() and not line.startswith("#")]


def _shown(text: str) -> str:
    """Return `text` on one line, with no character hidden."""
    return text if text.isprintable() else repr(text)
