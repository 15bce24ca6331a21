import io
import os
import signal
from contextlib import AsyncExitStack

import aiohttp
import pytest
from hypothesis import HealthCheck, settings

from tests.support.gateway import Running
from tests.support.provider import Provider
from thinwire.gateway.recording.log import make_logger
from thinwire.gateway.server import running
from thinwire.pipeline.engine import Engine
from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would each command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_auto_num_workers():
    """One more than the cores, since real clients spend much of their time waiting."""
    return (os.cpu_count() or 1) + 1


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a home of its own, and none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith("THINWIRE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("THINWIRE_HOME", str(tmp_path / "home"))
    return Home.at(tmp_path / "home")


@pytest.fixture
async def provider(aiohttp_server):
    mock = Provider()
    server = await aiohttp_server(mock.application())
    mock.url = f"http://127.0.0.1:{server.port}"
    return mock


@pytest.fixture
async def start_gateway(provider, home):
    """Starts a real gateway in this process, in front of the mock provider."""
    async with AsyncExitStack() as stack:

        async def start(make_engine=Engine, **chosen):
            log = io.StringIO()
            config = Settings(**{"port": 0, "upstream": provider.url} | chosen)
            gateway = await stack.enter_async_context(
                running(config, home, logger=make_logger(log), make_engine=make_engine)
            )
            client = await stack.enter_async_context(aiohttp.ClientSession(auto_decompress=False))
            return Running(gateway, client, log)

        yield start


@pytest.fixture
async def gateway(start_gateway):
    return await start_gateway()


@pytest.fixture
def redis_server(tmp_path_factory):
    from tests.support.redis import RedisServer

    server = RedisServer(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.stop()
