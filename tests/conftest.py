import pytest
from hypothesis import settings

from tests.support.fleets import Fleet

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture
def make_fleet(tmp_path):
    """Makes fleets at paths below the test's folder. They share a home, and are killed afterwards."""
    made = []

    def make(path="crew"):
        made.append(Fleet(tmp_path / path, tmp_path / "home", tmp_path / f"signals-{len(made)}"))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def fleet(make_fleet):
    return make_fleet()
