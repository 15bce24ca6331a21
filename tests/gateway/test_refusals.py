"""What succeeds direct succeeds through the gateway, against a provider that checks."""

import json

import anthropic
import pytest
from aiohttp import web

from tests.support.agent import lifetimes
from tests.support.conversation import Conversation, results_in
from tests.support.samples import padded_json

LONG_TEXT = "Follow the house rules for every change. " * 200


def error(status, kind, message, **more):
    body = {"type": "error", "error": {"type": kind, "message": message} | more}
    return web.json_response(body, status=status)


class ExpiringThreads:
    """Binds thinking to the results that it followed, and forgets a thread after two turns."""

    def __init__(self):
        self.results, self.turns, self.expired = [], 0, False

    async def __call__(self, request):
        body = await request.read()
        results = results_in(body)
        if json.loads(body)["thread"]["type"] == "create":
            if results[: len(self.results)] != self.results:
                return error(400, "invalid_request_error", "bound to a different conversation")
            self.results = results
        elif self.turns == 2 and not self.expired:
            self.expired = True
            details = {"error_code": "thread_not_found"}
            return error(404, "not_found_error", "The thread has expired.", details=details)
        else:
            self.results += results
        self.turns += 1
        thought = {"type": "thinking", "thinking": "Hm.", "signature": f"signed {self.turns}"}
        call = {"type": "tool_use", "id": f"toolu_{self.turns}", "name": "orders", "input": {}}
        is_done = self.turns == 4
        return web.json_response({
            "id": f"msg_{self.turns}", "type": "message", "role": "assistant", "model": "mock",
            "content": [thought, {"type": "text", "text": "Done."} if is_done else call],
            "stop_reason": "end_turn" if is_done else "tool_use",
            "usage": {"input_tokens": 10, "output_tokens": 5},
        })  # fmt: skip


async def test_the_sdks_tool_runner_finishes_when_its_thread_expires(gateway, provider):
    @anthropic.beta_async_tool
    async def orders() -> str:
        """Lists the orders."""
        return padded_json()

    provider.handler = threads = ExpiringThreads()
    async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key="key") as client:
        runner = client.beta.messages.tool_runner(
            model="claude-opus-5-5",
            max_tokens=100,
            tools=[orders],
            messages=[{"role": "user", "content": LONG_TEXT}],
        )
        final = await runner.until_done()
    assert final.content[-1].text == "Done." and threads.expired
    kinds = [request.json()["thread"]["type"] for request in provider.requests]
    assert kinds == ["create", "continue", "continue", "create", "continue"]


@pytest.mark.parametrize(
    ("path", "message", "suspends"),
    [
        ("/v1/messages", "Bad request", False),
        ("/model/anthropic.claude-opus-4-6/invoke", "cache_control: not permitted", True),
    ],
)
async def test_the_retry_goes_without_our_marks_even_when_traces_are_dropped(
    gateway, provider, monkeypatch, path, message, suspends
):
    async def refuse_marks(_):
        is_marked = lifetimes(provider.last.body)
        return web.json_response({"message": message}, status=400 if is_marked else 200)

    async def statuses(prompt):
        conversation = Conversation(prompt=prompt + LONG_TEXT)
        await gateway.post(path, conversation.body())
        bodies = conversation.chat().body(), conversation.chat().body()
        return [(await gateway.post(path, body)).status for body in bodies]

    provider.handler = refuse_marks
    monkeypatch.setattr(gateway.gateway.recorder, "submit", lambda *_: None)
    assert await statuses("One.") == [400, 200]
    assert await statuses("Two.") == [200 if suspends else 400, 200]


async def test_no_refresh_goes_through_a_cloud_host(start_gateway, provider):
    provider.extra = {"usage": {"cache_read_input_tokens": 100_000}}
    gateway = await start_gateway(replay_clock=True, keep_warm=True)
    body = Conversation(mark="5m").body()
    await gateway.post("/anthropic/v1/messages", body, {"x-replay-seconds": "0"})
    await gateway.client.get(f"{gateway.url}/v1/models", headers={"x-replay-seconds": "299"})
    assert [request.method for request in provider.requests] == ["POST", "GET"]
