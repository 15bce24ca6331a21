"""Every way of recalling finds what a team's gateway has withheld."""

import asyncio

import thinwire as library
from tests.support.conversation import Conversation
from tests.support.gateway import thinwire
from tests.support.samples import build_log

TOKEN = "a-token-that-is-long-enough"


async def test_the_tool_and_the_command_agree(start_gateway, monkeypatch, tmp_path):
    gateway = await start_gateway(recall="file", mode="max", users={"ann": TOKEN})
    conversation = Conversation().run("make", build_log())
    trace = await gateway.send(conversation, {"x-thinwire-token": TOKEN})
    asked = {"id": trace.spans[0].record[:12], "lines": "1-3"}
    for name, value in {"HOME": tmp_path / "laptop", "URL": gateway.url, "TOKEN": TOKEN}.items():
        monkeypatch.setenv(f"THINWIRE_{name}", str(value))

    async def on_an_event_loop():
        return library.recall_tool().answer(asked)

    answer = await asyncio.to_thread(asyncio.run, on_an_event_loop())

    assert answer == "".join(build_log().splitlines(keepends=True)[:3])
    assert (await thinwire("recall", asked["id"], "--lines", "1-3")).stdout == answer
