"""Many streams at once. benchmarks/load.py has the checks that depend on time and memory."""

import sys

import pytest
from aiohttp import web

from benchmarks.harness.client import faulty_streams, new_session
from benchmarks.harness.provider import Provider, Script
from tests.support.gateway import serving


@pytest.fixture
def many_files():
    """Each stream holds two sockets here, and two in the gateway, which inherits the limit."""
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, 4096), most))


@pytest.fixture
async def upstream(aiohttp_server):
    return f"http://127.0.0.1:{(await aiohttp_server(Provider().application())).port}"


@pytest.mark.slow
async def test_500_open_streams_arrive_whole_and_in_order(many_files, upstream):
    async with serving(upstream) as (url, _), new_session() as session:
        assert await faulty_streams(session, url, count=500, events=40) == []


async def test_a_reordered_stream_would_be_noticed(provider):
    script = Script("stream-0", events=2)
    swapped = script.opening() + script.event(1) + script.event(0) + script.closing()

    async def reorder(_):
        return web.Response(body=swapped)

    provider.handler = reorder
    async with new_session() as session:
        assert await faulty_streams(session, provider.url, count=1, events=2) == ["stream-0"]
