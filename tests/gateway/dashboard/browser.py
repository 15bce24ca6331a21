"""Headless Chromium, which can reach only this machine."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.support.gateway import require

expect.set_options(timeout=30_000)

MARKUP = "<script>window.ran = 1</script><img src=x onerror=window.ran=1>"
FLAGS = [
    "--disable-background-networking",
    "--no-proxy-server",
    # A name that has been rebound to this machine. No other name resolves at all.
    "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@asynccontextmanager
async def browsing(**options):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=require("chromium"), args=FLAGS)
        yield await browser.new_page(**options)
        await browser.close()


@asynccontextmanager
async def dashboard(url, **options):
    """Fails if the page raises, breaks its own policy, or fetches from anywhere else."""
    async with browsing(**options) as page:
        problems, fetched = [], []
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("request", lambda request: fetched.append(request.url))
        await page.goto(f"{url}/thinwire")
        yield page
        assert problems == []
        own = (f"{url}/thinwire", "blob:")
        assert [address for address in fetched if not address.startswith(own)] == []


def card(page, title):
    return page.get_by_role("region", name=title)
