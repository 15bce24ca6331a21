import json
import sys

import pytest
from aiohttp import web

from tests.support.conversation import DIALECTS, Conversation
from tests.support.logs import histories, read, replayed
from tests.support.samples import build_log, source
from thinwire.gateway.errors import UserError
from thinwire.pipeline.tokens import count_tokens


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
