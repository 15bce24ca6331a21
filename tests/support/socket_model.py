"""The scripted model behind OpenAI's WebSocket mode. Like the real one, it holds the history."""

import json

from aiohttp import web

from tests.support.scripted_model import ScriptedModel, _responses_reply, _text


class SocketModel(ScriptedModel):
    """`drops` are the numbers of the messages at which it hangs up, in place of an answer."""

    def __init__(self, *steps, drops=(), connections=100):
        super().__init__(*steps)
        self.drops = drops
        self.connections = connections  # that it still accepts; after those it answers 426
        self.messages = []  # as they came
        self.histories = []  # what the model was shown for each message
        self._over_http, self.handler = self.handler, self._serve

    async def _serve(self, request):
        if "upgrade" not in request.headers or not self.connections:
            return await self._over_http(request)
        self.connections -= 1
        socket, held = web.WebSocketResponse(max_msg_size=0), {None: []}
        await socket.prepare(request)
        async for message in socket:
            self.messages.append(message.data)
            asked = json.loads(message.data)
            history = held[asked.get("previous_response_id")] + _items(asked["input"])
            self.histories.append(history)
            if len(self.messages) in self.drops:
                request.transport.abort()
                break
            events = self._events(asked, history)
            held[events[-1]["response"]["id"]] = history + events[-1]["response"]["output"]
            for event in events:
                await socket.send_json(event)
        return socket

    def _events(self, asked, history):
        self.results = [_text(item["output"]) for item in history if "output" in item]
        step = next(iter(self.steps[len(self.results) :]), None)
        step = step(self.results[-1]) if callable(step) else step
        events = _responses_reply(asked["model"], f"call_{len(self.results)}", step)
        if asked.get("generate") is False:
            del events[1]
            events[-1]["response"]["output"] = []
        for event in (events[0], events[-1]):
            event["response"]["id"] = f"resp_{len(self.messages)}"
        return events


def _items(given):
    return [{"role": "user", "content": given}] if isinstance(given, str) else given
