"""A provider that does as little as it can, so that what is timed is the gateway.

    python provider.py PORT

It streams Messages events whose texts count up. A request's `x-bench` header holds a `Script`.
"""

import asyncio
import json
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass

from aiohttp import web

SCRIPT_HEADER = "x-bench"
RECEIVED_HEADER = "x-bench-received"


@dataclass(frozen=True)
class Script:
    name: str = ""
    events: int = 3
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

    def event(self, number):
        text = f"{self.name} {number} {'.' * self.padding}"
        return _event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})

    def closing(self):
        ending = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": self.events}}
        stop = _event("content_block_stop", index=0)
        return stop + _event("message_delta", **ending) + _event("message_stop")

    def whole(self):
        return self.opening() + b"".join(map(self.event, range(self.events))) + self.closing()


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n".encode()


class Provider:
    def __init__(self):
        self._begun = Counter()
        self._gathered = defaultdict(asyncio.Event)

    def application(self):
        app = web.Application()
        app.router.add_post("/v1/messages", self._play)
        return app

    async def _play(self, request):
        script = Script(**json.loads(request.headers.get(SCRIPT_HEADER, "{}")))
        await _stall_if(script.stall == "reading")
        received = sum([len(chunk) async for chunk in request.content.iter_any()])
        await _stall_if(script.stall == "answering")
        headers = {"content-type": "text/event-stream", RECEIVED_HEADER: str(received)}
        response = web.StreamResponse(headers=headers)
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
        Provider().application(),
        host="127.0.0.1",
        port=int(sys.argv[1]),
        backlog=1024,
        access_log=None,
        handler_cancellation=True,
    )
