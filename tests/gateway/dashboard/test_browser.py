"""The dashboard in headless Chromium, against a real gateway."""

import json
import re

import pytest
from aiohttp import web
from playwright.async_api import Error, expect

from tests.gateway.dashboard.browser import MARKUP, browsing, card, dashboard
from tests.gateway.dashboard.owner import as_owner
from tests.support.conversation import Conversation
from tests.support.samples import build_log
from tests.support.traces import play_miss_and_loop, turn, with_json
from thinwire.pipeline.trace import CacheMiss, Trace

pytestmark = pytest.mark.slow


async def test_from_the_overview_to_a_diff_in_which_markup_stays_text(start_gateway):
    gateway = await start_gateway(users={"ann": "a", "bo": "b"})
    await gateway.send(with_json(), {"x-thinwire-token": "b"})
    trace = await gateway.send(with_json(MARKUP, model=MARKUP), {"x-thinwire-token": "a"})

    # Without the page's policy, so that this does not pass on that second guard alone.
    async with dashboard(f"{gateway.url}/t/a", bypass_csp=True) as page:
        await expect(page.get_by_text("1 request in 1 conversation")).to_be_visible()
        await expect(page.get_by_text("1 turn had no usage or no known price")).to_be_visible()
        await expect(card(page, "Dearest conversations")).to_contain_text(MARKUP)
        await card(page, "Dearest conversations").locator("tbody a").click()
        await expect(page.locator(".heading")).to_contain_text(MARKUP)
        await card(page, "Latest requests").locator("tbody a").click()

        await expect(page.locator("h1")).to_have_text(f"Request {trace.id}")
        stage = card(page, "Stages").get_by_role("row").filter(has_text="json")
        await expect(stage).to_contain_text(re.compile(r"changed.+\d ms"))
        await expect(page.locator(".diff td.text.del", has_text=MARKUP).first).to_be_visible()
        await expect(page.locator(".diff td.text.ins", has_text=MARKUP).first).to_be_visible()
        assert await page.locator("main script, main img").count() == 0
        assert await page.evaluate("window.ran") is None


async def test_an_unfolded_diff_holds_exactly_what_came_in_and_went_out(start_gateway, provider):
    gateway = await start_gateway(recall="file")
    log = build_log(1200)
    trace = await gateway.send(Conversation().run("make", log))
    sent = provider.last.json()["messages"][-1]["content"][0]["content"]
    assert len(sent) < len(log) / 2

    async with dashboard(url := as_owner(gateway)) as page:
        await page.goto(f"{url}/thinwire/#/requests/{trace.id}")
        await expect(page.locator(".tile", has_text="Drift")).to_contain_text(f"{trace.drift:.2f}")
        folds = page.locator(".fold button")
        await expect(folds.first).to_be_visible()
        while await folds.count():
            await folds.first.press("Enter")
        for column, text in {2: log, 4: sent}.items():
            lines = await page.locator(f".diff td.text:nth-child({column})").all_text_contents()
            assert "\n".join(lines) == text

        gateway.gateway.storage.ledger.purge("", trace.conversation)
        await page.reload()
        await expect(card(page, "What changed")).to_contain_text("no longer holds this text")


async def test_the_keyboard_alone_reaches_a_miss_in_a_conversation(start_gateway, provider):
    gateway = await start_gateway(replay_clock=True)
    traces = await play_miss_and_loop(gateway, provider)

    async def tab_to(target):
        await expect(target).to_be_visible()
        for _ in range(25):
            await page.keyboard.press("Tab")
            if await target.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError("Tab never reaches it")

    async with dashboard(gateway.url) as page:
        await expect(card(page, "Dearest cache misses")).to_contain_text("Expiry, after 10 minutes")
        await expect(page.locator(".notice")).to_contain_text("Run thinwire tune")
        await expect(card(page, "Saving by stage")).to_contain_text("json")
        await tab_to(card(page, "Dearest conversations").locator("tbody a"))
        await page.keyboard.press("Enter")

        await expect(page.locator(".notice")).to_contain_text(re.compile("in a loop.+3 times"))
        context = card(page, "Context by turn")
        await tab_to(context.locator(".chart"))
        for key in ("Home", "ArrowRight", "ArrowRight"):
            await page.keyboard.press(key)
        await expect(context.locator(".tip")).to_contain_text(re.compile("Turn 3.+Cache miss"))
        await page.keyboard.press("Enter")
        await expect(page.locator("h1")).to_have_text(f"Request {traces[2].id}")


async def test_the_empty_state_gives_way_to_requests_as_they_come(gateway):
    async with dashboard(gateway.url) as page:
        await expect(page.locator("main")).to_contain_text(f"ANTHROPIC_BASE_URL={gateway.url}")
        await page.get_by_role("link", name="Requests").click()
        first = await gateway.send(with_json())
        await expect(page.locator("tbody tr")).to_have_count(1)

        await (row := page.locator(f'a[href$="{first.id}"]')).focus()
        await gateway.send(with_json(model="gpt-6.2-sol"))
        await expect(page.locator("tbody tr")).to_contain_text(["gpt-6.2-sol", "claude-opus-5-5"])
        await expect(row).to_be_focused()

        await page.get_by_label("Filter by model").fill("gpt")
        await page.keyboard.press("Enter")
        await expect(page.locator("tbody tr")).to_have_count(1)


async def test_every_view_draws_every_kind_of_trace_in_both_themes(gateway):
    miss = CacheMiss(cause="the client changed `tools`", by="client", tokens=9000)
    traces = [
        turn(pruned_results=4, recalls=1, cache_miss=miss, saved_usd=-0.2, group="treated"),
        turn(kind="keep_warm", saved_usd=-1),
        turn(conversation="c1", would_save_tokens=90, would_save_usd=0.1, subscription=True),
        Trace(id="a1", at=turn().at, kind="turn", conversation="c2", error="the client left"),
        Trace(id="a2", at=turn().at, method="GET", path="/v1/models", status=404),
    ]
    gateway.gateway.storage.traces.add(traces)
    routes = ["requests", "conversations", "conversations/c2", "conversations/c1", "?days=1"]
    routes += ["spend", "spend?by=day", "trials", "conversations/c1?split=files"]
    routes += [*(f"requests/{trace.id}" for trace in traces), "conversations/c0"]

    async with dashboard(gateway.url, color_scheme="dark") as page:
        await expect(card(page, "Holdout")).to_contain_text("Too few conversations to tell")
        for route in routes:
            await page.locator("main").evaluate("main => main.replaceChildren()")
            await page.goto(f"{gateway.url}/thinwire/#/{route}")
            await expect(page.locator("h1")).to_be_visible()
            text = await page.locator("main").inner_text()
            assert not re.search(r"Nothing to show|NaN|undefined|null|false|\[object", text), route
        for mark in ("miss", "prune", "recall"):
            await expect(page.locator(f".chart > svg .mark.is-{mark}")).to_have_count(1)

        gateway.gateway.storage.traces.add([turn(at=turn().at - n * 3600) for n in range(200)])
        await page.get_by_role("link", name="Overview").click()
        spend = card(page, "Spend and net saving")
        await expect(spend).to_contain_text("per 3 hours")
        await spend.locator(".chart").hover()
        await expect(spend.locator(".tip")).to_contain_text(re.compile(r"3 requests.*Output\$3.00"))

        await expect(page.locator("body")).to_have_css("background-color", "rgb(13, 16, 20)")
        await page.get_by_role("button", name="Theme").click()
        await page.reload()
        await expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


async def test_another_page_can_neither_read_the_gateway_nor_send_through_it(
    gateway, provider, aiohttp_server
):
    async def other_page(_):
        form = f'<form method=post action="{gateway.url}/v1/messages"><button>Send</button></form>'
        link = f'<a href="{gateway.url}/thinwire/">Dashboard</a>'
        return web.Response(text=form + link, content_type="text/html")

    app = web.Application()
    app.router.add_get("/", other_page)
    elsewhere = f"http://127.0.0.1:{(await aiohttp_server(app)).port}/"
    post = {"method": "POST", "mode": "no-cors", "body": json.dumps(Conversation().request())}
    fetch = "([url, options]) => fetch(url, options).then(reply => reply.text())"
    embed = """([tag, src]) => new Promise(done => document.body.append(
        Object.assign(document.createElement(tag), {src, onload: done, onerror: done})
    )).then(event => event.type)"""

    async with browsing() as page:
        await page.goto(elsewhere)
        with pytest.raises(Error, match="Failed to fetch"):
            await page.evaluate(fetch, [f"{gateway.url}/thinwire/api/stats", {}])
        await page.evaluate(fetch, [f"{gateway.url}/v1/messages", post])
        await page.evaluate(embed, ["img", f"{gateway.url}/v1/models"])
        await page.evaluate(embed, ["iframe", f"{gateway.url}/thinwire/"])
        await expect(page.frame_locator("iframe").locator("body")).to_contain_text("refused")
        await page.get_by_role("button").click()
        await expect(page.locator("body")).to_contain_text("other web pages are refused")

        rebound = await page.goto(gateway.url.replace("127.0.0.1", "rebound.test") + "/thinwire/")
        assert rebound.status == 403
        assert "allowed_hosts" in await page.evaluate(fetch, ["/v1/messages", post])
        assert provider.requests == []

        await page.goto(elsewhere)
        await page.get_by_role("link").click()
        await expect(page.locator("h1")).to_have_text("No requests yet")


async def test_billed_money_leads_and_each_budget_shows_what_is_left(start_gateway, provider):
    prices = {"claude-opus-5-5": {"input": 4, "output": 20}}
    limits = {"budget_usd_per_month": 5, "project_budgets": {MARKUP: 0.1}}
    gateway = await start_gateway(models=prices, **limits)
    provider.extra = {"usage": {"input_tokens": 0, "output_tokens": 5000}}
    login = {"authorization": "Bearer sk-ant-oat01-a"}
    for headers in ({"x-thinwire-project": MARKUP}, login, login):
        await gateway.send(Conversation(), headers)

    async with dashboard(gateway.url) as page:
        billed = page.locator(".tile").first
        await expect(billed).to_contain_text("$0.10and $0.20 of plan use")
        rows = card(page, "Budgets").get_by_role("row")
        await expect(rows.filter(has_text="this month")).to_contain_text("$4.90")
        await expect(rows.filter(has_text=MARKUP)).to_contain_text("spent")
