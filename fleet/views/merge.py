"""The merge plan: what each branch changes, what would conflict, and what deserves a second look."""

from collections.abc import Iterable, Iterator
from typing import Any

from fleet.base.text import count, one_line, visible
from fleet.engine.state import State
from fleet.modes.branches import DETAILS, branches_of, resolution_pin, try_merging
from fleet.modes.gate_digest import is_current
from fleet.repo.repository import Change, Repository
from fleet.spec.globs import matcher
from fleet.spec.plan import Plan

_GATE_LINES = 15

# Files that a tool runs, or obeys, with the user's own rights once they are merged.
runs_as_you = matcher(
    f"**/{pattern}"
    for pattern in (
        ".github/{workflows,actions}/**",
        ".{gitlab-ci,travis,pre-commit-config,pre-commit-hooks}.{yml,yaml}",
        "{Jenkinsfile,azure-pipelines.yml,bitbucket-pipelines.yml,lefthook.yml}",
        ".{ci,circleci,buildkite,husky,githooks,vscode,idea,devcontainer,claude,codex,pi,gemini,cargo}/**",
        ".{envrc,npmrc,yarnrc.yml,gitattributes,gitmodules,mcp.json,worktreeinclude}",
        "{Makefile,GNUmakefile,justfile,Dockerfile,Rakefile,Gemfile,build.rs,build.gradle,build.gradle.kts}",
        "{package.json,setup.py,pyproject.toml,conftest.py,noxfile.py,tox.ini,sitecustomize.py,*.pth}",
        "{AGENTS.md,CLAUDE.md,GEMINI.md,fleet.json}",
    )
)


def merge_plan(plan: Plan, state: State, repository: Repository) -> dict[str, Any]:
    """What did land, if the last landing was of this plan's branches and gate. Otherwise what merges cleanly."""
    base, branches = state.launch["base"], branches_of(plan, state)
    same_gate = is_current(plan, state, state.pins.get(DETAILS, {}))
    applied = state.landed and same_gate and set(state.landing) == {branch.worker.id for branch in branches}
    trial = try_merging(repository, plan, base, branches, {})
    reasons = state.landing if applied else trial.left_out
    details = state.pins.get(DETAILS, {}) if applied else {}
    conflicts = details.get("conflicts", {name: conflict.paths for name, conflict in trial.conflicts.items()})
    rows = []
    for branch in branches:
        worker, parent, commit = branch
        reason = reasons.get(worker.id)
        if not applied and worker.id in conflicts and resolution_pin(branch) in state.pins:
            reason = f"{reason}, unless its earlier resolution still fits"
        mended, printed = (details.get(key, {}).get(worker.id) for key in ("resolver_files", "gate_output"))
        rows.append(
            {
                "id": worker.id,
                "branch": worker.branch,
                "commit": commit,
                "untrusted": bool(worker.untrusted),
                "lands": reason is None,
                "reason": reason,
                "conflicts": conflicts.get(worker.id, []) if reason else [],
                "files": _files(repository.changes(parent, commit) if parent and commit else []),
                "resolver_files": None if mended is None else _files(map(Change._make, mended)),
                "gate_output": printed if reason else None,
            }
        )
    return {"fleet": plan.name, "base": base, "result_branch": plan.result_branch, "applied": applied, "branches": rows}


def describe(merge: dict[str, Any]) -> Iterator[str]:
    """What has become of the result branch since a merge, and whether the gate was flaky, is the summary's to say."""
    title = "The last merge" if merge["applied"] else "A preview, before any gate, of the merge"
    yield f"{title} for {merge['result_branch']}, from {merge['base'][:12]}"
    printed = None
    for row in merge["branches"]:
        fate = ("landed" if merge["applied"] else "merges") if row["lands"] else f"LEFT OUT: {row['reason']}"
        yield ""
        size = f"{_size(row['files'])}; " if row["commit"] else ""  # unfinished work is not counted
        yield f"{row['id']}{' (untrusted)' if row['untrusted'] else ''}: {size}{fate}"
        yield from map(_line, row["files"])
        if row["resolver_files"] is not None:
            yield f"  then the resolver: {_size(row['resolver_files'])}"
            yield from map(_line, row["resolver_files"])
        if row["gate_output"] and row["gate_output"] != printed:
            printed = row["gate_output"]
            yield "  the gate's last lines:"
            yield from (f"  | {visible(line)}" for line in printed.splitlines()[-_GATE_LINES:])


def _files(changes: Iterable[Change]) -> list[dict[str, Any]]:
    return [change._asdict() | {"runs_as_you": runs_as_you(change.path)} for change in changes]


def _size(files: list[dict[str, Any]]) -> str:
    added, deleted = (sum(file[key] for file in files) for key in ("added", "deleted"))
    return f"{count(len(files), 'file')}, +{added} -{deleted}"


def _line(file: dict[str, Any]) -> str:
    warning = "  ! runs later as you: read it" if file["runs_as_you"] else ""
    return f"  {file['status']} {one_line(file['path'], 500)}  +{file['added']} -{file['deleted']}{warning}"
