"""Whatever is billed is priced once, with the real SDKs, through the gateway and under `wrap`."""

import asyncio
import json
from types import SimpleNamespace

import anthropic
import openai
import pytest
from aiohttp import web
from google import genai

from thinwire import wrap
from thinwire.pipeline.charges import Totals

USAGE = {"input_tokens": 100_000, "output_tokens": 10_000, "total_tokens": 110_000}
QUEUED = {"id": "resp_1", "object": "response", "model": "gpt-5", "status": "queued", "output": []}
DONE = QUEUED | {"status": "completed", "usage": USAGE}
GPT_USD, GEMINI_USD = 0.225, 0.055  # for those tokens, on gpt-5 and gemini-2.5-flash
GEMINI = "gemini-2.5-flash"
GENERATED = {
    "modelVersion": GEMINI,
    "usageMetadata": {"promptTokenCount": 100_000, "candidatesTokenCount": 10_000},
}


@pytest.fixture(params=["gateway", "wrap"])
async def way(request, start_gateway, provider):
    """The SDKs' clients, the provider's `replies` by the end of a path, and the stored traces."""
    gateway, replies = await start_gateway(), {}
    url, adapt = (provider.url, wrap) if request.param == "wrap" else (gateway.url, lambda c: c)

    async def answer(asked):
        reply = next(reply for end, reply in replies.items() if asked.path.endswith(end))
        if isinstance(reply, list):
            lines = "\n".join(map(json.dumps, reply)).encode()
            return web.Response(body=lines, content_type="application/binary")
        if isinstance(reply, tuple):
            events = "".join(f"data: {json.dumps(event)}\n\n" for event in reply)
            return web.Response(text=events, content_type="text/event-stream")
        return web.json_response(reply)

    async def traces():
        await gateway.gateway.settled()
        return sorted(gateway.gateway.storage.traces.latest(99), key=lambda trace: trace.at)

    async def spent():
        return Totals.of(await traces()).cost_usd

    provider.handler = answer
    google = adapt(genai.Client(api_key="k", http_options={"base_url": url}))
    async with (
        adapt(openai.AsyncOpenAI(api_key="k", base_url=f"{url}/v1")) as gpt,
        adapt(anthropic.AsyncAnthropic(api_key="k", base_url=url)) as claude,
        google.aio as gemini,
    ):
        clients = {"gpt": gpt, "claude": claude, "gemini": gemini}
        yield SimpleNamespace(**clients, url=url, replies=replies, traces=traces, spent=spent)


async def test_a_background_response_is_priced_once_by_any_replica(way, start_gateway):
    way.replies |= {"/responses": QUEUED, "/resp_1": QUEUED}
    await way.gpt.responses.create(model="gpt-5", input="Go", background=True, service_tier="flex")
    await way.gpt.responses.retrieve("resp_1")
    assert all("still running" in trace.cost_reason for trace in await way.traces())

    way.replies["/resp_1"] = DONE
    for _ in range(2):
        await way.gpt.responses.retrieve("resp_1")
    first, _, priced, again = await way.traces()
    other = await start_gateway()
    await other.trace(await other.client.get(f"{other.url}/v1/responses/resp_1"))

    totals = Totals.of(await way.traces())
    assert (totals.cost_usd, totals.unpriced_turns) == (pytest.approx(GPT_USD / 2), 0)
    assert priced.conversation == first.conversation and "earlier request" in again.cost_reason


async def test_a_chain_is_one_conversation_and_fetching_it_costs_nothing(way):
    previous = None
    for number in range(3):
        way.replies["/responses"] = DONE | {"id": f"resp_{number}"}
        reply = await way.gpt.responses.create(
            model="gpt-5", input=f"Step {number}", previous_response_id=previous
        )
        previous = reply.id
    way.replies["/resp_1"] = DONE
    await way.gpt.responses.retrieve("resp_1")

    assert len({trace.conversation for trace in (await way.traces())[:3]}) == 1
    assert await way.spent() == pytest.approx(3 * GPT_USD)


async def test_a_stream_that_broke_off_is_priced_when_it_is_fetched(way):
    begun = {"type": "response.created", "response": QUEUED | {"usage": None}}
    way.replies |= {"/responses": (begun,), "/resp_1": DONE}
    async for _ in await way.gpt.responses.create(model="gpt-5", input="Go", stream=True):
        pass
    await way.gpt.responses.retrieve("resp_1")

    first, fetched = await way.traces()
    assert (fetched.cost_usd, fetched.conversation) == (pytest.approx(GPT_USD), first.conversation)


async def test_compaction_and_embeddings_are_priced_and_other_routes_say_why_not(way):
    way.replies |= {
        "/compact": {"id": "c", "object": "response.compaction", "output": [], "usage": USAGE},
        "/embeddings": {"data": [{"embedding": [1.0]}], "usage": {"prompt_tokens": 10**6}},
        "/generations": {"created": 1, "data": []},
        "/input_tokens": {"input_tokens": 9},
    }
    await way.gpt.responses.compact(model="gpt-5", input="Go")
    await way.gpt.embeddings.create(model="text-embedding-3-small", input="Go")
    await way.gpt.images.generate(prompt="A cat")
    await way.gpt.responses.input_tokens.count(model="gpt-5", input="Go")

    compacted, embedded, drawn, counted = await way.traces()
    assert (compacted.cost_usd, embedded.cost_usd) == pytest.approx((GPT_USD, 0.02))
    assert "does not price this route" in drawn.cost_reason and "free" in counted.cost_reason


@pytest.mark.filterwarnings("ignore:.*experimental")
async def test_interactions_are_priced_whole_streamed_and_fetched(way):
    usage = {"total_input_tokens": 100_000, "total_output_tokens": 4000}
    done = {"status": "completed", "usage": usage | {"total_thought_tokens": 6000}}
    create = way.gemini.interactions.create
    way.replies["/interactions"] = done | {"id": "a"}
    await create(model=GEMINI, input="Go")
    last = {"event_type": "interaction.completed", "interaction": done | {"id": "b"}}
    way.replies["/interactions"] = (last,)
    async for _ in await create(model=GEMINI, input="On", previous_interaction_id="a", stream=True):
        pass
    way.replies["/interactions"] = {"id": "c", "status": "in_progress"}
    await create(model=GEMINI, input="On", previous_interaction_id="b", background=True)
    for name in "abcc":
        way.replies[f"/interactions/{name}"] = done | {"id": name}
        await way.gemini.interactions.get(name)

    priced = [trace for trace in await way.traces() if trace.cost_usd]
    assert [trace.cost_usd for trace in priced] == pytest.approx([GEMINI_USD] * 3)
    assert len({trace.conversation for trace in priced}) == 1 and priced[0].conversation


async def test_each_of_claudes_results_is_priced_once_at_the_batch_price(way):
    message = {"type": "message", "model": "claude-haiku-4-5", "content": [], "usage": USAGE}
    lines = [{"custom_id": n, "result": {"type": "succeeded", "message": message}} for n in "abc"]
    lines.append({"custom_id": "d", "result": {"type": "expired"}})
    results = f"{way.url}/v1/messages/batches/b1/results"
    way.replies["/b1"] = {"id": "b1", "type": "message_batch", "results_url": results}

    for downloaded in (lines[:1], lines[::-1], lines):
        way.replies["/results"] = downloaded
        async for _ in await way.claude.messages.batches.results("b1"):
            pass

    assert await way.spent() == pytest.approx(3 * 0.15 / 2)


@pytest.mark.parametrize("order", ["sum, file", "file, sum"])
async def test_openais_batch_counts_by_its_sum_or_by_its_file(way, order):
    lines = [{"custom_id": n, "response": {"status_code": 200, "body": DONE}} for n in "ab"]
    batch = {"id": "b1", "object": "batch", "model": "gpt-5", "status": "completed"}
    batch |= {"output_file_id": "file-1", "usage": {name: 2 * n for name, n in USAGE.items()}}
    way.replies |= {"/b1": batch, "/content": lines}

    for step in order.split(", ") * 2:
        await (
            way.gpt.files.content("file-1") if step == "file" else way.gpt.batches.retrieve("b1")
        )
        assert await way.spent() == pytest.approx(GPT_USD)


async def test_geminis_batches_are_priced_inline_and_from_a_file(way):
    inline = {"inlinedResponses": {"inlinedResponses": [{"response": GENERATED}] * 2}}
    way.replies |= {
        "/b1": {"name": "batches/b1", "metadata": {"output": inline}},
        "/b2": {"name": "batches/b2", "metadata": {"output": {"responsesFile": "files/out"}}},
        ":download": [{"key": key, "response": GENERATED} for key in "ab"],
    }
    for _ in range(2):
        await way.gemini.batches.get(name="batches/b1")
        batch = await way.gemini.batches.get(name="batches/b2")
        await way.gemini.files.download(file=batch.dest.file_name)

    assert await way.spent() == pytest.approx(4 * GEMINI_USD / 2)


async def test_replicas_that_race_price_it_once_and_its_estimate_goes(
    start_gateway, provider, redis_server
):
    async def answer(asked):
        return web.json_response(QUEUED if asked.method == "POST" else DONE)

    async def fetch(replica):
        return await replica.trace(await replica.client.get(f"{replica.url}/v1/responses/resp_1"))

    provider.handler = answer
    replicas = [await start_gateway(store=redis_server.url, budget_usd_per_day=9) for _ in "ab"]
    asked = {"model": "gpt-5", "input": "Go", "background": True}
    begun = await replicas[0].trace(await replicas[0].post("/v1/responses", asked))

    totals = Totals.of([begun, *await asyncio.gather(*map(fetch, replicas * 3))])

    assert begun.estimated_usd > 0
    assert (totals.cost_usd, totals.estimated_usd) == pytest.approx((GPT_USD, 0))
