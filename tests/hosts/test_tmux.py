import contextlib

import pytest

from fleet.base.errors import FleetError
from fleet.hosts.tmux import TmuxHost
from fleet.runner.job import JobFolder


def test_a_runner_that_cannot_boot_says_why(tmp_path):
    class Broken(TmuxHost):
        _program = "fleet.missing"

    with contextlib.closing(Broken(tmp_path)) as host, pytest.raises(FleetError, match="No module named fleet"):
        host.start(JobFolder(tmp_path), "a")
