"""`thinwire mcp` with the SDK's own client, and `thinwire recall`, alone and with a team."""

import json
import os
import re

import pytest
from aiohttp import web
from mcp import Client, StdioServerParameters

from tests.support.conversation import Conversation, results_in
from tests.support.gateway import THINWIRE, thinwire
from tests.support.samples import build_log
from thinwire.pipeline.rewrite.recall import recall_failed
from thinwire.pipeline.tokens import count_tokens

LOG = build_log(900)
TOOL = "mcp__thinwire__recall"
USERS = {"ada": "ada-token", "bo": "bo-token"}


def connect(mode="auto", **env):
    command, *arguments = (*THINWIRE, "mcp")
    server = StdioServerParameters(command=command, args=arguments, env=os.environ | env)
    return Client(server, mode=mode)


async def answer(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.content[0].text


async def problem(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def withhold(gateway, provider, headers=None):
    """Has the gateway cut a log. Returns the conversation, its trace and the marker's id."""
    conversation = Conversation().run("make", LOG)
    conversation.fields["tools"] = conversation.tools("Bash", TOOL)
    trace = await gateway.send(conversation, headers)
    (recall_id,) = re.findall(rf"call {TOOL} with id (\w+)", results_in(provider.last.body)[0])
    return conversation, trace, recall_id


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_definitions_are_small_and_read_only(mode):
    async with connect(mode) as client:
        tools = (await client.list_tools()).tools
        assert client.server_info.name == "thinwire"
        assert "no request has been traced" in await problem(client, "trace")
    assert [tool.name for tool in tools] == ["recall", "optimize", "stats", "trace"]
    assert all(tool.annotations.read_only_hint for tool in tools)
    sent = [t.model_dump(include={"name", "description", "input_schema"}) for t in tools]
    assert count_tokens(json.dumps(sent, separators=(",", ":"))) < 250


async def test_an_agent_follows_a_marker(gateway, provider):
    conversation, trace, recall_id = await withhold(gateway, provider)
    async with connect() as client:
        whole = await answer(client, "recall", id=recall_id, lines=None)
        part = await answer(client, "recall", id=recall_id, lines="301-302")
        found = await answer(client, "recall", id=recall_id, pattern=r"unit_300\.o")
        assert await answer(client, "recall", id=recall_id, pattern="absent") == "No line matches."
        stats = json.loads(await answer(client, "stats"))
        latest = json.loads(await answer(client, "trace"))
        named = json.loads(await answer(client, "trace", id=trace.id[:6]))

        assert recall_failed(await problem(client, "recall", id="0" * len(recall_id)), True)
        assert "not a recall id" in await problem(client, "recall", id="../config.toml")
        assert '"id": Field required' in await problem(client, "recall")
        assert '"line"' in await problem(client, "recall", id=recall_id, line=3)
        assert "no trace has the id" in await problem(client, "trace", id="f" * 13)
        assert "the tools are" in await problem(client, "purge")

    assert whole == LOG
    assert part == "".join(LOG.splitlines(keepends=True)[300:302])
    assert found == f"301:{LOG.splitlines()[300]}\n"
    assert (stats["requests"], stats["tokens_saved"]) == (1, trace.tokens_saved)
    assert latest == named
    assert (latest["id"], latest["outcome"]) == (trace.id, "optimized")

    later = await gateway.send(conversation.call(TOOL, {"id": recall_id}, whole))
    assert later.recalls == 1
    assert results_in(provider.last.body)[1] == LOG


async def test_optimize_takes_text_and_what_it_omits_can_be_recalled(tmp_path):
    (tmp_path / "private.txt").write_text("private")
    async with connect() as client:
        smaller = await answer(client, "optimize", text=LOG, max_tokens=1500)
        assert count_tokens(smaller) <= 1500
        assert "error: undefined reference" in smaller
        (recall_id,) = set(re.findall(r"recall tool with id (\w+)", smaller))
        assert await answer(client, "recall", id=recall_id) == LOG

        path = str(tmp_path / "private.txt")
        assert await answer(client, "optimize", text=path) == path
        assert '"path"' in await problem(client, "optimize", path=path)
        assert "unknown language" in await problem(client, "optimize", text="x", language="x")
        assert "tokens" in await problem(client, "optimize", text=LOG, max_tokens=1)


async def test_the_command_prints_a_part(gateway, provider):
    *_, recall_id = await withhold(gateway, provider)
    part = await thinwire("recall", recall_id, "--lines", "800-", "--pattern", "^Tests|^error")
    assert (part.status, part.stdout) == (0, "901:Tests: 41 passed, 1 failed\n")
    assert (await thinwire("recall", recall_id, "--pattern", "absent")).status == 1


@pytest.fixture
async def team(start_gateway, provider, tmp_path):
    """A gateway on which Ada has had a log cut, and a laptop that shares no file with it."""
    gateway = await start_gateway(users=USERS)
    _, trace, recall_id = await withhold(gateway, provider, {"x-thinwire-token": USERS["ada"]})
    laptop = {"THINWIRE_HOME": str(tmp_path / "laptop"), "THINWIRE_URL": gateway.url}
    return laptop, trace, recall_id


async def test_with_a_team_s_gateway_each_user_sees_their_own(team):
    laptop, trace, recall_id = team
    async with connect(**laptop, THINWIRE_TOKEN=USERS["ada"]) as ada:
        assert await answer(ada, "recall", id=recall_id) == LOG
        assert json.loads(await answer(ada, "stats"))["requests"] == 1
        assert json.loads(await answer(ada, "trace"))["id"] == trace.id
    async with connect(**laptop, THINWIRE_TOKEN=USERS["bo"]) as bo:
        assert "is gone" in await problem(bo, "recall", id=recall_id)
        assert json.loads(await answer(bo, "stats"))["requests"] == 0
        assert "no trace has the id" in await problem(bo, "trace", id=trace.id)
        assert "no request has been traced" in await problem(bo, "trace")


async def test_the_command_asks_a_team_s_gateway(team):
    laptop, _, recall_id = team
    fetched = await thinwire("recall", recall_id, env=laptop | {"THINWIRE_TOKEN": USERS["ada"]})
    assert (fetched.status, fetched.stdout) == (0, LOG)

    refused = await thinwire("recall", recall_id, env=laptop | {"THINWIRE_TOKEN": "stale"})
    assert refused.status == 2
    assert "THINWIRE_TOKEN" in refused.stderr


async def test_what_the_team_lacks_is_looked_for_on_this_machine(team):
    laptop, _, recall_id = team
    env = {"THINWIRE_URL": laptop["THINWIRE_URL"], "THINWIRE_TOKEN": USERS["bo"]}
    assert (await thinwire("recall", recall_id, env=env)).stdout == LOG


@pytest.mark.parametrize("status", [200, 302, 404])
async def test_a_server_that_is_no_gateway_is_not_believed_or_followed(provider, status):
    async def page(_):
        headers = {"Location": "/elsewhere"}
        return web.Response(status=status, text="Log in", content_type="text/html", headers=headers)

    provider.handler = page
    env = {"THINWIRE_URL": f"{provider.url}/t/secret"}
    finished = await thinwire("recall", "0" * 24, env=env)
    assert (finished.status, finished.stdout, len(provider.requests)) == (2, "", 1)
    assert "Check THINWIRE_URL" in finished.stderr
    assert "secret" not in finished.stderr
