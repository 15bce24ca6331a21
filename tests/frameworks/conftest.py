"""Tests whose programs are too heavy for the ordinary suite. `make test-frameworks` runs them."""

import os

import pytest

from tests.support.desk import Desk
from tests.support.namespace import private_network

_PYTHON = os.environ.get("FRAMEWORKS_PYTHON")
_OFFLINE = {
    "ANTHROPIC_API_KEY": "dummy",
    "OPENAI_API_KEY": "dummy",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "HF_HUB_OFFLINE": "1",
}

collect_ignore_glob = [] if _PYTHON else ["test_*.py"]


@pytest.fixture
def python():
    """The interpreter that has the frameworks."""
    return os.path.abspath(_PYTHON)  # noqa: PTH100 - resolving the link would leave its environment


@pytest.fixture
async def desk(tmp_path):
    async with private_network() as network:
        found = Desk.at(tmp_path, network)
        found.env |= _OFFLINE
        yield found
