"""A short version of scripts/chaos."""

import contextlib
import random

import pytest

from tests.support.chaos import Chaos
from tests.support.fleets import Fleet
from tests.support.outcomes import assert_same_outcome
from tests.support.scenarios import SCENARIOS


@pytest.mark.parametrize("name", ["dag", "worktree", "iterative", "autoresearch", "growing", "choosing", "checklist"])
def test_whatever_is_killed_a_fleet_comes_to_the_same_end(tmp_path, warm, name):
    parts = ("crew", "home", "signals")
    calm, shaken = (Fleet(*(tmp_path / each / part for part in parts), warm) for each in ("calm", "shaken"))
    with contextlib.closing(calm), contextlib.closing(shaken):
        for fleet in (calm, shaken):
            SCENARIOS[name].write(fleet)
        calm.run(code=int(name == "dag"))
        chaos = Chaos(shaken, calm, random.Random(name), most=4)
        chaos.run()
        assert chaos.kills
        assert_same_outcome(shaken, calm, chaos.kills["runner"])
