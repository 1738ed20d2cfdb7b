"""The first release's step keys do not say what the gate was given, and still count only for the same gate."""

import contextlib
import json

import pytest

from tests.release.frozen import RELEASES, json_of, thaw


@pytest.mark.parametrize("config", [{"pass_env": ["SIGNALS", "LANG"]}, {"copy": ["local.cfg", "*.env"]}], ids=str)
def test_a_stored_pass_does_not_count_once_the_gate_is_given_more(tmp_path, warm, config):
    with contextlib.closing(thaw(RELEASES / "caa523b/worktree-finished.toml", tmp_path, warm)) as fleet:
        plan, earlier = json.loads((fleet.root / "fleet.json").read_text()), len(fleet.signalled("starts"))
        fleet.write("fleet.json", json.dumps(plan | {"config": plan["config"] | config}))
        assert not json_of(fleet, "merge")["applied"]
        for _ in range(2):
            fleet("merge", "--apply", "--yes")
        started = [line.split()[0] for line in fleet.signalled("starts")[earlier:]]
    assert [job for job in started if job != "check"] == ["gate"]
