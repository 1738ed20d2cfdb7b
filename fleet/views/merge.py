"""The merge plan: what each branch changes, what would conflict, and what deserves a second look."""

from collections.abc import Iterator
from typing import Any

from fleet.base.text import count, one_line
from fleet.engine.state import State
from fleet.modes.branches import branches_of, try_merging
from fleet.spec.globs import matcher
from fleet.spec.plan import Plan
from fleet.workspace.repository import Repository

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


def merge_plan(plan: Plan, state: State, repository: Repository, *, applied: bool) -> dict[str, Any]:
    """After `applied`, what did land. Before, what merges cleanly: only applying runs the gate."""
    base, branches = state.launch["base"], branches_of(plan, state)
    trial = try_merging(repository, plan, base, branches, {})
    rows = []
    for branch in branches:
        worker = branch.worker
        changes = repository.changes(branch.parent, branch.commit) if branch.parent and branch.commit else []
        conflict = trial.conflicts.get(worker.id)
        reason = state.landing[worker.id] if worker.id in state.landing else trial.left_out.get(worker.id)
        rows.append(
            {
                "id": worker.id,
                "branch": worker.branch,
                "commit": branch.commit,
                "untrusted": bool(worker.untrusted),
                "lands": reason is None,
                "reason": reason,
                "conflicts": conflict.paths if conflict and reason else [],
                "files": [change._asdict() | {"runs_as_you": runs_as_you(change.path)} for change in changes],
            }
        )
    return {
        "fleet": plan.name,
        "base": base,
        "result_branch": plan.result_branch,
        "applied": applied,
        "branches": rows,
    }


def describe(merge: dict[str, Any]) -> Iterator[str]:
    yield f"Merging into {merge['result_branch']}, from {merge['base'][:12]}"
    for row in merge["branches"]:
        files = row["files"]
        size = f"{count(len(files), 'file')}, +{sum(f['added'] for f in files)} -{sum(f['deleted'] for f in files)}"
        fate = ("landed" if merge["applied"] else "merges") if row["lands"] else f"LEFT OUT: {row['reason']}"
        yield from ("", f"{row['id']}{' (untrusted)' if row['untrusted'] else ''}: {size}; {fate}")
        for file in files:
            warning = "  ! runs later as you: read it" if file["runs_as_you"] else ""
            yield f"  {file['status']} {one_line(file['path'], 500)}  +{file['added']} -{file['deleted']}{warning}"
