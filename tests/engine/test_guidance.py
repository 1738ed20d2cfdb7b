"""Which instructions, skills and subagents a worker gets, and from which version of the repository.

tests/e2e/test_instructions.py compares the instructions with what the real CLIs load.
"""

import json
import os
from pathlib import Path

import pytest

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.engine.guidance.instructions import CLIS, instructions_for
from fleet.engine.guidance.skills import copy_skill
from fleet.engine.guidance.subagents import subagents_for
from fleet.engine.workspace import GitWorkspace, Workspace, WorktreeWorkspace
from fleet.lifecycle.unseen_files import unseen_files
from fleet.repo.project_files import CommittedFiles, WorkingFiles
from fleet.repo.repository import Repository
from fleet.spec.load import load
from tests.support.git import git, make_repository, write

SKILL = ".claude/skills/release"


@pytest.fixture(params=["committed", "present"])
def project(request, tmp_path):
    """Makes a repository with these files and links, and opens its commit or its working tree."""

    def make(files, links=()):
        repo = make_repository(tmp_path / "repo", files)
        for name, target in dict(links).items():
            (repo / name).parent.mkdir(parents=True, exist_ok=True)
            (repo / name).symlink_to(target)
        git(repo, "add", "--all")
        git(repo, "commit", "--allow-empty", "-m", "Link")
        is_committed = request.param == "committed"
        return CommittedFiles(Repository(repo), "HEAD") if is_committed else WorkingFiles(repo, (), repo / ".git")

    return make


def all_text(instructions):
    return "\n".join([instructions.at_start, *(each.text for each in instructions.nested)])


def test_no_import_or_link_leads_out_of_the_repository(project, tmp_path):
    write(tmp_path, {"outside/secret.md": "OUTSIDE", "outside/AGENTS.md": "OUTSIDE"})
    secret = tmp_path / "outside/secret.md"
    imports = f"@{secret} @../outside/secret.md @door/secret.md @.git/HEAD @loop @docs/inside.md"
    files = {"CLAUDE.md": imports, "pkg/GEMINI.md": "@../../outside/secret.md", "docs/inside.md": "INSIDE"}
    files["opencode.json"] = json.dumps({"instructions": [str(secret), "../outside/*.md", "door/secret.md"]})
    links = {"AGENTS.md": secret, "GEMINI.md": "../outside/secret.md", "door": "../outside", "loop": "loop"}
    files = project(files, links | {".claude/rules": "../../outside"})
    for cli in CLIS:
        text = all_text(instructions_for(cli, files, ""))
        assert "OUTSIDE" not in text and "refs/heads" not in text and ("INSIDE" in text) == (cli == "claude")


@pytest.mark.parametrize("cli", CLIS)
def test_every_cli_gets_the_three_top_files_and_none_twice(project, cli):
    files = project({"AGENTS.md": "ONE @GEMINI.md", "GEMINI.md": "TWO @AGENTS.md"}, {"CLAUDE.md": "AGENTS.md"})
    text = all_text(instructions_for(cli, files, ""))
    assert (text.count("ONE"), text.count("TWO")) == (1, 1)


def test_the_folders_down_to_where_it_starts_load_at_once_and_an_override_comes_last(project):
    names = "AGENTS.md", "a/AGENTS.md", "a/b/AGENTS.md", "a/b/AGENTS.override.md", "c/AGENTS.md"
    found = instructions_for("codex", project({name: f"<{name}>" for name in names}), "a/b")
    assert "<a/AGENTS.md>" in found.at_start and found.at_start.endswith("<a/b/AGENTS.override.md>")
    assert "<c/AGENTS.md>" not in all_text(found)


def test_claude_takes_nested_agents_files_only_where_the_top_has_no_file_of_its_own(project):
    found = instructions_for("claude", project({"AGENTS.md": "TOP", "pkg/AGENTS.md": "NESTED"}), "")
    assert [(*each.folders, each.text.split()[-1]) for each in found.nested] == [("pkg", "NESTED")]


def test_claude_leaves_out_what_the_repositorys_settings_exclude(project):
    settings = json.dumps({"claudeMdExcludes": ["**/vendor/**"]})
    files = project({".claude/settings.json": settings, "vendor/x/CLAUDE.md": "THEIRS", "pkg/CLAUDE.md": "OURS"})
    assert [each.folders for each in instructions_for("claude", files, "").nested] == [("pkg",)]


def test_broken_settings_and_front_matter_cost_no_instructions(project):
    broken = dict.fromkeys((".claude/settings.json", ".gemini/settings.json", "opencode.json"), '{"a": "')
    files = project(
        {**broken, ".codex/config.toml": "[", "AGENTS.md": "TOP", ".claude/rules/a.md": "---\n[\n---\nRULE"}
    )
    assert all("TOP" in instructions_for(cli, files, "").at_start for cli in CLIS)
    assert "RULE" in instructions_for("claude", files, "").at_start


ALIASES = "a0: &a0 x\n" + "\n".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12))


@pytest.mark.parametrize("fields", ["a: !!bool x", "paths: ['{1..99999999}', '*.py']", ALIASES], ids=range(3))
def test_a_rule_with_absurd_fields_neither_fails_nor_hangs_a_launch(tmp_path, fields):
    write(tmp_path, {".claude/rules/a.md": f"---\n{fields}\n---\nRULE"})
    assert "RULE" in all_text(instructions_for("claude", WorkingFiles(tmp_path, (), None), ""))


def test_names_that_are_not_text_cost_no_instructions(tmp_path):
    write(tmp_path, {".claude/rules/\udce9.md": "RULE", "opencode.json": '{"instructions": ["\\ud800"]}'})
    files = WorkingFiles(tmp_path, (), None)
    assert b"RULE" in "".join(instructions_for(cli, files, "").at_start for cli in CLIS).encode()


def test_a_text_that_many_folders_import_is_kept_once(project):
    files = project({"a/CLAUDE.md": "A @../style.md", "b/CLAUDE.md": "B @../style.md", "style.md": "STYLE"})
    assert [each.folders for each in instructions_for("claude", files, "").nested] == [("a",), ("a", "b"), ("b",)]


def test_a_skill_is_copied_with_its_linked_files_and_without_what_would_give_it_rights(project, tmp_path):
    write(tmp_path, {"secret": "OUTSIDE"})
    fields = "description: Use when: asked\nallowed-tools: Bash\nhooks: {}\ndisable-model-invocation: true"
    files = {f"{SKILL}/SKILL.md": f"---\n{fields}\n---\nBODY", "docs/a.md": "LINKED"}
    files = project(files, {f"{SKILL}/docs": "../../../docs", f"{SKILL}/out": tmp_path / "secret", f"{SKILL}/up": "."})
    skill = copy_skill("release", files, SKILL, tmp_path / "store")
    copy = tmp_path / "store" / skill.folder
    assert skill.description == "Use this only if your task names it. Use when: asked"
    assert sorted(os.listdir(copy)) == ["SKILL.md", "docs"] and (copy / "docs/a.md").read_text() == "LINKED"
    assert (copy / "SKILL.md").read_text() == f"---\nname: release\ndescription: '{skill.description}'\n---\nBODY"
    with pytest.raises(FleetError, match=r"The skill gone has no SKILL\.md"):
        copy_skill("gone", files, "docs", tmp_path / "store")


def test_a_subagent_keeps_its_model_and_loses_its_hooks_and_servers(project):
    fields = "description: Helps\nmodel: haiku\nhooks: {}\nmcpServers: [a]\npermissionMode: auto\nisolation: worktree"
    files = project({".claude/agents/a.md": f"---\n{fields}\n---\nHelp.", ".claude/agents/README.md": "About these"})
    assert subagents_for("claude", files) == (("a", "Helps", "Help.", '{"model": "haiku"}'),)


def launch(root, kind=Workspace):
    """Return everything that each worker would be told, in a launch of the fleet at `root`."""
    Layout(root).run.mkdir(parents=True, exist_ok=True)
    plan = load(root, cwd=root)
    workspace = kind(plan, None, "bwrap")
    workspace.load_instructions()
    requests = {id: workspace.agent_request(worker) for id, worker in plan.workers.items()}
    return {
        id: repr(each) + "".join(Path(s.folder, "SKILL.md").read_text() for s in each.skills)
        for id, each in requests.items()
    }


def in_place(tmp_path, word):
    names = "CLAUDE.md", "pkg/CLAUDE.md", f"{SKILL}/SKILL.md", ".claude/agents/a.md"
    write(tmp_path / "repo", {name: f"---\ndescription: d\n---\n{word}-{n}" for n, name in enumerate(names)})
    workers = [{"id": "builder", "type": "write"}, {"id": "reviewer", "type": "reviewer"}]
    workers.append({"id": "blind", "type": "research", "hide_repo": True})
    plan = {"config": {"skills": True, "subagents": True}, "workers": [{**each, "task": "Work."} for each in workers]}
    write(tmp_path / "repo/crew", {"fleet.json": json.dumps(plan)})
    return tmp_path / "repo/crew"


@pytest.mark.parametrize("kind", [Workspace, GitWorkspace])
def test_in_place_a_builders_edits_and_new_files_never_instruct_a_reviewer(kind, tmp_path):
    make_repository(tmp_path / "repo")
    launch(in_place(tmp_path, "FIRST"), kind)
    root = in_place(tmp_path, "EDITED")
    write(root.parent, {".claude/rules/new.md": "EDITED-NEW", "crew/workers/builder/output/CLAUDE.md": "OUTPUT"})
    told = launch(root, kind)
    assert all(f"FIRST-{n}" in told["reviewer"] and f"EDITED-{n}" in told["builder"] for n in range(4))
    assert "EDITED" not in told["reviewer"] and "EDITED-NEW" in told["builder"] and "OUTPUT" not in told["builder"]
    assert "FIRST" not in told["blind"] and "EDITED" not in told["blind"]


def test_a_reviewer_keeps_the_instructions_that_an_earlier_version_saved(tmp_path):
    make_repository(tmp_path / "repo")
    write(root := in_place(tmp_path, "EDITED"), {".fleet/run/instructions.md": "SAVED"})
    assert "instructions='SAVED'" in launch(root)["reviewer"]


@pytest.mark.parametrize("copy", [[], ["CLAUDE.local.md"]])
def test_in_worktrees_an_ignored_file_instructs_builders_if_it_is_copied_and_is_named_if_not(tmp_path, copy):
    repo = make_repository(tmp_path / "repo", {".gitignore": "*.local.md", "CLAUDE.md": "COMMITTED"})
    workers = [{"id": type, "type": type, "task": "Work."} for type in ("write", "reviewer")]
    plan = {"repo": str(repo), "config": {"copy": copy}, "workers": workers}
    write(tmp_path, {"repo/CLAUDE.local.md": "PERSONAL", "crew/fleet.json": json.dumps(plan)})
    told = launch(root := tmp_path / "crew", WorktreeWorkspace)
    assert ("PERSONAL" in told["write"]) == bool(copy)
    assert "COMMITTED" in told["reviewer"] and "PERSONAL" not in told["reviewer"]
    warnings = unseen_files(WorktreeWorkspace(load(root, cwd=root), None, "bwrap"))
    warning = "Workers will not get CLAUDE.local.md, which git ignores. Add that to `copy`."
    assert warnings == ([] if copy else [warning])
