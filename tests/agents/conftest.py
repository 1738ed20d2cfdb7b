import pytest

from tests.agents.driver import Bench
from tests.support.agents import AGENTS, SLOW_AGENTS
from tests.support.model_server import ModelServer


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=AGENTS)
def agent(request, bench, server):
    """Each real CLI in turn, set up to use the scripted model."""
    agent = (AGENTS | SLOW_AGENTS)[request.param]
    bench.environ |= agent.set_up(bench.user, server)
    return agent
