"""The manual's backup and restore, run as they are printed."""

import asyncio
import os
import re
import shlex
import shutil
from pathlib import Path

import aiohttp
import pytest

from tests.support.conversation import Conversation, results_in
from tests.support.gateway import require, serving, status_of, thinwire, until
from tests.support.samples import padded_json

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs" / "teams.md").read_text(encoding="utf-8")
STEPS = dict(re.findall(r"^### (.*)\n[^#`]*(?:`[^`\n]+`[^#`]*)*```sh\n((?s:.*?))```", MANUAL, re.M))


async def run_step(name, preamble="", **paths):
    env = os.environ | {name: str(path) for name, path in paths.items()}
    process = await asyncio.create_subprocess_exec("sh", "-ec", preamble + STEPS[name], env=env)
    assert await process.wait() == 0


@pytest.mark.parametrize(
    ("store", "is_lost"), [("SQLite", True), ("SQLite", False), ("Redis", False)]
)
async def test_users_forms_and_figures_come_back(request, provider, home, tmp_path, store, is_lost):
    async def send(talk, requests):
        async def is_stored():
            async with aiohttp.request("GET", f"{url}/t/{anns}/thinwire/api/traces") as response:
                return len(await response.json()) == requests

        async with aiohttp.request("POST", f"{url}/t/{anns}{talk.path}", data=talk.body()) as reply:
            assert reply.status == 200
        await until(is_stored)
        return results_in(provider.last.body)

    env, preamble, paths = {}, "", {"STATE": home.state, "BACKUP": tmp_path / "Zoë's backup"}
    if store == "Redis":
        redis = request.getfixturevalue("redis_server")
        redis.client.config_set("repl-diskless-sync-delay", 0)  # it would wait five seconds
        env, paths["DATA"] = {"THINWIRE_STORE": redis.url}, redis.folder
        (tools := tmp_path / "bin").mkdir()
        command = shlex.join([require("redis-cli"), "-h", "127.0.0.1", "-p", str(redis.port)])
        (tools / "redis-cli").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (tools / "redis-cli").chmod(0o755)
        preamble = f"PATH={shlex.quote(str(tools))}:$PATH\n"
    anns, bos = [(await thinwire("users", "add", n, env=env)).stdout.strip() for n in ("ann", "bo")]
    talk = Conversation().run("curl", padded_json())

    async with serving(provider.url, env=env) as (url, process):
        forms = await send(talk, requests=1)
        await run_step(f"Back up {store}", preamble, **paths)
        await send(Conversation(prompt="After the backup."), requests=2)
        await thinwire("users", "revoke", "bo", env=env)
        await until(lambda: is_refused(url, bos))
        if store == "SQLite":
            process.kill()  # so that its write-ahead logs are left behind
    if is_lost:
        shutil.rmtree(home.state)
    if store == "Redis":
        redis.stop()
    await run_step(f"Restore {store}", **paths)
    if store == "Redis":
        redis.start()

    async with serving(provider.url, env=env) as (url, _):
        assert await send(talk.chat(), requests=2) == forms != [padded_json()]
        assert await is_refused(url, bos) != is_lost
    assert (await thinwire("stats", "--json", env=env)).json()["requests"] == 2


async def is_refused(url, token):
    return await status_of(f"{url}/thinwire/api/status", token) == 401
