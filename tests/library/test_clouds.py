"""The SDKs' clients for Bedrock, Vertex and Azure, wrapped, in a private network."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.bedrock import AWS, ORDERS, Bedrock
from tests.support.conversation import Conversation, results_in
from tests.support.desk import Desk
from tests.support.namespace import private_network
from tests.support.provider import plain_answer

PROGRAM = Path(__file__).parents[1] / "support" / "cloud_calls.py"


@pytest.mark.slow
async def test_each_is_optimised_and_priced_and_signs_what_it_sends(tmp_path):
    requests = {
        dialect: Conversation(dialect).run("curl localhost/orders", ORDERS).request()
        for dialect in ("anthropic", "openai-chat")
    }
    signed = []

    async def answer(request):
        signed.append(cloud.is_authentic(request, cloud.last.body))
        return plain_answer(request.path, cloud.last.body)

    async with private_network() as network:
        desk, cloud = Desk.at(tmp_path, network), await network.serve(Bedrock())
        cloud.handler, cloud.secrets["AKIAOTHER"] = answer, "other"
        command = (sys.executable, "-P", PROGRAM, cloud.url)
        done = await desk.run(*command, env=AWS, stdin=json.dumps(requests).encode())
        stats = (await desk.thinwire("stats", "--json")).json()

    assert done.status == 0, done.stderr
    *wrapped, original = cloud.requests
    assert [len(results_in(r.body)[0]) < len(ORDERS) for r in wrapped] == [True] * 8
    assert signed == [True] * 4 + [False] * 3 + [True] * 2  # only Bedrock's clients sign
    assert "AKIAOTHER" in wrapped[-1].headers["authorization"]
    assert not any("x-thinwire-session" in request.headers for request in wrapped)
    assert results_in(original.body) == [ORDERS]
    assert stats["requests"] == stats["priced_requests"] == 8


@pytest.mark.slow
async def test_wrapping_changes_no_url_or_header(tmp_path):
    """CI runs the same program on the oldest SDKs."""
    program = Path(__file__).parents[2] / ".ci" / "same_request.py"
    async with private_network() as network:
        sdks = ("anthropic", "openai", "google-genai")
        done = await Desk.at(tmp_path, network).run(sys.executable, "-P", program, *sdks)
    assert done.stdout.count("changes no URL") == len(sdks), done.stderr
