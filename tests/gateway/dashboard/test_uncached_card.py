import pytest
from playwright.async_api import expect

from tests.gateway.dashboard.browser import MARKUP, card, dashboard
from tests.support.traces import turn
from thinwire.pipeline.trace import Uncached

pytestmark = pytest.mark.slow


async def test_the_overview_lists_what_was_paid_for_again_dearest_first(start_gateway):
    def paid(cause, usd, **fields):
        found = Uncached(cause=cause, place="system", tokens=20_000, usd=usd)
        return turn(uncached=[found], **fields)

    gateway = await start_gateway()
    dated = [paid("timestamp", 0.073, project=MARKUP) for _ in range(30)]
    gateway.gateway.storage.traces.add([paid("inside_text", 0.5), *dated])

    async with dashboard(gateway.url) as page:
        rows = card(page, "Paid for again").locator("tbody tr")
        await expect(rows.first).to_contain_text("sent again uncached 30 times, for $2.19")
        await expect(rows.first).to_contain_text(MARKUP)
        await expect(rows.last.locator("code")).to_have_text("split_text = true")
