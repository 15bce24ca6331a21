import json
import sys

import pytest
from aiohttp import web

from tests.support.conversation import DIALECTS, Conversation
from tests.support.logs import histories, read, replayed
from tests.support.samples import build_log, source
from thinwire.pipeline.tokens import count_tokens
from thinwire.store.errors import UserError


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "captured"


def only_file(folder):
    (path,) = folder.iterdir()
    return path


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_what_the_client_sent_comes_back_with_times_and_usage(start_gateway, folder, dialect):
    gateway = await start_gateway(capture=folder, replay_clock=True)
    conversation = Conversation(
        dialect, "Caf\u00e9 \ud83d", "5m" if dialect == "anthropic" else None
    )
    sent = []
    for number in range(20):
        conversation.run("make", build_log(40, f"unit{number}"))
        conversation.fields.pop("temperature", None)
        conversation.fields |= {"temperature": 1} if number % 2 else {}
        sent.append(conversation.request())
        await gateway.send(conversation, {"x-replay-seconds": str(60 * number)})

    (recording,), skipped = read(only_file(folder))

    turns = zip(recording.turns, histories(recording), strict=True)
    assert [turn.fields | {conversation.key: history} for turn, history in turns] == sent
    assert [turn.at for turn in recording.turns] == [60 * number for number in range(20)]
    assert {turn.usage.cache_read for turn in recording.turns} == {900}
    assert skipped == {}
    assert only_file(folder).stat().st_size < 2.5 * len(conversation.body())


async def test_no_credential_is_saved_and_the_file_is_private(start_gateway, folder):
    gateway = await start_gateway(capture=folder)
    server = {"type": "url", "name": "tickets", "authorization_token": "SECRET-1"}
    conversation = Conversation(mcp_servers=[server], api_key="SECRET-2")
    conversation.fields["tools"].append({"type": "mcp", "headers": {"x-key": "SECRET-3"}})
    conversation.path += "?key=SECRET-4"
    await gateway.send(conversation, {"x-api-key": "SECRET-5", "cookie": "SECRET-6"})

    path = only_file(folder)
    assert b"tickets" in path.read_bytes()
    assert b"SECRET" not in path.read_bytes()
    if sys.platform != "win32":
        assert (path.stat().st_mode | folder.stat().st_mode) & 0o077 == 0


SCHEMA = {"type": "object", "properties": {"api_key": {"type": "string"}, "headers": {}}}
SERVER = "https://ann:SECRET@tickets.test/s/SECRET/mcp?api_key=SECRET#SECRET"
MCP = {"type": "mcp", "server_label": "tickets", "server_url": SERVER, "new_kind_of_key": "SECRET"}
KEPT_MCP = {"type": "mcp", "server_label": "tickets", "server_url": "https://tickets.test"}
PICTURE = "https://files.test/a.png"
FIELDS = {
    "a router's keys": ({"aws_secret_access_key": "SECRET", "extra": {"k": ["SECRET"]}}, {}),
    "a server for Claude": (
        {"mcp_servers": [{"name": "tickets", "url": SERVER}]},
        {"mcp_servers": [{"name": "tickets", "url": "https://tickets.test"}]},
    ),
    "a server for GPT": ({"tools": [MCP]}, {"tools": [KEPT_MCP]}),
    "a server in a namespace": (
        {"tools": [{"name": "all", "tools": [MCP]}]},
        {"tools": [{"name": "all", "tools": [KEPT_MCP]}]},
    ),
    "a search service's key": (
        {"tools": [{"name": "find", "retrieval": {"authConfig": {"apiKeyString": "SECRET"}}}]},
        {"tools": [{"name": "find"}]},
    ),
    "tools that are no list": ({"tools": "SECRET"}, {"tools": None}),
    "a URL in a text": (
        {"instructions": "See (redis://:SECRET@db.test/0) or https://a.test/b?key=SECRET now."},
        {"instructions": "See (redis://db.test/0) or https://a.test/b now."},
    ),
    "a schema is data": ({"tools": [{"function": {"name": "f", "parameters": SCHEMA}}]}, None),
    "numbers and switches": ({"top_k": 5, "store": False}, None),
}
ENTRIES = {
    "tools that come later": (
        {"type": "additional_tools", "tools": [MCP]},
        {"type": "additional_tools", "tools": [KEPT_MCP]},
    ),
    "a signed link": (
        {"role": "user", "content": [{"type": "input_image", "image_url": f"{PICTURE}?s=SECRET"}]},
        {"role": "user", "content": [{"type": "input_image", "image_url": PICTURE}]},
    ),
    "a call is data": ({"type": "web_search_call", "action": {"url": f"{PICTURE}?q=1"}}, None),
    "a result is data": ({"type": "function_call_output", "output": f"{PICTURE}?q=1"}, None),
}


async def captured(start_gateway, folder, body):
    gateway = await start_gateway(capture=folder)
    await gateway.trace(await gateway.post("/v1/responses", body))
    assert b"SECRET" not in only_file(folder).read_bytes()
    return json.loads(only_file(folder).read_bytes())


@pytest.mark.parametrize(("sent", "kept"), FIELDS.values(), ids=list(FIELDS))
async def test_only_fields_that_are_known_to_be_safe_are_saved(start_gateway, folder, sent, kept):
    line = await captured(start_gateway, folder, {"input": "Hello."} | sent)
    assert line["changed"] == {"input": "Hello."} | (sent if kept is None else kept)


@pytest.mark.parametrize(("sent", "kept"), ENTRIES.values(), ids=list(ENTRIES))
async def test_a_history_loses_only_what_gives_access(start_gateway, folder, sent, kept):
    assert (await captured(start_gateway, folder, {"input": [sent]}))["added"] == [kept or sent]


async def test_capture_goes_on_after_a_crash_left_half_a_line(start_gateway, folder):
    gateway, conversation = await start_gateway(capture=folder), Conversation()
    await gateway.send(conversation)
    await gateway.send(conversation.chat())
    only_file(folder).write_bytes(only_file(folder).read_bytes()[:-30])
    await gateway.send(conversation.chat())

    (recording,), skipped = read(only_file(folder))
    assert [len(history) for history in histories(recording)] == [1, 5]
    assert skipped == {"a line that is not JSON": 1}


async def test_a_refused_request_is_not_billed_and_a_lost_line_is_noticed(
    start_gateway, folder, provider
):
    async def refuse(_):
        return web.json_response({}, status=529)

    gateway, conversation = await start_gateway(capture=folder), Conversation()
    for handler in (None, refuse, None, None, None):
        provider.handler = handler
        await gateway.send(conversation.chat())
    lines = only_file(folder).read_bytes().splitlines(keepends=True)
    only_file(folder).write_bytes(b"".join(lines[:3] + lines[4:]))

    (recording,), skipped = read(only_file(folder))
    assert [len(history) for history in histories(recording)] == [3, 7]
    assert set(skipped) == {
        "a request that the provider did not answer",
        "a request that builds on a missing line",
    }


async def test_usage_that_thinwire_had_lowered_is_not_taken_for_the_direct_bill(
    start_gateway, folder, provider
):
    async def count(_):
        tokens = 5000 + count_tokens(json.dumps(provider.last.json()).replace("\\n", "\n"))
        billed.append(tokens)
        return web.json_response({"usage": {"prompt_tokens": tokens, "completion_tokens": 1}})

    billed, provider.handler = [], count
    gateway, conversation = await start_gateway(capture=folder), Conversation("openai-chat")
    await gateway.send(conversation)
    for _ in range(3):
        await gateway.send(conversation.read("app.py", source()))

    report = replayed(folder)
    assert report.tokens == pytest.approx(sum(billed), abs=20)
    assert report.direct_tokens > report.tokens + 2 * count_tokens(source())


async def test_a_folder_that_cannot_be_made_is_named(start_gateway, folder):
    folder.touch()
    with pytest.raises(UserError, match="cannot capture to"):
        await start_gateway(capture=folder)
