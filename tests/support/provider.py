"""A mock provider: it keeps what it receives, and answers in the dialect of the path."""

import json
from dataclasses import dataclass

from aiohttp import web

ANSWER = "Done."


@dataclass
class Received:
    method: str
    raw_path: str
    headers: object
    raw_headers: tuple
    body: bytes

    def json(self):
        return json.loads(self.body)


class Provider:
    """Set `handler` to answer in another way, or `extra` to add fields to a plain reply."""

    def __init__(self):
        self.url = ""
        self.requests = []
        self.handler = None
        self.extra = {}

    @property
    def last(self):
        return self.requests[-1]

    def application(self):
        app = web.Application(client_max_size=2**30, handler_args={"auto_decompress": False})
        app.router.add_route("*", r"/{path:[\s\S]*}", self._handle)
        return app

    async def _handle(self, request):
        body = await request.read()
        self.requests.append(
            Received(request.method, request.raw_path, request.headers, request.raw_headers, body)
        )
        if self.handler:
            return await self.handler(request)
        return plain_answer(request.path, body, self.extra)


def plain_answer(path, body, extra=None):
    reply, events = _replies(path)
    if b'"stream":true' not in body.replace(b": ", b":"):
        return web.json_response(reply | (extra or {}))
    return web.Response(body=event_stream(events), content_type="text/event-stream")


def event_stream(events):
    def frame(event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"

    return "".join(map(frame, events)).encode()


def _replies(path):
    """Each reports 10 fresh input tokens, 900 read, 90 written and 5 of output."""
    if path.endswith("/responses"):
        return _responses()
    return _chat() if path.endswith("/chat/completions") else _messages()


def _messages():
    usage = {"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock"}
    text = {"type": "text", "text": ANSWER}
    events = [
        {
            "type": "message_start",
            "message": message | {"content": [], "usage": usage | {"output_tokens": 1}},
        },
        {"type": "ping"},
        {"type": "content_block_start", "index": 0, "content_block": text | {"text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": text | {"type": "text_delta"}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"input_tokens": None, "output_tokens": 5},
        },
        {"type": "message_stop"},
    ]
    whole = {"content": [text], "stop_reason": "end_turn", "usage": usage | {"output_tokens": 5}}
    return message | whole, events


def _responses():
    details = {"cached_tokens": 900, "cache_write_tokens": 90}
    usage = {"input_tokens": 1000, "input_tokens_details": details, "output_tokens": 5}
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    response = {"id": "resp_1", "object": "response", "model": "mock", "output": [], "usage": None}
    done = response | {"status": "completed", "output": [item], "usage": usage}
    events = [
        {"type": "response.created", "response": response},
        {"type": "response.output_text.delta", "delta": ANSWER},
        {"type": "response.completed", "response": done},
    ]
    return done, events


def _chat():
    details = {"cached_tokens": 900, "cache_write_tokens": 90}
    usage = {"prompt_tokens": 1000, "prompt_tokens_details": details, "completion_tokens": 5}
    message = {"role": "assistant", "content": ANSWER}
    chunk = {"id": "chat_1", "object": "chat.completion.chunk", "model": "mock", "usage": None}
    events = [
        chunk | {"choices": [{"index": 0, "delta": message, "finish_reason": "stop"}]},
        chunk | {"choices": [], "usage": usage},
        "[DONE]",
    ]
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    return chunk | {"object": "chat.completion", "choices": choices, "usage": usage}, events
