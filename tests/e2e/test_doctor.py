import json
import re
import shutil
import time

import pytest

from fleet.agents import PROVIDERS
from fleet.sandbox.bubblewrap import Bubblewrap
from tests.support.agents import KEY, require_offline
from tests.support.command_line import call
from tests.support.git import write


def examine(fleet, code):
    """For each thing that was checked: its mark, and all that was said of it."""
    said = fleet("doctor", root=False, code=code).stdout
    return {
        name: (mark, text) for mark, name, text in re.findall(r"(?m)^(ok|note|FAILED) +(\S+) +(.*(?:\n .*)?)", said)
    }


def only(fleet, *programs, **fakes):
    folder = fleet.signals
    for program in programs:
        (folder / program).symlink_to(shutil.which(program))
    for name, script in fakes.items():
        write(folder, {name: f"#!/bin/sh\n{script}\n"})
        (folder / name).chmod(0o755)
    fleet.env["PATH"] = str(folder)


def test_it_gives_each_real_clis_version_and_login(fleet):
    require_offline()
    fleet.env["OPENAI_API_KEY"] = KEY
    expired = {"claudeAiOauth": {"accessToken": KEY, "expiresAt": 1000}}
    write(fleet.home, {".claude/.credentials.json": json.dumps(expired)})
    found = examine(fleet, 0)
    assert list(found) == ["tmux", "git", "sandbox", "engine", *(name for name in PROVIDERS if name != "command")]
    assert all(re.search(r"\d+\.\d+", found[name][1]) for name in ("tmux", "git", "sandbox", "claude", "codex", "pi"))
    assert [found[name][0] for name in ("tmux", "git", "sandbox", "codex", "claude")] == [*["ok"] * 4, "note"]
    assert "login: OPENAI_API_KEY (kept outside the sandbox)" in found["codex"][1]
    assert "(lent to its jobs, since the login is a subscription's)" in found["claude"][1]
    assert "has expired" in found["claude"][1] and "fix: run `claude setup-token`" in found["claude"][1]
    assert KEY not in str(found)
    assert "bwrap (bubblewrap " in found["sandbox"][1]


def test_trouble_with_an_agent_is_a_note_with_a_fix(fleet):
    only(fleet, "tmux", "git", "bwrap", claude="echo 7.2.3", codex="echo 4.5.6", pi="echo no node >&2; exit 1")
    write(fleet.home, {".codex/config.toml": "= broken"})
    found = examine(fleet, 0)
    assert "7.2.3; no login" in found["claude"][1] and "fix: set ANTHROPIC_API_KEY" in found["claude"][1]
    assert "Repair that file" in found["codex"][1]
    assert "does not run: no node" in found["pi"][1] and "fix: npm install" in found["pi"][1]


def test_a_cli_that_is_too_old_and_a_login_that_will_not_last_the_night_get_advice(fleet):
    only(fleet, "tmux", "git", "bwrap", claude="echo '7.2.3 (Claude Code)'", codex="echo codex-cli 0.99.0")
    saved = {"claudeAiOauth": {"accessToken": KEY, "expiresAt": (time.time() + 11 * 3600) * 1000}}
    write(fleet.home, {".claude/.credentials.json": json.dumps(saved)})
    found = examine(fleet, 0)
    assert re.search(r"expires in .*\n +limit: run `claude setup-token`", found["claude"][1])
    assert found["codex"][0] == "note" and re.search(r"0.99.0 is too old: .*\n +fix: npm install", found["codex"][1])


def test_a_cli_that_runs_only_outside_the_sandbox_is_not_ok(fleet):
    write(fleet.home, {"elsewhere/version": "1.2.3"})
    only(fleet, "tmux", "git", "bwrap", claude=f"/bin/cat {fleet.home}/elsewhere/version", codex="echo 4.5.6")
    fleet.env |= {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}
    found = examine(fleet, 0)
    assert (found["claude"][0], found["codex"][0]) == ("note", "ok")
    assert re.search(r"1.2.3; it does not run in the sandbox: .*elsewhere/version.*\n.*`read`", found["claude"][1])


def test_it_says_what_the_sandbox_cannot_enforce(fleet, monkeypatch):
    only(fleet, "tmux", "git", "bwrap")
    monkeypatch.setenv("PATH", fleet.env["PATH"])
    monkeypatch.setattr(Bubblewrap, "gaps", ("It cannot count.", "It cannot spell."))
    assert re.search(r"ran in it\n +limit: It cannot count.\n +limit: It cannot spell.", call("doctor", cwd="/").out)


@pytest.mark.parametrize(
    ("name", "real", "fakes", "fix"),
    [
        ("tmux", ("git", "bwrap"), {}, "apt install tmux"),
        ("git", ("tmux", "bwrap"), {"git": "echo git version 2.9.5"}, "2.38 or later: on Ubuntu, `sudo add-apt"),
        ("sandbox", ("tmux", "git"), {}, "apt install bubblewrap"),
    ],
)
def test_it_fails_without_what_every_fleet_needs(fleet, name, real, fakes, fix):
    only(fleet, *real, **fakes)
    found = examine(fleet, 1)
    assert [each for each, (mark, _) in found.items() if mark == "FAILED"] == [name] and fix in found[name][1]
    assert found["claude"][0] == "note" and "not on PATH" in found["claude"][1]
