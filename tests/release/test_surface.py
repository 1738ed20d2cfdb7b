"""Every command, flag, key, field and exit code of a release is still there."""

import pytest

from tests.release import surface
from tests.release.frozen import RELEASES


@pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda path: path.name)
def test_the_released_surface_is_part_of_todays(release, fleet, tmp_path, warm):
    today = surface.commands(fleet) | surface.keys(fleet) | surface.exit_codes(fleet)
    today |= surface.fields(release, tmp_path, fleet.program, warm)
    released = (release / "surface.txt").read_text().splitlines()
    assert released and [line for line in released if line not in today] == []
