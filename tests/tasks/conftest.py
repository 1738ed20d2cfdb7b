import pytest

from tests.support.fake_host import FakeFleet
from tests.support.git import make_repository


@pytest.fixture
def make_fake(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    return lambda name="crew": FakeFleet(tmp_path.resolve() / name, monkeypatch)


@pytest.fixture
def fake(make_fake):
    return make_fake()


@pytest.fixture
def repo(tmp_path):
    return make_repository(tmp_path / "repo", {"notes": "start\n"})
