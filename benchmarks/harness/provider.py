"""A provider that does as little as it can, so that what is timed is the gateway.

    python provider.py PORT [--parse]

It streams the `Script` in a request's `x-bench` header. `GET /received` counts request bytes.
With `--parse` it decodes each request's JSON before it answers, as any real provider must.
"""

import asyncio
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from aiohttp import web

SCRIPT_HEADER = "x-bench"


@dataclass(frozen=True)
class Script:
    name: str = ""
    events: int = 3  # of text that counts up
    calls: Sequence[dict] = ()  # tool_use blocks that follow the text
    padding: int = 0  # bytes added to each event
    pause: float = 0  # seconds after each event
    company: int = 0  # after its first event, it waits until this many streams have begun
    stall: str = ""  # "reading" the request, "answering" it, or "streaming" the answer

    def headers(self):
        return {SCRIPT_HEADER: json.dumps(vars(self))}

    def opening(self):
        usage = {"input_tokens": 10, "cache_read_input_tokens": 900, "output_tokens": 1}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        start = _event("message_start", message=message | {"model": "mock", "usage": usage})
        block = {"type": "text", "text": ""}
        return start + _event("content_block_start", index=0, content_block=block)

    def text(self, number):
        return f"{self.name} {number} {'.' * self.padding}"

    def event(self, number):
        delta = {"type": "text_delta", "text": self.text(number)}
        return _event("content_block_delta", index=0, delta=delta)

    def closing(self):
        events = [_event("content_block_stop", index=0)]
        for index, call in enumerate(self.calls, 1):
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
            events += [
                _event("content_block_start", index=index, content_block=call | {"input": {}}),
                _event("content_block_delta", index=index, delta=delta),
                _event("content_block_stop", index=index),
            ]
        reason = {"stop_reason": "tool_use" if self.calls else "end_turn"}
        events.append(_event("message_delta", delta=reason, usage={"output_tokens": self.events}))
        return b"".join([*events, _event("message_stop")])

    def content(self):
        """The answer, as a client would put it in its history."""
        text = "".join(map(self.text, range(self.events)))
        return [{"type": "text", "text": text}, *self.calls]

    def whole(self):
        return self.opening() + b"".join(map(self.event, range(self.events))) + self.closing()


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n".encode()


class Provider:
    def __init__(self, parses=False):
        self._parses = parses
        self._received = 0
        self._begun = Counter()
        self._gathered = defaultdict(asyncio.Event)

    def application(self):
        app = web.Application()
        app.router.add_post("/v1/messages", self._play)
        app.router.add_get("/received", self._report)
        return app

    async def _report(self, _):
        return web.json_response(self._received)

    async def _play(self, request):
        script = Script(**json.loads(request.headers.get(SCRIPT_HEADER, "{}")))
        await _stall_if(script.stall == "reading")
        chunks = []
        async for chunk in request.content.iter_any():
            self._received += len(chunk)
            if self._parses:
                chunks.append(chunk)
        if chunks:
            json.loads(b"".join(chunks))
        await _stall_if(script.stall == "answering")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(script.opening())
        await _stall_if(script.stall == "streaming")
        await self._gather(script.company)
        for number in range(script.events):
            await response.write(script.event(number))
            await asyncio.sleep(script.pause)
        await response.write_eof(script.closing())
        return response

    async def _gather(self, company):
        self._begun[company] += 1
        if self._begun[company] >= company:
            self._gathered[company].set()
        await self._gathered[company].wait()


async def _stall_if(condition):
    if condition:
        await asyncio.Event().wait()


if __name__ == "__main__":
    web.run_app(
        Provider(parses="--parse" in sys.argv).application(),
        host="127.0.0.1",
        port=int(sys.argv[1]),
        backlog=1024,
        access_log=None,
        handler_cancellation=True,
    )
