"""The first release's step keys do not say what the gate was given, and still count only for the same gate."""

import contextlib
import json

import pytest

from fleet.base.layout import Layout
from fleet.engine.journal import Journal
from fleet.spec.load import load
from fleet.tasks.gate_digest import first_run_name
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


def test_a_stored_pass_still_counts_if_grants_come_to_be_worded_otherwise(tmp_path, warm):
    with contextlib.closing(thaw(RELEASES / "caa523b/worktree-finished.toml", tmp_path, warm)) as fleet:
        plan, state = load(fleet.root, cwd=fleet.root), Journal(Layout(fleet.root).journal).state
        stored = next(key for key in reversed(state.series) if "/_gate-" in key)
        state.launch = state.launch._replace(grants=["The gate may read SIGNALS"])  # as a later launch might put it
        path, name = stored.split("/")
        assert first_run_name(plan, state, path) == name
