"""The stored traffic: what a real gateway keeps of it, and the audit of that."""

import json

import pytest
from aiohttp import web

from tests.support.audited import named, size, tool, words
from tests.support.conversation import DIALECTS, Conversation
from tests.support.gateway import thinwire
from thinwire.features.levers.measure.stored import audit_stored
from thinwire.gateway.recording import summaries as observer
from thinwire.pipeline.ledger.ledger import Lessons

TOOLS = [tool("Bash", 400), tool("Edit", 300), tool("mcp__docs__find", 200)]


def bill(provider, read, written):
    usage = {"input_tokens": 0, "output_tokens": 9, "cache_creation_input_tokens": written}
    provider.extra = {"usage": usage | {"cache_read_input_tokens": read}}


def stored(gateway):
    return audit_stored(gateway.gateway.storage, 0)


async def test_costs_add_up_to_the_bill(gateway, provider):
    chat, traces = Conversation(mark="5m", tools=TOOLS, system=words(1000)), []
    bill(provider, 0, 3000)
    traces.append(await gateway.send(chat))
    for turn in range(3):
        bill(provider, 3000 + 1500 * turn, 1500)
        traces.append(await gateway.send(chat.run(f"step {turn}", "ok")))

    report = (await thinwire("audit", "--json")).json()

    buckets, tools = named(report["buckets"]), named(report["tools"])
    assert (report["conversations"], report["turns"]) == (1, 4)
    assert report["cost_usd"] == pytest.approx(sum(t.cost_usd - t.cost.output for t in traces))
    assert (buckets["system"]["tokens"], tools["Bash"]["tokens"]) == (1000, size(TOOLS[0]))
    # The provider counts 1.5 for each of our tokens, and its prompt grew by 1,500 a turn.
    assert buckets["history"]["tokens"] == pytest.approx(1500, rel=0.03)
    opening_usd = traces[0].cost.cache_write + 3 * traces[1].cost.cache_read
    assert buckets["system"]["cost_usd"] == pytest.approx(opening_usd / 2, rel=0.03)
    assert [tools[t["name"]]["called"] for t in TOOLS] == [True, False, False]
    assert report["servers"][0]["name"] == "docs"
    assert buckets["tools"]["additivity"]["holds"] is None
    assert "in 1 of 1" in (await thinwire("audit", "--days", 1)).stdout


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_tool_is_counted_over_the_conversations_that_carried_it(gateway, dialect):
    for number, names in enumerate([("Bash", "Edit"), ("Bash", "Edit"), ("Bash",)]):
        chat = Conversation(dialect, f"Task {number}")
        chat.fields["tools"] = chat.tools(*names)
        await gateway.send(chat)
        await gateway.send(chat.call("Bash" if number else "Edit", {}, "ok"))

    tools = named(stored(gateway).tools)

    assert (tools["Edit"].called_in, tools["Edit"].conversations) == (1, 2)
    assert (tools["Bash"].called_in, tools["Bash"].conversations) == (2, 3)
    assert tools["Edit"].tokens == size(chat.tools("Edit")[0])


async def test_a_tool_that_joins_late_costs_only_from_then(gateway):
    chat = Conversation(tools=TOOLS[:1])
    await gateway.send(chat)
    chat.fields["tools"] = TOOLS[:2]
    await gateway.send(chat.run("ls", "a"))

    tools = named(stored(gateway).tools)

    assert (tools["Bash"].tokens, tools["Edit"].tokens) == (
        size(TOOLS[0]),
        round(size(TOOLS[1]) / 2),
    )


async def test_an_ordinary_turn_counts_and_writes_nothing(gateway, monkeypatch):
    work, note, survey_of = [], Lessons.note, observer.survey_of

    def noting(self, fact, value):
        work.extend(["write"] * fact.name.startswith("audit:"))
        note(self, fact, value)

    monkeypatch.setattr(Lessons, "note", noting)
    monkeypatch.setattr(observer, "survey_of", lambda r: work.append("count") or survey_of(r))
    chat = Conversation(mark="5m", tools=TOOLS, system="Be brief.")

    async def work_for(chat):
        work.clear()
        await gateway.send(chat)
        return work

    assert await work_for(chat) == ["count", "write"]
    assert await work_for(chat.run("ls", "a")) == ["write"]
    assert await work_for(chat.run("cat package.json", '{"tools": []}')) == []
    chat.fields["system"] = "Be brief, and be kind."
    assert await work_for(chat.run("ls", "b")) == ["count", "write"]


async def test_the_summary_holds_no_text_and_goes_with_its_conversation(gateway):
    rules = "<system-reminder>\nContents of /home/ann/shop/CLAUDE.md:\nSECRET</system-reminder>"
    chat = Conversation(
        prompt=f"{rules}SECRET", system="SECRET", tools=[tool("A", description="SECRET")]
    )
    trace = await gateway.send(chat.call("A", {"x": "SECRET"}, "SECRET"))
    ledger, name = gateway.gateway.storage.ledger, f"audit:{trace.conversation}"

    fact = ledger.facts("", [name])[name]

    assert "shop/CLAUDE.md" in fact and "SECRET" not in fact and "ann" not in fact
    ledger.purge("", trace.conversation)
    assert stored(gateway) is None


async def test_uncached_instructions_are_pointed_out(gateway):
    await gateway.send(Conversation("openai-responses", instructions=words(500)))

    (finding,) = stored(gateway).findings

    assert finding.kind == "uncached instructions" and "500 tokens" in finding.message


async def test_without_usage_the_history_is_a_floor_and_costs_are_null(gateway, provider):
    async def silent(_):
        return web.Response(text=json.dumps({"content": []}), content_type="application/json")

    provider.handler = silent
    await gateway.send(Conversation())

    report = stored(gateway)

    assert report.total_is_floor and report.cost_usd is report.tools[0].cost_usd is None
