"""The official SDKs work through the gateway, and their usage is read."""

import anthropic
import openai
import pytest

from tests.support.conversation import Conversation, results_in
from tests.support.provider import ANSWER
from tests.support.samples import padded_json
from thinwire.pipeline.usage import Usage

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def request(dialect):
    return Conversation(dialect).run("curl localhost/orders", padded_json()).request()


async def check(gateway, provider, raw):
    trace = await gateway.trace(raw)
    assert trace.outcome == "optimized"
    assert trace.usage == Usage(input=10, cache_read=900, cache_write=90, output=5)
    assert len(results_in(provider.last.body)[0]) < len(padded_json())


async def test_messages(gateway, provider, stream):
    async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key="key") as client:
        create = client.messages.with_raw_response.create
        raw = await create(**request("anthropic"), stream=stream)
        reply = await parsed(raw)
        if stream:
            text = "".join([e.delta.text async for e in reply if e.type == "content_block_delta"])
        else:
            text = reply.content[0].text
    assert text == ANSWER
    assert provider.last.headers["authorization"] == "Bearer key"
    await check(gateway, provider, raw)


async def test_responses(gateway, provider, stream):
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="key") as client:
        create = client.responses.with_raw_response.create
        raw = await create(**request("openai-responses"), stream=stream)
        reply = await parsed(raw)
        if stream:
            reply = [event async for event in reply][-1].response
    assert reply.output_text == ANSWER
    await check(gateway, provider, raw)


async def test_chat_completions(gateway, provider, stream):
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="key") as client:
        create = client.chat.completions.with_raw_response.create
        raw = await create(**request("openai-chat"), stream=stream)
        reply = await parsed(raw)
        if stream:
            text = "".join([c.choices[0].delta.content async for c in reply if c.choices])
        else:
            text = reply.choices[0].message.content
    assert text == ANSWER
    await check(gateway, provider, raw)


async def parsed(raw):
    """The two SDKs differ in whether `parse` is a coroutine."""
    reply = raw.parse()
    return await reply if hasattr(reply, "__await__") else reply
