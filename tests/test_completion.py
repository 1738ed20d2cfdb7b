"""Shell completion, asked for as bash's completion function asks."""

import pytest

from tests.support.command_line import call


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("fleet re", {"report", "reset", "resume", "relaunch-worker", "rewind"}),
        ("fleet status --w", {"--watch"}),
        ("fleet init ", {"dag", "worktree", "iterative", "autoresearch", "github"}),
        ("fleet demo --provider c", {"claude", "codex"}),
        ("fleet doc c", {"ckpt"}),
    ],
)
def test_commands_flags_and_their_values_complete(line, offers, tmp_path, monkeypatch):
    for name, value in {"_FLEET_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": line.count(" ")}.items():
        monkeypatch.setenv(name, str(value))
    assert set(call(cwd=tmp_path).out.split()) == offers
