"""A large result gets its form in another process, and holds up no small turn."""

import asyncio
import subprocess
import threading

import pytest

from tests.support.agent import Wire
from tests.support.conversation import Conversation
from tests.support.samples import padded_json
from thinwire.gateway import large_results
from thinwire.pipeline.rewrite.forms import MAX_LINES

LARGE = padded_json(rows=4000)
SMALL = padded_json()


def fetching(output, prompt="Fetch the orders."):
    return Conversation(prompt=prompt).run("curl orders", output)


def never(*_):
    raise AssertionError("the gateway did the work itself")


async def test_another_process_arrives_at_the_same_form(gateway, provider, monkeypatch):
    assert len(LARGE) >= large_results.LARGE
    monkeypatch.setattr(large_results, "decide_form", never)
    conversation = fetching(LARGE)

    trace = await gateway.send(conversation)

    assert provider.requests[-1].body == Wire().send(conversation).body != conversation.body()
    assert "changed by json" in trace.reason


async def test_no_module_comes_from_the_working_directory(gateway, tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)

    await gateway.send(fetching(LARGE))

    assert not (tmp_path / "imported").exists()


async def test_without_another_process_the_form_is_the_same(gateway, provider, monkeypatch):
    monkeypatch.setattr(large_results.sys, "executable", "/no/such/python")
    conversation = fetching(LARGE)

    await gateway.send(conversation)

    assert provider.requests[-1].body == Wire().send(conversation).body


async def test_a_small_turn_passes_while_large_ones_wait(gateway, provider, monkeypatch):
    began, may_end = threading.Event(), threading.Event()

    def wait(*_, **__):
        began.set()
        may_end.wait(30)
        raise subprocess.SubprocessError

    monkeypatch.setattr(large_results.subprocess, "run", wait)
    text = "x" * large_results.LARGE
    large = asyncio.gather(*(gateway.send(fetching(text, f"Task {n}.")) for n in range(6)))
    await asyncio.to_thread(began.wait, 30)

    await gateway.send(fetching(SMALL))

    assert len(provider.requests) == 1
    may_end.set()
    await large
    assert len(provider.requests) == 7


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_frames_count_towards_the_limit_on_lines(ending):
    conversation = Conversation().run("make", f"5%{ending}" * (MAX_LINES + 1))
    assert Wire().send(conversation).body == conversation.body()
