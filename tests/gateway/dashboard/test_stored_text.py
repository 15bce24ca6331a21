"""Who may read stored text: nobody without a token, and a run's token only that run's."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest
from playwright.async_api import expect

from tests.gateway.dashboard.browser import browsing, card, dashboard
from tests.gateway.dashboard.owner import as_owner
from tests.gateway.dashboard.test_api import get, key_of, more_routes_of, routes_of
from tests.support.conversation import Conversation
from tests.support.gateway import THINWIRE, require, thinwire, until
from tests.support.samples import padded_json
from thinwire.gateway.dashboard import api
from thinwire.gateway.roster import Roster, revoking

LISTS = ("status", "stats", "overview", "spend", "spend.csv", "conversations", "trials")
PRIVATE = ("quince", "private-program")


def private(word="quince"):
    talk = Conversation(prompt=word).run("private-program --all", "done " * 9)
    return talk.call("list_orders", {}, padded_json(name=word))


def every_route(trace):
    names = (*LISTS, "budgets", "tuning", "titles", "traces", "traces.csv")
    lists = [f"api/{name}" for name in names]
    routes = [*lists, *routes_of(trace), *more_routes_of(trace)]
    assert len(routes) == len(api._ROUTES)
    return [*routes, *(f"{route}?full=true" for route in routes if "?" not in route)]


async def everything(gateway, trace, token=None):
    url = f"{gateway.url}{f'/t/{token}' if token else ''}/thinwire"
    replies = {route: await gateway.client.get(f"{url}/{route}") for route in every_route(trace)}
    return {route: (reply.status, await reply.text()) for route, reply in replies.items()}


@asynccontextmanager
async def dashboard_command(*flags, env=None):
    process = await asyncio.create_subprocess_exec(
        *THINWIRE, "dashboard", "--port", "0", *flags,
        stdout=asyncio.subprocess.PIPE, env=os.environ | (env or {}),
    )  # fmt: skip
    try:
        yield (await asyncio.wait_for(process.stdout.readline(), 60)).decode().strip()
    finally:
        process.terminate()
        await process.wait()


async def test_an_open_gateway_shows_figures_and_no_text_on_any_route(gateway):
    trace = await gateway.send(private())

    answers = await everything(gateway, trace)

    assert not [word for word in PRIVATE if word in str(answers)]
    refused = {route.partition("?")[0] for route, (status, _) in answers.items() if status != 200}
    _, changes, change, conversation, recall = routes_of(trace)
    assert refused == {changes, change, f"{conversation}/context", recall}
    assert answers[changes][0] == 200
    assert answers[recall][0] == 401 and "thinwire dashboard" in answers[recall][1]
    await get(gateway, recall, "a-guess", status=401)
    as_owner(gateway)
    owners = str(await everything(gateway, trace))
    assert all(word in owners for word in PRIVATE)


async def test_a_runs_token_reads_that_run_alone_also_on_a_later_gateway(start_gateway):
    traces = {}
    for word in ("quince", "medlar"):
        run = await start_gateway(token=f"twrun_{word}")
        traces[word] = await run.send(private(word), {"x-thinwire-token": f"twrun_{word}"})
    later = await start_gateway(token="twrun_medlar")

    others = await everything(later, traces["quince"], "twrun_medlar")
    own = await everything(later, traces["medlar"], "twrun_medlar")

    shown = str([text for status, text in others.values() if status == 200])
    assert "quince" not in shown and traces["quince"].id not in shown
    assert {others[route][0] for route in routes_of(traces["quince"])} == {403, 404}
    assert [one["id"] for one in json.loads(own["api/traces"][1])] == [traces["medlar"].id]
    assert "medlar" in own[f"api/recall/{key_of(traces['medlar'])[:12]}"][1]
    assert "medlar" in own[f"api/traces/{traces['medlar'].id}/changes?full=true"][1]


async def test_a_token_that_is_in_the_process_list_reads_no_text(start_gateway):
    run = await start_gateway(token="twrun_relay-1")
    trace = await run.send(private(), {"x-thinwire-token": "twrun_relay-1"})

    answers = await everything(run, trace, "twrun_relay-1")

    assert trace.status == 200
    assert not [word for word in PRIVATE if word in str(answers)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whose a connection is")
async def test_a_token_from_the_process_list_admits_no_other_user(start_gateway, monkeypatch):
    run = await start_gateway(token="twrun_relay-1")
    ask = (require("curl"), "-so/dev/null", "-w%{http_code}", "--noproxy", "*", "--max-time", "30")

    async def status(**user):
        url = f"{run.url}/t/twrun_relay-1/thinwire/api/traces"
        return await asyncio.to_thread(subprocess.check_output, (*ask, url), **user)

    assert await status() == b"200"
    if os.getuid() == 0:
        assert await status(user=65534) == b"401"
    else:  # only root can become someone else, so here the gateway seems to
        monkeypatch.setattr(os, "getuid", lambda: 65534)
        assert await status() == b"401"


async def test_the_token_that_exec_makes_is_a_runs(gateway, provider):
    await gateway.send(private())
    script = (
        "import os, urllib.request as r; root = os.environ['OPENAI_BASE_URL'].split('/u/')[0];"
        " print(r.urlopen(root.removesuffix('/v1') + '/thinwire/api/traces').read().decode())"
    )
    run = await thinwire("exec", "--upstream", provider.url, "--", sys.executable, "-c", script)
    assert run.json() == []


async def test_the_owner_of_an_open_gateway_still_recalls_and_others_are_told_why_not(
    gateway, tmp_path
):
    recall_id, env = key_of(await gateway.send(private()))[:12], {"THINWIRE_URL": gateway.url}

    owner = await thinwire("recall", recall_id, env=env)
    other = await thinwire("recall", recall_id, env=env | {"THINWIRE_HOME": str(tmp_path / "x")})

    assert "quince" in owner.stdout
    assert (other.status, other.stdout) == (2, "") and "started with a token" in other.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in browser is a shell script")
@pytest.mark.parametrize("flags", [(), ("--token", "lasting")])
async def test_the_browsers_command_line_gets_a_link_that_works_once(gateway, tmp_path, flags):
    recall = f"api/recall/{key_of(await gateway.send(private()))[:12]}"
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\nprintf %s "$1" > {opened}.new; mv {opened}.new {opened}\n')
    browser.chmod(0o700)

    async with (
        dashboard_command("--open", *flags, env={"BROWSER": str(browser)}) as printed,
        aiohttp.ClientSession() as client,
    ):
        await until(lambda: asyncio.to_thread(opened.exists))
        link = opened.read_text()
        page = str((await client.get(link)).url)

        assert "quince" in await (await client.get(page + recall)).text()
        assert page.split("/")[4] not in link and "lasting" not in link + page + printed
        assert (printed == page) != bool(flags)
        assert (await client.get(link)).status == 401
        assert (await client.get(f"{page.partition('/t/')[0]}/thinwire/{recall}")).status == 401


@pytest.mark.slow
async def test_the_page_of_an_open_gateway_says_how_to_see_text(gateway):
    trace = await gateway.send(private())

    async with dashboard(gateway.url) as page:
        await page.goto(f"{gateway.url}/thinwire/#/requests/{trace.id}")
        await expect(card(page, "What changed")).to_contain_text("Run thinwire dashboard")
        await page.goto(f"{gateway.url}/thinwire/#/conversations/{trace.conversation}?split=files")
        await expect(card(page, "Context by turn")).to_be_visible()
        await expect(page.locator("main")).to_contain_text("Run thinwire dashboard")


@pytest.mark.slow
async def test_a_revoked_users_open_pages_clear_say_why_and_stop_asking(start_gateway):
    gateway = await start_gateway(users={"ci": "cis"})
    trace = await gateway.send(private(), {"x-thinwire-token": "cis"})
    member, asked = {"THINWIRE_URL": gateway.url, "THINWIRE_TOKEN": "cis"}, []

    async with dashboard_command(env=member) as printed, browsing() as direct:
        pages = {f"{gateway.url}/t/cis/thinwire/": direct}
        pages[printed] = await direct.context.browser.new_page()
        for url, page in pages.items():
            await page.goto(f"{url}#/requests/{trace.id}")
            await expect(page.locator("main")).to_contain_text("quince")

        gateway.gateway.gate.update(roster=Roster(frozenset(revoking("ci", [], True))))

        for page in pages.values():
            await expect(page.locator("main")).to_contain_text("revoked")
            html = await page.content()
            assert "quince" not in html and trace.id not in html
            page.on("request", lambda request: asked.append(request.url))
            await page.evaluate("location.hash = '#/spend'")
        await asyncio.sleep(2.5)  # two polls would have been made
        assert [url for url in asked if "/api/" in url] == []
