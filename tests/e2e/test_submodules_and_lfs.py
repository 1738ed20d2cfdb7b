"""A repository with submodules and LFS files, from `validate` to `ship`."""

import json
import subprocess

import pytest

from tests.support.fleets import scripted
from tests.support.git import commit, git, make_repository, users_state
from tests.support.parts import LOCAL, add_submodule, lfs_content, library, use_lfs

SHIP = "fleet/crew/ship"


@pytest.fixture
def upstream(tmp_path):
    upstream = make_repository(tmp_path / "upstream")
    use_lfs(upstream, {"logo.bin": "logo\n"})
    add_submodule(upstream, library(tmp_path), "lib")
    return upstream


def fetch_as_told(fleet, top, refusal):
    commands = [line.partition(f"{top}: ")[2] for line in refusal.splitlines() if "To fetch" in line]
    for command in commands:
        subprocess.run(command, shell=True, cwd=top, env=fleet.env | {"GIT_ALLOW_PROTOCOL": "file"}, check=True)
    return len(commands)


def test_a_fresh_clone_is_told_what_to_fetch_and_then_runs_and_ships_onto_a_moved_pin(fleet, upstream, tmp_path):
    git(tmp_path, "clone", "--quiet", upstream.as_uri(), top := tmp_path / "clone")
    git(top, "lfs", "install", "--local", "--skip-repo")
    fleet.env["TOKEN"] = "a-long-secret-value"
    draw = scripted("draw", 'cat lib/built logo.bin >new.bin; echo "$TOKEN" >logo.bin', target_files=["*.bin"])
    meddle = scripted("meddle", "echo x >>lib/code; echo x >notes", target_files=["notes"], optional=True)
    setup = "git submodule update --init --recursive && cp lib/deep/core lib/built"
    gate = f"git diff --check origin/main...HEAD && ! grep -r oid *.bin && cat lib/code >>{fleet.signals}/gated"
    config = {"setup": setup, "gate": gate, "pass_env": ["TOKEN"]}
    fleet.plan(draw, meddle, repo=str(top), signals=True, config=config)

    refusal = fleet("validate", code=2).stderr
    assert refusal == fleet.run(code=2).stderr == fleet.run("--dry-run", code=2).stderr
    assert len(json.loads(fleet("validate", "--json", code=2).stdout)["problems"]) == 2
    assert fetch_as_told(fleet, top, refusal) == 2 and "The plan is valid" in fleet("validate").stdout
    assert "has submodules (lib, lib/deep)" in fleet.run("--ray", "127.0.0.1:1", code=2).text

    before = users_state(top)
    assert "through a filter" not in fleet.run().text and users_state(top) == before
    assert "lib/code: it lies in the submodule lib" in fleet.workers()["meddle"]["reason"]
    assert fleet("shell", "draw", "--", "cat", "lib/code", "new.bin").stdout == "code\ncore\nlogo\n"

    commit(tmp_path / "library", {"code": "newer\n"})
    git(upstream / "lib", *LOCAL, "pull", "--quiet", "origin", "main")
    git(upstream, "add", "lib")
    commit(upstream, {"more.bin": "more\n"})
    git(top, "fetch", "--quiet", "--no-recurse-submodules")
    assert fetch_as_told(fleet, top, fleet("ship", "--onto", "origin/main", code=2).stderr) == 2
    fleet("ship", "--onto", "origin/main")
    assert fleet.signalled("gated")[-1] == "newer"
    assert git(top, "diff", "--name-only", "origin/main", SHIP).split() == ["logo.bin", "new.bin"]
    assert [lfs_content(top, SHIP, name) for name in ("logo.bin", "new.bin")] == ["[redacted]", "core\nlogo"]
    assert not any(b"secret-value" in file.read_bytes() for file in top.glob(".git/lfs/objects/*/*/*"))
    assert "Removed" in fleet("cleanup").text and not (fleet.root / "worktrees").exists()


def test_a_search_improves_an_lfs_file_with_an_eval_from_a_submodule(fleet, upstream):
    fleet.write("program.md", "Make it longer.")
    problem = {
        "workdir": str(upstream),
        "eval_command": "cat lib/deep/core logo.bin | wc -c",
        "metric_direction": "maximize",
    }
    problem |= {"mutable_files": ["logo.bin"], "program_md": "program.md"}
    config = {"provider": "command", "command": "echo more >>logo.bin", "max_iterations": 2}
    fleet.plan(type="autoresearch", problem=problem, config=config).run()
    assert lfs_content(upstream, "fleet/crew/result", "logo.bin") == "logo\nmore\nmore"
