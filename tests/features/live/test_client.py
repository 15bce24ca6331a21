"""The refresh is checked with what the real Claude Code sends."""

import pytest

from tests.support.desk import Desk
from tests.support.namespace import private_network
from thinwire.features.live.checks import CLIENT_BETAS, CLIENT_FIELDS


@pytest.mark.slow
async def test_the_fields_and_betas_are_the_clients(tmp_path):
    async with private_network() as network:
        desk = Desk.at(tmp_path, network)
        model, claude = await desk.model(), desk.install("claude")
        env = {"ANTHROPIC_BASE_URL": model.url}
        await desk.run(claude, "-p", "Say hello.", "--model", "claude-opus-5-5", env=env)
    sent = model.turns[-1]
    prompt = ("model", "max_tokens", "system", "tools", "messages")
    fields = {name: value for name, value in sent.json().items() if name not in prompt}
    assert sent.headers["anthropic-beta"].split(",") == list(CLIENT_BETAS)
    assert fields | {"metadata": CLIENT_FIELDS["metadata"]} == CLIENT_FIELDS
