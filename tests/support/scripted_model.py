"""A mock provider that plays an agent's model: it calls tools by a script, then answers."""

import json
import re

from aiohttp import web

from tests.support.provider import Provider, event_stream
from thinwire.pipeline.wire.encodings import decode

FINAL = "The scripted answer."
_RECALL_PATH = re.compile(r"For the whole output, read (.+?\.txt)\]")


class ScriptedModel(Provider):
    """A step is a tool's name and its arguments, or a function from the last result to those."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = steps
        self.turns = []  # the requests that offered tools
        self.results = []  # of the tools, as the latest turn held them
        self.handler = self._answer

    async def _answer(self, request):
        dialect = next((d for end, d in _DIALECTS.items() if request.path.endswith(end)), None)
        if request.method != "POST" or dialect is None:
            return web.Response(status=426 if "upgrade" in request.headers else 404)
        encoding = request.headers.get("content-encoding", "")
        body = json.loads(decode(self.last.body, encoding, 1 << 30))
        read_results, reply = dialect
        step = None
        if body.get("tools") or request.path.endswith("/responses"):
            self.turns.append(self.last)
            self.results = [_text(result) for result in read_results(body)]
            step = next(iter(self.steps[len(self.results) :]), None)
            step = step(self.results[-1]) if callable(step) else step
        events = reply(body.get("model"), f"call_{len(self.results)}", step)
        return web.Response(body=event_stream(events), content_type="text/event-stream")


def marker_path(result):
    found = _RECALL_PATH.search(result)
    return found[1] if found else "/the-result-had-no-marker"


def _text(result):
    return result if isinstance(result, str) else "\n".join(p.get("text", "") for p in result)


def _messages_results(body):
    blocks = (b for m in body["messages"] if isinstance(m["content"], list) for b in m["content"])
    return [block["content"] for block in blocks if block["type"] == "tool_result"]


def _messages_reply(model, call_id, step):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": FINAL}
    if step:
        block = {"type": "tool_use", "id": call_id, "name": step[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}
    usage = {"input_tokens": 1000, "output_tokens": 5}
    message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "model": model}
    stop = {"stop_reason": "tool_use" if step else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses_results(body):
    return [item["output"] for item in body["input"] if "output" in item]


def _responses_reply(model, call_id, step):
    """Codex's models reach their tools from a script."""
    text = {"type": "output_text", "text": FINAL, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    if step and step[0].startswith("mcp__"):
        namespace, _, name = step[0].rpartition("__")
        call = {"namespace": namespace, "name": name, "arguments": json.dumps(step[1])}
        item = {"type": "function_call", "call_id": call_id} | call
    elif step:
        script = f"const r = await tools.{step[0]}({json.dumps(step[1])}); text(r.output ?? r);"
        item = {"type": "custom_tool_call", "call_id": call_id, "name": "exec", "input": script}
    usage = {"input_tokens": 1000, "output_tokens": 5, "total_tokens": 1005}
    response = {"id": f"resp_{call_id}", "model": model}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response | {"output": [item], "usage": usage}},
    ]


def _gemini_results(body):
    parts = (part for content in body["contents"] for part in content["parts"])
    answers = (part["functionResponse"]["response"] for part in parts if "functionResponse" in part)
    return [answer.get("output") or json.dumps(answer) for answer in answers]


def _gemini_reply(model, call_id, step):
    part = {"functionCall": {"name": step[0], "args": step[1]}} if step else {"text": FINAL}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 5, "totalTokenCount": 1005}
    return [{"candidates": [candidate], "usageMetadata": usage}]


_DIALECTS = {
    "/messages": (_messages_results, _messages_reply),
    "/responses": (_responses_results, _responses_reply),
    ":streamGenerateContent": (_gemini_results, _gemini_reply),
}
