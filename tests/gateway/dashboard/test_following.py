"""The dashboard follows what happens beside it, and says what each of its figures covers."""

import re
import time

import pytest
from playwright.async_api import expect

from tests.gateway.dashboard.browser import browsing, card, dashboard
from tests.gateway.dashboard.owner import as_owner
from tests.gateway.dashboard.test_questions import go, row
from tests.support.gateway import thinwire
from tests.support.traces import turn
from thinwire.features.levers.choose import TuneReport
from thinwire.features.levers.save import publish
from thinwire.gateway.dashboard.standalone import Ticket, running_for_member
from thinwire.gateway.reports.advice import PricedLever
from thinwire.pipeline.ledger.records import Form, Original, Record
from thinwire.pipeline.ledger.store import Batch
from thinwire.pipeline.trace import CacheMiss, Span
from thinwire.store.config.settings import Settings

pytestmark = pytest.mark.slow

COMMAND = "thinwire tune '/old logs' --days 7"


def tuned(home):
    def lever(name, client, state, **more):
        return PricedLever(name=name, client=client, state=state, summary="Try it", **more)

    levers = [
        lever("cache-1h", "claude", "recommended", bill_saved=9, worst_saved=-4.7, risk="dearer"),
        lever("compact:267000", "claude", "applied", bill_saved=2, risk="summaries"),
        lever("mode:max", "thinwire", "not recommended", reason="too little", risk="it forgets"),
    ]
    figures = {"bill_usd": 162, "bill_saved": 11, "worst_saved": -3, "command": COMMAND}
    publish(TuneReport(made_at=time.time(), source="logs", levers=levers, **figures), home)


async def test_an_open_page_follows_tune_the_config_and_a_purge(gateway, home):
    async with dashboard(as_owner(gateway)) as page:
        await expect(page.locator("h1")).to_have_text("No requests yet")
        tuned(home)
        levers = card(page, "What would save more")
        await expect(levers).to_contain_text(re.compile(r"11.0% of a bill of \$162.00.*3.0% in"))
        await expect(row(levers, "cache-1h")).to_contain_text(re.compile("recommended.*4.7%"))
        await expect(levers).to_contain_text(COMMAND)
        await levers.get_by_text("2 other levers").click()
        await expect(row(levers, "compact:267000")).to_contain_text("not applied")
        await expect(row(levers, "mode:max")).to_contain_text("Too little. Risk: it forgets.")

        home.config.write_text("levers.claude.cache-1h = {}\n")
        await expect(row(levers, "cache-1h").locator(".badge")).to_have_text("applied")
        await expect(levers).to_contain_text("No other setting is recommended")

        traces = [turn(conversation=name * 8) for name in "abc"]
        gateway.gateway.storage.traces.add(traces)
        await expect(page.locator(".tile").first).to_contain_text("$3.00")
        assert (await thinwire("purge", "--conversation", "a" * 8, "--yes")).status == 0
        await expect(page.locator(".tile").first).to_contain_text("$2.00")


async def test_a_member_sees_their_own_tuning(start_gateway, home):
    gateway, ticket = await start_gateway(token="admins", users={"ann": "anns"}), Ticket("page")
    async with (
        running_for_member(Settings(url=gateway.url, token="anns", port=0), home, ticket) as url,
        dashboard(f"{url}/t/page") as page,
    ):
        gateway.gateway.storage.traces.add([turn(user="ann")])
        await expect(page.locator("main")).to_contain_text("Run thinwire tune")
        tuned(home)
        await expect(card(page, "What would save more")).to_contain_text("cache-1h")


async def test_links_remedies_and_periods_mean_what_they_say(gateway):
    miss = CacheMiss(cause="the client changed the model", by="client", tokens=9, cost_usd=0.5)
    miss.surcharge_usd = 0.16
    dropped = turn(
        model="claude-opus-5", spans=[Span(n, n + 5, "prune", None, True) for n in (0, 9)]
    )
    gateway.gateway.storage.traces.add([dropped, turn(cache_miss=miss), turn(cache_miss=miss)])

    async with browsing() as page:
        await page.goto(f"{as_owner(gateway)}/thinwire/#/?days=1")
        await expect(card(page, "Dearest cache misses").locator(".remedy")).to_have_count(2)
        await expect(card(page, "Dearest cache misses")).to_contain_text("which cost $0.16 more")
        await card(page, "Spend by model").get_by_text("claude-opus-5", exact=True).click()
        await expect(page.locator(".chip")).to_have_text("model: claude-opus-5")
        await page.locator("tbody a").click()  # which fails if there are several
        await expect(card(page, "What changed")).to_contain_text("reasoning was dropped, in 2")
        gateway.gateway.storage.traces.add([turn(conversation="c1")])
        await page.get_by_role("link", name="Its conversation").click()
        await expect(page.locator("main")).to_contain_text("cover the whole conversation")

        await go(page, f"requests/{dropped.id}")
        gateway.gateway.storage.traces.purge("", "c0")
        await expect(page.locator("h1")).to_have_text("Nothing to show")

        await page.route("**/api/**", lambda route: route.abort("connectionrefused"))
        await go(page, "spend")
        await expect(page.locator("main")).to_contain_text("does not answer")


async def test_a_result_that_the_provider_clears_stays_listed_and_can_be_read(gateway):
    folded, plain, asks = "ab" * 12, "cd" * 12, Span(9, 9, "prune", None, True)
    spans = [Span(1, 5, "form", folded, False), asks]
    first = turn(at=time.time() - 9, pruned_results=2, cleared=[folded, plain], spans=spans)
    later, storage = turn(spans=spans), gateway.gateway.storage
    records = {f"{key}-pruned": Record(freed=50) for key in (folded, plain)}
    records[folded] = Record(form=Form(literal='"short"', saved={"json": 3}))
    originals = [Original(key, f"text of {key}", False) for key in (folded, plain)]
    storage.ledger.commit(Batch("", "c0", records=records, originals=originals))
    storage.traces.add([first, later])

    async with dashboard(as_owner(gateway)) as page:
        await go(page, f"requests/{later.id}")
        changed = card(page, "What changed")
        await expect(changed).to_contain_text(re.compile("2 results.*2 of them pruned"))
        await changed.locator("details.change:not([open]) summary").click()
        for key in (folded, plain):
            opened = changed.locator("details.change").filter(has_text=f"text of {key}")
            await expect(opened).to_contain_text("the model no longer sees any of it")
        await expect(changed).not_to_contain_text("Went out")
