import pytest

from fleet.github.account import Account
from fleet.github.client import Client
from tests.support.github import REPOSITORY, TOKEN, GitHub


@pytest.fixture
def hub(tmp_path):
    with GitHub(tmp_path / "hub") as hub:
        yield hub


@pytest.fixture
def elsewhere(tmp_path):
    """Another server, which must never see the token."""
    with GitHub(tmp_path / "elsewhere") as other:
        yield other


@pytest.fixture
def client(hub):
    return Client(Account(hub.api, REPOSITORY, TOKEN, "GH_TOKEN"), print)
