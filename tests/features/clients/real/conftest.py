import pytest

from tests.support.desk import Desk
from tests.support.namespace import private_network


@pytest.fixture
async def desk(tmp_path):
    async with private_network() as network:
        yield Desk.at(tmp_path, network)
