"""`thinwire users`, and the gateways that follow it."""

import asyncio
import io
import json
import stat
from contextlib import AsyncExitStack

import aiohttp
import pytest
from click.testing import CliRunner
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from tests.support.conversation import Conversation, results_in
from tests.support.gateway import Running, serving, status_of, thinwire, until
from tests.support.samples import padded_json
from thinwire.cli.main import main
from thinwire.gateway.access import Gate
from thinwire.gateway.dashboard.standalone import running_dashboard
from thinwire.gateway.recording.log import make_logger
from thinwire.gateway.server import running
from thinwire.gateway.team import follower
from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings
from thinwire.store.errors import UserError


def users(*arguments, status=0, **env):
    result = CliRunner().invoke(main, ["users", *arguments], env=env, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def add(name, **env):
    return users("add", name, **env).stdout.split()[-1]


def listed(**env):
    found = json.loads(users("list", "--json", **env).stdout)["users"]
    return {user["name"]: [token["id"] for token in user["tokens"]] for user in found}


async def answers(url, token, status):
    async def has_come():
        return await status_of(f"{url}/thinwire/api/status", token) == status

    await until(has_come)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(follower, "POLL_SECONDS", 0.02)


@pytest.fixture
async def start_team(provider, home):
    """Starts a gateway that follows the stored users, as `serve` does."""
    async with AsyncExitStack() as stack:

        async def start(home=home, **chosen):
            log, settings = (
                io.StringIO(),
                Settings(**{"port": 0, "upstream": provider.url} | chosen),
            )
            starting = running(settings, home, logger=make_logger(log), stored_users=True)
            gateway = await stack.enter_async_context(starting)
            return Running(gateway, await stack.enter_async_context(aiohttp.ClientSession()), log)

        yield start


@pytest.mark.slow
async def test_every_replica_follows_within_five_seconds(provider, redis_server, tmp_path):
    def machine(name):
        return {"THINWIRE_STORE": redis_server.url, "THINWIRE_HOME": str(tmp_path / name)}

    async def everywhere(token, status):
        async with asyncio.timeout(5):
            await asyncio.gather(answers(one, token, status), answers(two, token, status))

    async with (
        serving(provider.url, "--token", "admin", env=machine("one")) as (one, _),
        serving(provider.url, "--token", "admin", env=machine("two")) as (two, _),
    ):
        token = (await thinwire("users", "add", "ann", env=machine("desk"))).stdout.split()[-1]
        await everywhere(token, 200)
        assert (await thinwire("users", "revoke", "ann", env=machine("desk"))).status == 0
        await everywhere(token, 401)

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    stored = [*redis_server.client.smembers("thinwire:users"), *(f.read_bytes() for f in files)]
    assert not any(token[3:].encode() in data for data in stored)


async def test_a_rotation_keeps_both_tokens_and_the_conversation(start_team, provider, home):
    old = add("ann")
    gateway, talk = await start_team(), Conversation().run("curl", padded_json())
    await gateway.send(talk, {"x-thinwire-token": old})
    form = results_in(provider.last.body)

    new = add("ann")
    await answers(gateway.url, new, 200)
    await answers(gateway.url, old, 200)
    assert len(listed()["ann"]) == 2
    users("revoke", "ann", "--old")
    await answers(gateway.url, old, 401)

    assert (await gateway.send(talk.chat(), {"x-thinwire-token": new})).user == "ann"
    assert results_in(provider.last.body) == form != [padded_json()]
    refused = await gateway.post("/v1/messages", talk.body(), {"x-thinwire-token": old})
    assert "revoked" in (await refused.json())["error"]["message"]
    log = [json.loads(line) for line in gateway.log.getvalue().splitlines()]
    events = {"request", "a token was added", "a token was revoked", "a revoked token was refused"}
    assert {line["event"] for line in log if line.get("user") == "ann"} == events
    assert old not in gateway.log.getvalue() and new not in gateway.log.getvalue()
    assert stat.S_IMODE((home.state / "users.db").stat().st_mode) == 0o600


async def test_one_token_is_revoked_by_its_id(start_team):
    first, second = (json.loads(users("add", "ann", "--json").stdout) for _ in range(2))
    done = json.loads(users("revoke", "ann", "--id", second["id"], "--json").stdout)

    assert (done["revoked"], done["kept"]) == ([second["id"]], [first["id"]])
    gateway = await start_team()
    await answers(gateway.url, first["token"], 200)
    await answers(gateway.url, second["token"], 401)


async def test_the_first_user_closes_a_gateway_and_losing_the_last_does_not_open_it(start_team):
    gateway = await start_team()
    await answers(gateway.url, "", 200)
    assert "refuses a request without a token" in users("add", "ann").stderr
    await answers(gateway.url, "", 401)

    users("revoke", "ann")
    assert listed() == {}
    assert await status_of(f"{(await start_team()).url}/thinwire/api/status") == 401


async def test_a_user_in_the_settings_is_listed_revoked_and_given_a_new_token(start_team):
    env = {"THINWIRE_USERS": '{"ci": "leaked"}'}
    gateway = await start_team(users={"ci": "leaked"})
    assert listed(**env) == {"ci": ["settings"]}

    users("revoke", "ci", **env)
    await answers(gateway.url, "leaked", 401)

    gateway.gateway.apply(Settings(users={"ci": "fresh", "other": "leaked"}))
    await answers(gateway.url, "fresh", 200)
    await answers(gateway.url, "leaked", 401)


async def test_revoking_covers_a_token_that_only_the_gateways_settings_show(start_team):
    add("ci")
    gateway = await start_team(users={"ci": "unseen"})
    users("revoke", "ci")
    await answers(gateway.url, "unseen", 401)


async def test_a_stored_token_goes_no_further_than_the_gateway(start_team, provider):
    token = add("ann")
    gateway = await start_team()
    assert await status_of(f"{gateway.url}/v1/models?key={token}", token) == 400
    assert not provider.requests


async def test_a_gateway_for_one_run_admits_no_stored_user(start_gateway):
    token = add("ann")
    await answers((await start_gateway(token="this-run")).url, token, 401)


async def test_the_dashboard_without_a_gateway_follows_the_users(home):
    token = add("ann")
    async with running_dashboard(Gate(Settings(port=0)), home, 8484) as url:
        await answers(url, "", 401)
        await answers(url, token, 200)
        users("revoke", "ann")
        await answers(url, token, 401)


async def test_revoking_ends_the_users_websockets_and_no_others(start_team):
    async def echo(socket):
        async for message in socket:
            await socket.send(message)

    tokens = add("ann"), add("bo")
    async with serve(echo, "127.0.0.1", 0) as server:
        gateway = await start_team(
            upstream=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        )
        urls = (f"ws{gateway.url[4:]}/t/{token}/v1/realtime" for token in tokens)
        async with connect(next(urls), proxy=None) as hers, connect(next(urls), proxy=None) as his:
            users("revoke", "ann")
            with pytest.raises(ConnectionClosed):
                await asyncio.wait_for(hers.recv(), 30)
            await his.send("still here")
            assert await his.recv() == "still here"


@pytest.mark.parametrize("is_revoked", [False, True])
async def test_revoking_stops_keep_warm(start_team, provider, is_revoked):
    provider.extra = {"usage": {"input_tokens": 1, "cache_read_input_tokens": 100_000}}
    token = add("ann")
    gateway = await start_team(token="admin", keep_warm=True, replay_clock=True)
    sent = {"x-thinwire-token": token, "x-api-key": "key", "x-replay-seconds": "0"}
    await gateway.send(Conversation(mark="5m").chat(), sent)
    if is_revoked:
        users("revoke", "ann")
        await answers(gateway.url, token, 401)

    await gateway.post("/v1/files", b"", {"x-thinwire-token": "admin", "x-replay-seconds": "300"})

    assert [r.raw_path for r in provider.requests].count("/v1/messages") == 1 + (not is_revoked)


async def test_users_outlive_an_outage_and_an_emptied_redis(start_team, redis_server, tmp_path):
    env = {"THINWIRE_STORE": redis_server.url}
    anns, bos = add("ann", **env), add("bo", **env)
    gateway = await start_team(store=redis_server.url)

    redis_server.stop()
    assert "only on this machine's replica" in users("revoke", "bo", status=1, **env).stderr
    assert "Redis" in users("add", "cy", status=2, **env).stderr
    await answers(gateway.url, bos, 401)
    await answers(gateway.url, anns, 200)

    redis_server.start(persistent=False)
    await until(lambda: asyncio.to_thread(redis_server.client.exists, "thinwire:users"))
    new = await start_team(Home.at(tmp_path / "new"), store=redis_server.url)
    await answers(new.url, anns, 200)
    await answers(new.url, bos, 401)


async def test_a_damaged_file_of_users_opens_no_gateway(start_team, home):
    token = add("ann")
    gateway = await start_team()
    (home.state / "users.db").write_text("not a database, and long enough to show it" * 9)

    await until(lambda: asyncio.sleep(0, "is failing" in gateway.log.getvalue()))
    await answers(gateway.url, token, 200)
    with pytest.raises(UserError, match=r"cannot tell which users may come in: .*users\.db"):
        await start_team()


MISTAKES = {
    "a space": (["add", "ann lee"], {}, "ASCII letters"),
    "no name": (["add", ""], {}, "ASCII letters"),
    "a line end": (["add", "ann\n"], {}, "ASCII letters"),
    "a typo": (["revoke", "anna"], {}, 'Did you mean "ann"'),
    "an id": (["revoke", "ann", "--id", "0"], {}, 'no token "0"'),
    "both ways": (["revoke", "ann", "--id", "0", "--old"], {}, "not both"),
    "a member": (["add", "bo"], {"THINWIRE_URL": "http://127.0.0.1:9"}, "where its gateway runs"),
}


@pytest.mark.parametrize(("arguments", "env", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_is_named_and_changes_nothing(arguments, env, message):
    add("ann")
    before = listed()
    result = users(*arguments, status=2, **env)
    assert message in result.stderr and not result.stdout
    assert listed() == before
