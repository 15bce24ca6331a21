"""Measuring by difference: the ledgers, additivity, the kinds of result, and costs."""

import pytest

from tests.support.audited import PRICES, audit, message, named, size, tool, words
from tests.support.conversation import Conversation
from thinwire.features.levers.measure.counting import Uncounted

FRAMING = 300
SEARCH = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}


def provider_count(request):
    """Four characters a token, and a preamble that is there while any tool is."""
    loaded = [t for t in request.get("tools", []) if not t.get("defer_loading")]
    if "tools" in request and not loaded:
        raise Uncounted("the counting endpoint answered 400")
    assert request["messages"] and all(m["content"] for m in request["messages"])
    texts = [request.get("system", ""), *map(str, request["messages"]), *map(str, loaded)]
    return sum(len(text) // 4 for text in texts) + FRAMING * bool(loaded)


def test_deferred_tokens_are_a_ledger_of_their_own():
    later = tool("mcp__docs__find", 900)
    request = message(tool("Bash"), tool("ToolSearch"), later | {"defer_loading": True})

    report = audit(request)

    tools = named(report.tools)
    assert report.total_tokens == audit(message(tool("Bash"), tool("ToolSearch"))).total_tokens
    assert (report.deferred_tokens, report.deferred_is_floor) == (size(later), False)
    assert (tools[later["name"]].tokens, tools[later["name"]].cost_usd) == (0, 0)
    assert tools[later["name"]].deferred.tokens == report.servers[0].deferred.tokens == size(later)
    assert named(report.buckets)["deferred tools"].cost_usd == 0
    assert tools["ToolSearch"].tokens == size(tool("ToolSearch"))
    assert f"every deferred tool: {size(later)} tokens" in report.findings[0].message


def test_a_search_moves_a_tool_to_the_loaded_ledger():
    chat = Conversation(tools=[tool("ToolSearch"), tool("Late", defer_loading=True)])
    chat.call("ToolSearch", {}, [{"type": "tool_reference", "tool_name": "Late"}])

    def strict(request):
        is_defined = any(t["name"] == "Late" for t in request.get("tools", []))
        assert is_defined or "tool_reference" not in str(request)
        return len(str(request))

    report = audit(chat.request())

    assert (named(report.tools)["Late"].tokens, report.deferred_tokens) == (size(tool("Late")), 0)
    assert named(audit(chat.request(), strict).tools)["Late"].tokens > 0


def test_the_provider_is_never_left_with_only_deferred_tools():
    request = message(SEARCH, tool("A", defer_loading=True), tool("B", 80, defer_loading=True))

    report = audit(request, provider_count)

    assert {row.status for row in (*report.buckets, *report.tools)} == {"measured"}
    assert (
        report.deferred_tokens == sum(t.deferred.tokens for t in report.tools if t.deferred) > 150
    )


def test_three_kinds_of_result():
    hosted = {"type": "web_search_20260209", "name": "web_search"}
    request = message(tool("Bash"), tool("Edit"), hosted)

    report = audit(request, skip=["Ed*"])

    tools, empty = named(report.tools), named(report.buckets)["instruction files"]
    assert (empty.status, empty.tokens, empty.reason) == ("measured", 0, None)
    assert (tools["web_search"].status, tools["web_search"].tokens) == ("unmeasurable", None)
    assert (tools["Edit"].status, tools["Edit"].tokens) == ("switched off", None)
    assert tools["Edit"].cost_usd is tools["web_search"].cost_usd is None
    for name in ("web_search", "Edit"):
        assert any(tools[name].reason in caveat and name in caveat for caveat in report.caveats)
    assert named(audit(request, provider_count).tools)["web_search"].tokens > 0


IMAGE = {"type": "image", "source": {"type": "base64", "data": "QUJD" * 5000}}
FLOORS = {
    "hosted tool": (message(tool("Bash"), SEARCH), "tools"),
    "image": (Conversation().read("a.png", [IMAGE]).request(), "history"),
    "reasoning": (Conversation().run("ls", "a", thinking=True).request(), "history"),
    "server-held history": ({"input": "Go on.", "previous_response_id": "r"}, "history"),
}


@pytest.mark.parametrize(("request_", "bucket"), FLOORS.values(), ids=list(FLOORS))
def test_a_total_that_is_a_floor_says_so(request_, bucket):
    report = audit(request_)

    assert report.total_is_floor and report.total_tokens < 200
    assert [row.name for row in report.buckets if row.is_floor] == [bucket]
    assert any(caveat.startswith(f"{bucket}: a floor") for caveat in report.caveats)
    assert not audit(message(tool("Bash"))).total_is_floor


def test_tools_that_are_only_named_have_no_deferred_size():
    system = "The following deferred tools can be searched:\nMonitor\nmcp__docs__find\n\nBe brief."

    report = audit(message(tool("ToolSearch"), system=system))

    monitor = named(report.tools)["Monitor"]
    assert 0 < monitor.tokens < 5
    assert (monitor.deferred.tokens, monitor.deferred.status) == (None, "unmeasurable")
    assert report.deferred_tokens is report.servers[0].deferred.tokens is None


def test_additivity_holds_without_counting_the_framing():
    report = audit(message(*(tool(name) for name in "ABCD")), provider_count)

    bucket = named(report.buckets)["tools"]
    assert bucket.additivity.holds
    assert bucket.tokens == sum(row.tokens for row in report.tools) + FRAMING


def test_additivity_fails_where_items_interact():
    def interacting(request):
        names = {t["name"] for t in request.get("tools", [])}
        return provider_count(request) + 500 * bool(names & {"A", "B"})

    report = audit(message(tool("A"), tool("B"), tool("C", 1)), interacting)

    check = named(report.buckets)["tools"].additivity
    assert (check.holds, check.together - check.one_by_one) == (False, 500)
    assert any("do not add up" in caveat for caveat in report.caveats)


@pytest.mark.parametrize(("names", "why"), [("", "no item"), ("A", "fewer"), ("AB", "empty")])
def test_no_verdict_on_a_missing_or_emptied_bucket(names, why):
    check = named(audit(message(*map(tool, names))).buckets)["tools"].additivity

    assert check.holds is None and why in check.reason


@pytest.mark.parametrize("limit", [1, 5, 14])
def test_the_bound_on_calls_holds_and_the_largest_go_first(limit):
    asked = []
    request = message(*(tool(f"T{n}", 10 * n) for n in range(1, 30)), system="Be brief.")

    report = audit(request, lambda varied: asked.append(varied) or provider_count(varied), limit)

    tools = named(report.tools)
    assert len(asked) <= limit
    assert tools["T1"].tokens is None and f"bound of {limit}" in tools["T1"].reason
    assert (tools["T29"].tokens is not None) == (limit == 14)
    assert named(report.buckets)["tools"].additivity.holds is (True if limit == 14 else None)


@pytest.mark.parametrize("mark", ["5m", "1h", None])
def test_cost_per_conversation(mark):
    rates = PRICES.model("claude-opus-5-5").rates
    first = {"5m": rates.cache_write, "1h": rates.cache_write_long, None: rates.input}[mark]
    again = rates.cache_read if mark else rates.input
    chat = Conversation(mark=mark, system=words(1000)).chat().run("make", words(1000))

    buckets = named(audit(chat.request(), turns=10).buckets)

    assert buckets["system"].cost_usd == pytest.approx(1.6 * (first + 9 * again) / 1000)
    joined_late = named(buckets["history"].items)["results of Bash"]
    assert joined_late.cost_usd == pytest.approx(1.6 * (first + 7 * again) / 1000)


def test_an_unknown_model_has_no_cost():
    report = audit(message(tool("Bash"), model="house-model"))

    assert report.cost_usd is report.tools[0].cost_usd is None
    assert "unknown" in report.cost_reason and report.tools[0].tokens > 50


@pytest.mark.parametrize(("model", "is_uncached"), [("gpt-6.2-sol", True), ("gpt-5.5", False)])
def test_instructions_that_are_billed_uncached(model, is_uncached):
    report = audit({"model": model, "instructions": words(1000), "input": "Go."}, turns=10)

    found = [f.message for f in report.findings if f.kind == "uncached instructions"]
    full_price = 10 * PRICES.model(model).rates.input / 1000
    assert ["1,000 tokens" in text for text in found] == [True] * is_uncached
    assert (named(report.buckets)["system"].cost_usd == pytest.approx(full_price)) == is_uncached


def test_before_the_models_first_turn_no_tool_is_called_idle():
    opening, later = Conversation(), Conversation().run("ls", "a")

    assert {row.called for row in audit(opening.request()).tools} == {None}
    assert audit(opening.request()).findings == []
    assert "never called: Edit, Read," in audit(later.request()).findings[0].message


@pytest.mark.parametrize(("model", "ratio"), [("claude-opus-4-6", 1.2), ("claude-opus-5-5", 1.6)])
def test_only_a_local_count_is_scaled_to_the_providers_tokenizer(model, ratio):
    local, exact = (audit(message(tool("A"), model=model), ask) for ask in (None, provider_count))
    ours, theirs = (report.tools[0].cost_usd / report.tools[0].tokens for report in (local, exact))
    assert ours == pytest.approx(ratio * theirs)
