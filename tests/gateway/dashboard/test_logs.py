"""The dashboard with the clients' own logs, in a browser."""

import pytest
from playwright.async_api import expect

from tests.cli.test_client_logs import SESSION, session, traced
from tests.gateway.dashboard.browser import MARKUP, dashboard
from tests.support.logs import write_lines
from tests.support.traces import store_traces
from tests.support.user import user_home  # noqa: F401
from thinwire.features.client_logs import open_reports
from thinwire.gateway.access import Gate
from thinwire.gateway.dashboard.standalone import running_dashboard
from thinwire.store.config.sources import load_config

pytestmark = pytest.mark.slow


async def test_logged_requests_stand_among_the_traces_and_new_ones_appear(user_home, home):  # noqa: F811
    log, title = user_home / f".claude/projects/shop/{SESSION}.jsonl", {"aiTitle": MARKUP}
    write_lines(log, [title | {"type": "ai-title"}, *session(3)])
    write_lines(log.with_name("other.jsonl"), [{"a": 1}])
    store_traces(home, [traced(1, reason="it was traced")])
    config = load_config({"port": 0})
    gate, opened = Gate(config.settings, "token"), open_reports(config, logs=True)

    async with (
        running_dashboard(gate, home, 8484, None, opened) as url,
        dashboard(f"{url}/t/token") as page,
    ):
        await expect(page.get_by_text("other.jsonl: not a log")).to_be_visible()
        await page.get_by_role("link", name="Requests", exact=True).click()
        await expect(page.locator("tbody tr")).to_contain_text(["log", "was traced", "log"])
        write_lines(log, [title | {"type": "ai-title"}, *session(4)])
        await expect(page.locator("tbody tr")).to_have_count(4)
        await page.locator("tbody a").first.click()
        await expect(page.get_by_role("region", name="Usage")).to_be_visible()
        shown = await page.locator("main").inner_text()
        assert "false" not in shown and "in thinwire" not in shown
        await page.evaluate("location.hash = '#/spend?by=session'")
        await expect(page.locator("tbody tr")).to_contain_text([f"{MARKUP}shop · Claude Code"])
