"""Gemini and the other hosts, through a real gateway, with their own SDKs where there is one."""

import json

import anthropic
import openai
import pytest
from aiohttp import web
from google import genai
from google.genai import errors, types

from tests.support.conversation import Conversation, results_in
from tests.support.provider import ANSWER, event_stream
from tests.support.samples import build_log, padded_json, source
from thinwire.pipeline.usage import Usage

MODEL = "gemini-4-argon"
USAGE = {"promptTokenCount": 1000, "cachedContentTokenCount": 900, "candidatesTokenCount": 5}


def reply(*parts, usage=USAGE):
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage}


async def as_gemini(request):
    if request.path.endswith(":countTokens"):
        return web.json_response({"totalTokens": 7})
    done = reply({"text": ANSWER})
    if request.path.endswith(":generateContent"):
        return web.json_response(done)
    events = [reply({"text": ""}, usage={"promptTokenCount": 1000}), done]
    if "v1internal" in request.path:
        events = [{"response": event} for event in events]
    if request.query.get("alt") != "sse":
        return web.json_response(events)
    body = event_stream(events).replace(b"\n", b"\r\n")
    return web.Response(body=body, content_type="text/event-stream")


def connect(url):
    options = types.HttpOptions(base_url=url, retry_options=types.HttpRetryOptions(attempts=1))
    return genai.Client(api_key="key", vertexai=False, http_options=options).aio


def turn(*calls):
    """Parallel calls without ids, each a name, its arguments and its output."""
    asked = [{"functionCall": {"name": name, "args": args}} for name, args, _ in calls]
    asked[0]["thoughtSignature"] = "-vv8_f7_"
    answered = [{"functionResponse": {"name": n, "response": {"output": o}}} for n, _, o in calls]
    return [{"role": "model", "parts": asked}, {"role": "user", "parts": answered}]


def shell(command, output):
    return "run_shell_command", {"command": command}, output


def outputs(request):
    parts = (part for content in request["contents"] for part in content["parts"])
    results = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
    return [text for result in results for text in result.values()]


OPENING = [{"role": "user", "parts": [{"text": "Fix the build."}]}]
ORDERS = OPENING + turn(shell("curl localhost/orders", padded_json()))


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
async def test_gemini(gateway, provider, stream):
    provider.handler = as_gemini
    async with connect(gateway.url) as client:
        if stream:
            chunks = await client.models.generate_content_stream(model=MODEL, contents=ORDERS)
            answer = [chunk async for chunk in chunks][-1]
        else:
            answer = await client.models.generate_content(model=MODEL, contents=ORDERS)
    trace = await gateway.trace(answer.sdk_http_response)

    assert answer.text == ANSWER
    assert provider.last.headers["x-goog-api-key"] == "key"
    assert (trace.dialect, trace.model, trace.outcome) == ("gemini", MODEL, "optimized")
    assert trace.usage == Usage(input=100, cache_read=900, output=5)
    assert trace.cost_usd == pytest.approx((100 * 4 + 900 * 0.2 + 5 * 20) / 1e6)
    assert provider.last.json()["contents"][:2] == ORDERS[:2]
    assert len(outputs(provider.last.json())[0]) < len(padded_json())


async def test_gemini_s_own_tool_loop(gateway, provider):
    def list_orders() -> str:
        return padded_json()

    async def call_then_answer(request):
        if len(provider.requests) > 1:
            return await as_gemini(request)
        call = {"functionCall": {"name": "list_orders", "args": {}}, "thoughtSignature": "c2ln"}
        return web.json_response(reply(call))

    provider.handler = call_then_answer
    async with connect(gateway.url) as client:
        chat = client.chats.create(model=MODEL, config={"tools": [list_orders]})
        await chat.send_message("How many orders?")
        first = provider.last.json()
        await chat.send_message("And now?")

    assert first["contents"][1]["parts"][0]["thoughtSignature"] == "c2ln"
    assert len(outputs(first)[0]) < len(padded_json())
    assert provider.last.json()["contents"][:3] == first["contents"]


async def test_of_two_parallel_calls_the_log_is_cut_and_the_source_is_not(start_gateway, provider):
    provider.handler = as_gemini
    gateway = await start_gateway(recall="file")
    # A file that looks just like a log: only its call tells them apart.
    file, log = build_log(name="fixture"), build_log()
    contents = OPENING + turn(shell("cat expected.txt", file), shell("make", log))
    tools = [{"function_declarations": [{"name": "run_shell_command"}]}]
    async with connect(gateway.url) as client:
        await client.models.generate_content(
            model=MODEL, contents=contents, config={"tools": tools}
        )

    sent_file, sent_log = outputs(provider.last.json())
    assert sent_file == file
    assert "omitted" in sent_log


async def test_counting_repeats_forms_and_records_none(gateway, provider):
    provider.handler = as_gemini
    longer = ORDERS + turn(shell("curl localhost/users", padded_json(name="user")))
    async with connect(gateway.url) as client:
        await client.models.generate_content(model=MODEL, contents=ORDERS)
        (form,) = outputs(provider.last.json())
        counted = await client.models.count_tokens(model=MODEL, contents=longer)

    assert counted.total_tokens == 7
    assert outputs(provider.last.json()) == [form, padded_json(name="user")]
    assert form != padded_json()


async def test_gemini_s_sdk_shows_our_error(start_gateway, provider):
    gateway = await start_gateway()
    async with connect(gateway.url) as client:
        with pytest.raises(errors.ClientError) as error:
            await client.models.generate_content(
                model=MODEL,
                contents="Hi",
                config={"http_options": {"headers": {"origin": "null"}}},
            )
    assert (error.value.code, error.value.status) == (403, "PERMISSION_DENIED")
    assert error.value.message.startswith("thinwire: ")


async def test_gemini_streamed_as_an_array(gateway, provider):
    provider.handler = as_gemini
    path = f"/v1beta/models/{MODEL}:streamGenerateContent?key=secret"
    trace = await gateway.trace(await gateway.post(path, {"contents": ORDERS}))
    assert provider.last.raw_path == path
    assert trace.usage == Usage(input=100, cache_read=900, output=5)
    assert "secret" not in trace.model_dump_json() + gateway.log.getvalue()


async def test_code_assist_s_wrapper(gateway, provider):
    provider.handler = as_gemini
    read = ("read_file", {"file_path": "a.py"}, source())
    contents = OPENING + turn(read)
    for history in (contents, contents + turn(read)):
        body = {"model": MODEL, "project": "p", "request": {"contents": history, "session_id": "s"}}
        response = await gateway.post("/v1internal:streamGenerateContent?alt=sse", body)
    trace = await gateway.trace(response)

    first, second = outputs(provider.last.json()["request"])
    assert first == source()
    assert len(second) < len(first) / 10
    assert (trace.model, trace.usage) == (MODEL, Usage(input=100, cache_read=900, output=5))


async def check(gateway, provider, raw, path, model):
    trace = await gateway.trace(raw)
    assert provider.last.raw_path == path
    assert (trace.model, trace.outcome) == (model, "optimized")
    assert trace.usage == Usage(input=10, cache_read=900, cache_write=90, output=5)
    assert trace.cost_usd > 0
    assert len(results_in(provider.last.body)[0]) < len(padded_json())


def orders(dialect, **fields):
    return Conversation(dialect, **fields).run("curl localhost/orders", padded_json()).request()


async def test_azure(start_gateway, provider):
    gateway = await start_gateway(aliases={"prod": "gpt-6.2-sol"})
    endpoint = f"{gateway.url}/u/azure"
    async with openai.AsyncAzureOpenAI(
        azure_endpoint=endpoint, api_key="k", api_version="1"
    ) as sdk:
        raw = await sdk.chat.completions.with_raw_response.create(
            **orders("openai-chat", model="prod")
        )
    assert provider.last.headers["api-key"] == "k"
    await check(
        gateway, provider, raw, "/openai/deployments/prod/chat/completions?api-version=1", "prod"
    )


async def test_claude_on_vertex(gateway, provider):
    base = f"{gateway.url}/u/vertex/v1"
    where = {"project_id": "p", "region": "global", "base_url": base, "access_token": "ya29.x"}
    async with anthropic.AsyncAnthropicVertex(**where) as sdk:
        raw = await sdk.messages.with_raw_response.create(**orders("anthropic"))
    path = "/v1/projects/p/locations/global/publishers/anthropic/models/claude-opus-5-5:rawPredict"
    await check(gateway, provider, raw, path, "claude-opus-5-5")


async def test_claude_on_bedrock_with_an_api_key(gateway, provider):
    model = "us.anthropic.claude-opus-5-5-v1:0"
    where = {"base_url": f"{gateway.url}/u/aws", "api_key": "ABSKx", "aws_region": "us-east-1"}
    async with anthropic.AsyncAnthropicBedrock(**where) as sdk:
        raw = await sdk.messages.with_raw_response.create(**orders("anthropic", model=model))
    assert "cache_control" not in provider.last.json()  # Bedrock rejects a top-level mark
    await check(gateway, provider, raw, f"/model/{model}/invoke", model)


async def test_a_signed_request_goes_as_it_came_and_its_usage_is_read(gateway, provider):
    body = json.dumps(orders("anthropic")).encode()
    response = await gateway.post("/model/m/invoke", body, {"Authorization": "AWS4-HMAC-SHA256 x"})
    assert provider.last.body == body
    assert (await gateway.trace(response)).usage.cache_read == 900


async def test_ollama_s_native_chat(gateway, provider):
    async def as_ollama(_):
        lines = b'{"done":false}\n{"done":true,"prompt_eval_count":26,"eval_count":5}\n'
        return web.Response(body=lines, content_type="application/x-ndjson")

    provider.handler = as_ollama
    call = {"function": {"name": "bash", "arguments": {"command": "curl localhost/orders"}}}
    messages = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_name": "bash", "content": padded_json()},
    ]
    response = await gateway.post("/api/chat", {"model": "mine:8b", "messages": messages})
    trace = await gateway.trace(response)
    assert (trace.outcome, trace.usage) == ("optimized", Usage(input=26, output=5))
    assert trace.cost_usd is None
