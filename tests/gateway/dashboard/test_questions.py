"""The questions that the dashboard answers, asked in a browser. Each page load proves several."""

import asyncio
import csv
import json
import os
import re
import time

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.gateway.dashboard.browser import MARKUP, browsing, card, dashboard
from tests.gateway.dashboard.owner import as_owner
from tests.support.conversation import Conversation
from tests.support.gateway import THINWIRE, thinwire
from tests.support.samples import source
from tests.support.traces import turn, with_json
from tests.support.trial import Workshop, agent
from thinwire.gateway.reports.advice import PricedLever, Tuning, tuning_file
from thinwire.pipeline.ledger.records import Record
from thinwire.pipeline.ledger.store import Batch
from thinwire.pipeline.trace import CacheMiss, Span

pytestmark = pytest.mark.slow

DAY = 86_400
SESSION = "7f3c2a10-aaaa-4bbb-8ccc-0123456789ab"
CLAUDE = {
    "user-agent": "claude-cli/2.1.0",
    "x-claude-code-session-id": SESSION,
    "x-thinwire-project": "shop",
}
TITLE = f"Mend the till {MARKUP}"
OVERFLOWING = """[document.documentElement, ...document.querySelectorAll(".scrolls")]
    .filter(box => box.scrollWidth > box.clientWidth).length"""


@pytest.fixture
def titled(tmp_path, monkeypatch):
    """Claude Code's own log of SESSION."""
    log = tmp_path / "claude" / "projects" / "-shop" / f"{SESSION}.jsonl"
    log.parent.mkdir(parents=True)
    log.write_text(json.dumps({"type": "ai-title", "aiTitle": TITLE}) + "\n")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))


def row(scope, text):
    return scope.get_by_role("row").filter(has_text=text)


async def go(page, route):
    await page.locator("main").evaluate("main => main.replaceChildren()")
    await page.evaluate("route => location.hash = route", f"#/{route}")
    await expect(page.locator("h1")).to_be_visible()


async def downloaded(page, button):
    async with page.expect_download() as saving:
        await button.click()
    return (await (await saving.value).path()).read_text()


async def copied(page, name):
    await (button := page.get_by_role("button", name=name)).click()
    await expect(button).to_have_text("Copied")
    return await page.evaluate("navigator.clipboard.readText()")


def as_read(text):
    return "\n".join(f"{n:>6}→{line}" for n, line in enumerate(text.split("\n"), 1))


async def test_why_the_cache_missed_and_what_to_do(start_gateway, provider):
    gateway, now = await start_gateway(replay_clock=True), 0
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 40_000, "output_tokens": 5}
    provider.extra = {"usage": usage}

    async def miss(name, change=None, pause=10, **fields):
        nonlocal now
        talk = Conversation(prompt=name, mark="5m", **fields).run("ls", "a.py").chat()
        await gateway.send(talk, {"x-replay-seconds": str(now)})
        if change:
            change(talk)
        now += pause
        return await gateway.send(talk.chat(), {"x-replay-seconds": str(now)})

    def add_tool(talk):
        talk.fields["tools"] += talk.tools("mcp__jira__search")

    def edit_history(talk):
        talk.history[-1] = {"role": "user", "content": "No, stop."}

    async def edited():
        talk = Conversation(prompt="history", mark="5m").run("ls", "a.py")
        for step in (talk.chat, talk.chat, lambda: edit_history(talk) or talk.chat()):
            trace = await gateway.send(step(), {"x-replay-seconds": str(now)})
        return trace

    budget = {"type": "enabled", "budget_tokens": 1024}
    model = {"model": "claude-sonnet-4-6"}
    said = {
        r"Added mcp__jira__search\..*Connect MCP servers": await miss("tools", add_tool),
        "From claude-opus-5-5 to claude-sonnet-4-6": await miss(
            "m", lambda t: t.fields.update(model)
        ),
        "entry 7 of 7, which is now a message of the user's.*only append": await edited(),
        "after 10 minutes.*With keep_warm = true": await miss("pause", pause=600),
        "Keep-warm can't help.*thinking budget": await miss("think", pause=600, thinking=budget),
        "Refreshes for so long would cost more": await miss("night", pause=40_000),
    }

    async with dashboard(as_owner(gateway)) as page:
        await page.get_by_role("link", name="All misses").click()
        for words, trace in said.items():
            listed = page.locator("tr", has=page.locator(f'a[href$="{trace.id}"]'))
            cost = re.escape(f"${trace.cache_miss.cost_usd:.4f}")
            await expect(listed).to_contain_text(re.compile(f"{words}.*{cost}"))
        words, trace = next(iter(said.items()))
        await go(page, f"requests/{trace.id}")
        await expect(page.locator(".notice")).to_contain_text(re.compile(words))


@pytest.mark.usefixtures("titled")
async def test_from_a_named_conversation_to_its_files_and_a_diff_to_take_away(gateway, home):
    code = source(60)
    changed = as_read(code.replace("value * 30\n", "value * 31\n"))
    talk = Conversation().read("/shop/src/till.py", as_read(code)).run("make", "ok " * 100)
    await gateway.send(talk, CLAUDE)
    trace = await gateway.send(talk.read("/shop/src/till.py", changed), CLAUDE)
    permissions = ["clipboard-read", "clipboard-write"]

    async with dashboard(as_owner(gateway), permissions=permissions, bypass_csp=True) as page:
        listed = row(card(page, "Dearest conversations"), TITLE)
        await expect(listed).to_contain_text(re.compile(r"shop · Claude Code · \w+ \d+, \d\d:\d\d"))
        await listed.get_by_role("link").click()
        await expect(page.locator("h1")).to_have_text(TITLE)
        assert await page.evaluate("window.ran") is None
        assert await copied(page, "Copy the conversation's id") == trace.conversation
        table = await downloaded(page, page.get_by_role("button", name="Download CSV"))
        assert [line["project"] for line in csv.DictReader(table.splitlines())] == ["shop"] * 2

        context = card(page, "Context by turn")
        for split, names in {"By tool": "Read.*Bash: make", "By file": r"src/till\.py"}.items():
            await context.get_by_role("link", name=split).click()
            await expect(context.locator(".legend")).to_contain_text(re.compile(names))

        for start, name in {
            SESSION: "Conversations",
            trace.conversation: TITLE,
            trace.id: trace.id,
        }.items():
            await page.get_by_placeholder("Go to an id").fill(start[:8])
            await page.keyboard.press("Enter")
            await expect(page.locator("h1")).to_contain_text(name)
        change = page.locator(".change[open]").first
        await expect(change.locator("summary")).to_contain_text(
            re.compile("Read.*till.py.*content_hash")
        )
        await expect(change.locator(".diff")).to_contain_text("unchanged]")
        for line in await change.locator("tbody tr:has(.text:nth-child(4))").all():
            *left, right = await line.locator(".text").all_text_contents()
            if not right:  # an empty line has lost its number
                assert left[0].endswith("→")
            elif not right.startswith("["):
                assert re.findall(r"\w+", right) == re.findall(r"\w+", left[0])
        assert await copied(page, "Copy what came in") == changed
        assert (
            await downloaded(page, change.get_by_role("button", name="Download").first) == changed
        )
        whole = await downloaded(page, page.get_by_role("button", name="Download JSON"))
        assert json.loads(whole) == trace.as_json()
        shown = await change.locator("summary .id").inner_text()

    assert (await thinwire("recall", shown)).stdout.startswith(changed[:200])
    stored = b"".join(path.read_bytes() for path in home.state.glob("*.db*"))
    assert b"Mend the till" not in stored
    assert (await thinwire("purge", "--conversation", trace.conversation[:8], "--yes")).status == 0
    assert gateway.gateway.storage.traces.latest(1) == []


async def test_figures_say_what_they_are_and_fit_a_phone(gateway, provider, home):
    now, storage = time.time(), gateway.gateway.storage
    miss = CacheMiss(cause="the client changed `thinking`", by="client", tokens=9000, cost_usd=0.5)
    asking = [Span(9, 9, "prune", None, True)]
    pruned = turn(conversation="c3", pruned_results=1, cleared=["ab" * 12], spans=asking)
    storage.ledger.commit(Batch("", "c3", records={f"{'ab' * 12}-pruned": Record(freed=1234)}))
    plan = {"conversation": "c2", "project": "plan", "subscription": True}
    latest = {"5h_used_percent": 5, "5h_resets_at": now + 900, "7d_used_percent": 12}
    storage.traces.add([
        *(turn(conversation="c1", project="old", at=now - 3 * DAY) for _ in range(9)),
        turn(conversation="c1", project="old", cache_miss=miss),
        turn(**plan, at=now - 7200, limits={"5h_used_percent": 80, "7d_used_percent": 11}),
        turn(**plan, limits=latest),
        turn(conversation="c4", project="watched", would_save_tokens=90, would_save_usd=0.25),
        pruned,
    ])  # fmt: skip

    async def refuse(_):
        return web.json_response({"type": "error"}, status=400)

    provider.handler = refuse
    refused = await gateway.send(Conversation())
    lever = PricedLever(
        name="deny:mcp__atlassian__search_confluence_pages", client="claude",
        summary="Deny the tool", state="recommended",
        bill_saved=14.2, risk="details are lost",
    )  # fmt: skip
    tuning_file(home).write_text(
        Tuning(made_at=now, source="9 logs", levers=[lever]).model_dump_json()
    )

    async with dashboard(as_owner(gateway)) as page:
        dearest = card(page, "Dearest conversations")
        await expect(dearest.locator("tbody tr").first).to_contain_text(re.compile(r"old.*\$10.00"))
        await expect(page.locator(".tile").first).to_contain_text("$12.00and $2.00 of plan use")
        await expect(row(card(page, "Spend by project"), "≈ $2.00")).to_contain_text("plan")
        await expect(row(dearest, "watched")).to_contain_text("would save $0.25")
        await expect(card(page, "What would save more")).to_contain_text(
            re.compile("Deny the tool.*14.2%")
        )
        await expect(card(page, "Claude: weekly quota")).to_contain_text("12% used")
        await (hours := card(page, "Claude: 5-hour quota")).locator(".chart").press("Home")
        await expect(hours).to_contain_text(re.compile("5% used.*resets.*80.0%"))

        await page.get_by_role("link", name="24 hours").click()
        await expect(dearest.locator("tbody tr").first).to_contain_text("plan")
        await expect(row(dearest, "old")).to_contain_text("$1.00")
        await dearest.get_by_role("link", name="plan").click()
        for tab in ("Spend", "Conversations", "Requests"):
            await page.get_by_role("navigation").get_by_role("link", name=tab).click()
            await expect(page.locator("h1")).to_have_text(tab)
            await expect(page.get_by_role("link", name="24 hours")).to_have_attribute(
                "aria-current", "true"
            )
        await expect(row(page, "400")).to_contain_text(
            "the provider rejected the request as invalid"
        )
        await expect(row(page, "watched")).to_contain_text("would save $0.2500")

        await go(page, f"requests/{refused.id}")
        await expect(page.locator(".notice")).to_contain_text("The provider rejected the request")
        await go(page, f"requests/{pruned.id}")
        changes = re.compile("asks the provider to clear.*1,234 tokens fewer.*pruned whole")
        await expect(card(page, "What changed")).to_contain_text(changes)

        lists = ("", "spend", "conversations", "requests", "requests?show=misses")
        for route in (*lists, "conversations/c1", f"requests/{pruned.id}"):
            await go(page, route)
            for width in (360, 768, 1024):
                await page.set_viewport_size({"width": width, "height": 740})
                assert await page.evaluate(OVERFLOWING) == 0, (route, width)

    printed = (await thinwire("trace", pruned.id, "--diff")).stdout
    assert "abababababab (new: prune)" in printed
    assert "asks the provider to clear" in printed


@pytest.mark.usefixtures("titled")
async def test_a_teams_administrator_and_its_members(start_gateway, provider):
    gateway = await start_gateway(token="admins", users={"ann": "anns", "bo": "bos"})
    member = {"THINWIRE_URL": gateway.url, "THINWIRE_TOKEN": "anns"}
    process = await asyncio.create_subprocess_exec(
        *THINWIRE,
        "dashboard",
        "--port",
        "0",
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | member,
    )
    try:
        async with browsing() as page:
            assert (await page.goto(f"{gateway.url}/t/x/thinwire/")).status == 401
            await expect(page.locator("h1")).to_contain_text("not accepted")
            addresses = []
            page.on("request", lambda request: addresses.append(request.url))
            await page.goto(gateway.url)
            for title, token in (("needs a token", "wrong"), ("No access", "anns")):
                await expect(page.locator("h1")).to_contain_text(title)
                await page.get_by_label("Token").fill(token)
                await page.get_by_role("button", name="Open").click()
            await expect(page.locator("#status")).to_contain_text("ann")
            assert "anns" not in "".join(addresses) and not await page.context.cookies()
            await page.evaluate("sessionStorage.clear()")

            for root in ("/t/anns", "/t/anns/"):
                await page.goto(gateway.url + root)
                setup = f"export THINWIRE_URL={gateway.url}\nexport THINWIRE_TOKEN=TOKEN"
                await expect(page.locator("main")).to_contain_text(setup)
            await expect(page.locator("main")).to_contain_text(f"{gateway.url}/t/TOKEN/v1")
            assert "anns" not in await page.locator("body").inner_text()
            await gateway.gateway.settled()
            assert (provider.requests, gateway.gateway.storage.traces.latest(1)) == ([], [])

            await gateway.send(with_json(), CLAUDE | {"x-thinwire-token": "anns"})
            gateway.gateway.storage.traces.add([turn(user="bo"), turn(user="bo")])
            await expect(
                card(page, "Dearest conversations").get_by_role("link", name="shop")
            ).to_be_visible()

            await page.goto(f"{gateway.url}/t/admins/thinwire/")
            await expect(row(card(page, "Spend by user"), "bo")).to_contain_text("$2.00")
            await page.get_by_label("User", exact=True).select_option("bo")
            await expect(page.locator(".heading")).to_contain_text(
                "2 requests in 1 conversation, of bo"
            )
            await page.get_by_role("link", name="Requests").click()
            await expect(page.locator("h1")).to_have_text("Requests")
            await expect(page.locator("tbody tr")).to_contain_text(["bo", "bo"])
            await expect(page.locator("tbody tr")).to_have_count(2)

            address = (await process.stdout.readline()).decode().strip()
            assert "anns" not in address
            await page.goto(address)
            await expect(page.locator(".heading")).to_contain_text("1 request in 1 conversation")
            await expect(card(page, "Dearest conversations")).to_contain_text(TITLE)
            await page.goto(re.sub("/t/[^/]+", "", address))
            await expect(page.locator("h1")).to_contain_text("needs a token")
    finally:
        process.terminate()
        await process.wait()

    denied = await thinwire("dashboard", "--port", "0", env=member | {"THINWIRE_TOKEN": "x"})
    assert (denied.status, denied.stdout) == (2, "")
    assert "Set THINWIRE_TOKEN" in denied.stderr


async def test_what_a_trial_found(gateway, provider, tmp_path):
    workshop = Workshop.at(tmp_path / "workshop", provider)
    workshop.tasks({}, {"name": "unsolved", "command": agent("pass")})
    report = await workshop.run()

    async with dashboard(gateway.url, viewport={"width": 360, "height": 740}) as page:
        await page.get_by_role("link", name="Trials").click()
        for arm in report.arms:
            listed = row(card(page, "Cost per solved task"), arm.name)
            await expect(listed).to_contain_text(f"${arm.cost_per_solved_usd:.4f}1 of 2")
        for line in await page.get_by_role("row").all_inner_texts():
            assert len(set(map(len, re.findall(r"\$\d+\.(\d+)", line)))) <= 1, line
        await expect(row(card(page, "By task"), "unsolved")).to_contain_text("0 of 1")
        assert not re.search("NaN|undefined|null", await page.locator("main").inner_text())
        assert await page.evaluate(OVERFLOWING) == 0
