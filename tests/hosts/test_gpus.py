"""On a stand-in for the NVIDIA driver's files: no test here has a GPU."""

import pytest

from fleet.base.errors import FleetError
from fleet.sandbox.system import select_gpus
from tests.support.git import write

DEVICES = ["/dev/dri", "/dev/nvidia-uvm", "/dev/nvidia1", "/dev/nvidia10", "/dev/nvidiactl"]
COMMON = ["/dev/nvidia-uvm", "/dev/nvidiactl"]


def test_a_job_gets_the_cards_that_it_was_given_and_no_other(tmp_path):
    for bus, minor in (("01", 0), ("17", 10), ("a3", 1)):  # the first is not passed into this container
        facts = f"Model: \t\t NVIDIA H100\nGPU UUID: \t GPU-{bus}-x\nDevice Minor: \t {minor}\n"
        write(tmp_path, {f"driver/nvidia/gpus/0000:{bus}:00.0/information": facts})
    assert select_gpus(["0"], DEVICES, tmp_path) == ([*COMMON, "/dev/nvidia10"], ["GPU-17-x"])
    assert select_gpus(["GPU-a3"], DEVICES, tmp_path) == ([*COMMON, "/dev/nvidia1"], ["GPU-a3-x"])
    with pytest.raises(FleetError, match="no NVIDIA GPU '2'"):
        select_gpus(["2"], DEVICES, tmp_path)


def test_another_makers_gpus_are_not_told_apart(tmp_path):
    assert select_gpus(["1"], ["/dev/dri", "/dev/kfd"], tmp_path) == (["/dev/dri", "/dev/kfd"], ["1"])
