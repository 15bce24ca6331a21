"""The manual's recipes, run as they are printed, and LangChain under `exec`."""

import json
import re
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.conversation import results_in
from tests.support.desk import LOG
from tests.support.provider import ANSWER, Provider, event_stream

MANUAL = (Path(__file__).parents[2] / "docs" / "library.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"^### (.*)\n(?s:.*?)```python\n((?s:.*?))```", MANUAL, re.MULTILINE))
BUILD = '''
def build(command: str) -> str:
    """Run a build command."""
    return open("output.data").read()
'''


class Builder(Provider):
    """It builds, recalls what was withheld of the log, and answers."""

    def __init__(self):
        super().__init__()
        self.handler = self._answer

    async def _answer(self, request):
        results, call = results_in(self.last.body), None
        if not results:
            call = "build", {"command": "make"}
        elif len(results) == 1:
            call = "thinwire_recall", {"id": re.search(r"with id (\w+)", results[0])[1]}
        reply = next(reply for end, reply in REPLIES.items() if request.path.endswith(end))
        model, call_id = self.last.json()["model"], f"call_{len(results)}"
        whole = {"id": f"reply_{len(results)}", "model": model} | reply(call_id, call)
        if self.last.json().get("stream"):
            return web.Response(
                body=event_stream(streamed(whole)), content_type="text/event-stream"
            )
        return web.json_response(whole)


def message(call_id, call):
    block = {"type": "text", "text": ANSWER}
    if call:
        block = {"type": "tool_use", "id": call_id, "name": call[0], "input": call[1]}
    reply = {"type": "message", "role": "assistant", "content": [block]}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return reply | stop | {"usage": {"input_tokens": 1000, "output_tokens": 5}}


def streamed(reply):
    """Pydantic AI streams from Anthropic whenever a reply could be long."""
    (block,) = reply["content"]
    delta = {"type": "text_delta", "text": ""}
    if "input" in block:
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        block = block | {"input": {}}
    stop = {"stop_reason": reply["stop_reason"]}
    return [
        {"type": "message_start", "message": reply | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": reply["usage"]},
        {"type": "message_stop"},
    ]


def response(call_id, call):
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    if call:
        item = {"type": "function_call", "call_id": call_id, "name": call[0]}
        item["arguments"] = json.dumps(call[1])
    usage = {"input_tokens": 1000, "output_tokens": 5, "total_tokens": 1005}
    return {"object": "response", "output": [item | {"status": "completed"}], "usage": usage}


def completion(call_id, call):
    said = {"role": "assistant", "content": None if call else ANSWER}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        said["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
    choice = {"index": 0, "message": said, "finish_reason": "tool_calls" if call else "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 5, "total_tokens": 1005}
    return {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


REPLIES = {"/messages": message, "/responses": response, "/chat/completions": completion}


NAMES = ["OpenAI Agents SDK", "Pydantic AI", "LangChain", "LangChain with Claude", "LiteLLM"]


@pytest.mark.parametrize("name", NAMES)
async def test_a_recipe_cuts_recalls_and_is_priced(name, desk, python):
    model = await desk.network.serve(Builder())
    urls = {"ANTHROPIC_BASE_URL": model.url, "OPENAI_BASE_URL": f"{model.url}/v1"}

    done = await desk.run(python, "-c", BUILD + RECIPES[name], env=urls)

    assert (done.status, done.stdout.strip()) == (0, ANSWER), done.stderr
    cut, recalled = results_in(model.last.body)
    assert len(cut) < len(LOG) / 2 and recalled == LOG
    stats = (await desk.thinwire("stats", "--json")).json()
    assert (stats["requests"], stats["priced_requests"], stats["recalls"]) == (3, 3, 1)


async def test_langchains_streams_are_priced_under_exec(desk, python):
    async def stream(_):
        chunk = {"id": "1", "object": "chat.completion.chunk", "model": "gpt-5.5"}
        choice = {"index": 0, "delta": {"content": ANSWER}, "finish_reason": "stop"}
        events = [chunk | {"choices": [choice]}]
        if model.last.json().get("stream_options") == {"include_usage": True}:
            events.append(chunk | completion("", None) | {"choices": []})
        return web.Response(
            body=event_stream([*events, "[DONE]"]), content_type="text/event-stream"
        )

    model = await desk.network.serve(Provider())
    model.handler = stream
    program = "import langchain_openai as l; list(l.ChatOpenAI(model='gpt-5.5').stream('Hello.'))"

    done = await desk.exec(model, python, "-c", program)

    assert done.status == 0, done.stderr
    assert (await desk.thinwire("stats", "--json")).json()["cost_usd"] > 0
