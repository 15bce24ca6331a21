"""The names that the last release's docs show are all still there. Names are only ever added."""

import json
import re
from importlib import import_module

import pytest

import thinwire

from .rig import TOKENS, rig_in

FLAGS = {
    "": "version",
    "install": "direct through shell print yes",
    "uninstall": "shell",
    "tune": "days traces pays skip no-clients accept all undo yes json",
    "status": "session traces json",
    "stats": "by days since until user logs csv json",
    "dashboard": "host port token no-open",
    "exec": "upstream mode keep-warm capture port recall dry-run json",
    "serve": "upstream mode keep-warm capture recall holdout store",
    "users add": "json",
    "users list": "json",
    "users revoke": "old id json",
    "config": "",
    "purge": "conversation session user all",
    "traces": """last all days since until user conversation session project client model kind
        outcome errors misses follow csv json""",
    "trace": "diff new json",
    "recall": "lines pattern",
    "audit": "json lever skip turns model days exact max-calls upstream",
    "audit levers": "",
    "audit apply": "yes force",
    "audit undo": "",
    "demo": "",
    "doctor": "online live model upstream yes json",
    "replay": """mode keep-warm days compare model cache-lifetime recall baseline save-baseline all
        json""",
    "trial": "example arm runs budget-usd command upstream fresh json",
    "corpus check": "",
    "corpus freeze": "to",
    "optimize": """mode language max-input-tokens target-reduction pin exclude keep-docstrings diff
        json trace""",
    "mcp": "",
}
SETTINGS = """mode disabled_stages exempt_tools shell_tools read_tools recall keep_warm
    keep_warm_usd_per_day holdout models aliases levers budget_usd_per_day budgets project
    status_line host port token users allowed_hosts url upstream anthropic_upstream openai_upstream
    chatgpt_upstream gemini_upstream upstreams ca_file sign_bedrock max_body_mb store trace_text
    trace_days ledger_days max_store_mb otel_endpoint capture replay_clock"""
MODEL = """input output cache_read cache_write cache_write_long lifetime long_lifetime
    minimum_tokens look_back binds_reasoning takes_marks"""
STAGES = """unwrap terminal json line_numbers fewer_numbers repeated_lines paths echo line_prefixes
    content_hash cut skeleton prune cache_marks"""
TRACE = """id at user client session project is_subagent kind method path dialect model encoding
    conversation group mode outcome reason status error warnings bytes_in bytes_out engine_ms
    total_ms stages.name stages.changed stages.status stages.duration_ms stages.metrics stages.note
    spans fallbacks observed drift conversation_drift context context_tokens pause_seconds
    repeated_calls pruned_results cleared recalls usage.input usage.cache_read usage.cache_write
    usage.cache_write_long usage.output cost.input cost.cache_read cost.cache_write cost.output
    cost_usd cost_reason subscription limits cache_expires_at cold_cost_usd cache_miss tokens_saved
    saved_by_stage direct_cost_usd saved_usd_by_stage would_save_tokens would_save_usd has_text
    suspension"""
STATUS = """cost_usd saved_usd would_save_usd context_tokens cache_expires_at cold_cost_usd limits
    budget_warning"""
REPORTS = {
    "config": " ".join(f"settings.{name}" for name in SETTINGS.split()),
    "trace {trace}": TRACE,
    "status --session {trace}": STATUS,
    "stats --by day": "cost_usd saved_usd rows.key rows.cost_usd rows.saved_usd",
    "audit request.json": """total_tokens deferred_tokens method cost_usd tools servers levers
        uncached findings caveats buckets.name buckets.tokens buckets.status buckets.reason
        buckets.is_floor buckets.cost_usd""",
    "replay corpus": """bill_saved tokens_saved withheld fetches dearer worst_saved median_saved
        logged_turns rows.label stages accuracy cost_reason warnings skipped""",
    "tune --traces --no-clients": """bill_saved worst_saved bill_usd bill payers applied saved
        caveats levers.name levers.client levers.state levers.bill_saved levers.worst_saved
        levers.reason levers.risk levers.ceiling levers.needs_naming safe_saved routes""",
}
ROUTES = {
    "stats?days=1&since=1&until=2&user=alice": "cost_usd",
    "spend?by=model&zone=UTC&utc_offset=0": "rows",
    "spend.csv": "",
    "overview": "stats timeline quota misses conversations tuning advice",
    "session?session={trace}": STATUS,
    "conversations?project=p&client=c&session=s&sort=saved&last=1&skip=0&in_period=true": "",
    "conversations/{conversation}": "requests",
    "conversations/{conversation}/context": "tools.names tools.tokens files.names files.tokens",
    "traces?conversation={conversation}&model=m&kind=turn&outcome=optimized&errors=true": "",
    "traces?misses=true&before=9999&after=1&full=true": "seq cache_miss.tokens cache_miss.by",
    "traces.csv": "",
    "traces/{trace}": TRACE,
    "traces/{trace}/context": "tools files blocks cache_miss",
    "traces/{trace}/changes": "key",
    "traces/{trace}/changes/{key}": "before after rows reason",
    "recall/{recall}": "",
    "find?id={trace}": "kind id",
    "titles?sessions=s": "",
    "trials": "",
    "status": "seq mode users",
}
METRICS = """requests_total request_bytes_total tokens_total cost_usd_total direct_cost_usd_total
    tokens_saved cache_misses_total cache_miss_cost_usd_total pruned_results_total recalls_total
    warnings_total store_up engine_seconds request_seconds"""
MCP_TOOLS = {
    "recall": "id lines pattern page",
    "optimize": "text language max_tokens",
    "stats": "",
    "trace": "id",
}
PYTHON = """wrap recall_tool RecallHandler Optimizer OptimizedRequest Mode UserError Trace Usage
    Cost CacheMiss Span StageTrace Suspension"""


@pytest.fixture
def rig(tmp_path):
    """With a stored home, and in `ids` the ids of one of its requests."""
    with rig_in(tmp_path / "rig") as rig:
        (cuts,) = (c for c in rig.unpack("sqlite")["conversations"] if c["name"] == "cuts")
        (rig.folder / "request.json").write_text(json.dumps(cuts["last"]["body"]))
        rig.request = cuts["later"][0]
        rig.ids = {
            "trace": cuts["trace"]["id"],
            "conversation": cuts["trace"]["conversation"],
            "key": cuts["changes"][0]["key"],
            "recall": next(iter(cuts["withheld"])),
        }
        yield rig


def fields(value):
    """The dotted path of each field. The items of a list count as the list."""
    if isinstance(value, list):
        return set().union(*map(fields, value))
    if not isinstance(value, dict):
        return set()
    return {*value, *(f"{name}.{inner}" for name in value for inner in fields(value[name]))}


def missing(names, found):
    return [name for name in names.split() if name not in found]


def test_commands_and_flags(rig):
    for command, flags in FLAGS.items():
        answer = rig.run(*command.split(), "--help")
        assert (answer.status, missing(flags, re.findall(r"--([-\w]+)", answer.text))) == (0, [])
        assert re.match(rf"Usage: \S+ {command}", answer.text)


def test_the_names_inside_settings(rig):
    switches = ("binds_reasoning", "takes_marks")
    model = {name: True if name in switches else 1 for name in MODEL.split()}
    for mode in ("observe", "lossless", "balanced", "max"):
        variables = {"MODE": mode, "DISABLED_STAGES": ",".join(STAGES.split())}
        variables["MODELS"] = json.dumps({"house": model})
        assert rig.run("config", **{f"THINWIRE_{n}": v for n, v in variables.items()}).status == 0


@pytest.mark.parametrize("command", REPORTS)
def test_json_fields(rig, command):
    report = rig.run(*command.format(**rig.ids).split(), "--json").json
    assert missing(REPORTS[command], fields(report)) == []


def test_routes_headers_and_metrics(rig):
    with rig.serving() as gateway:
        for route, names in ROUTES.items():
            answer = gateway.api(route.format(**rig.ids))
            assert answer.status == 200, route
            assert not names or missing(names, fields(answer.json)) == [], route
        for path in ("", "health", "ready", "metrics"):
            assert gateway.ask(f"/t/{TOKENS['']}/thinwire/{path}", user=None).status == 200, path
        types = re.findall(r"# TYPE thinwire_(\w+)", gateway.ask("/thinwire/metrics").text)
        assert missing(METRICS, types) == []

        booked = {"project": "p", "session": "s", "client": "c"}
        rig.request["headers"] |= {f"x-thinwire-{name}": v for name, v in booked.items()}
        rig.request["headers"] |= {"x-thinwire-bypass": "raw"}
        trace = gateway.trace(gateway.send(rig.request | {"path": "/u/anthropic/v1/messages"}))
        assert {name: trace[name] for name in booked} == booked
        assert rig.received[-1].json == rig.request["body"]


def test_mcp_tools(rig):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    with rig.started("mcp") as server:
        for method, params in (("initialize", hello), ("tools/list", {})):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(message), file=server.stdin, flush=True)
            result = json.loads(server.stdout.readline())["result"]
    tools = {tool["name"]: tool["inputSchema"]["properties"] for tool in result["tools"]}
    assert [name for tool, names in MCP_TOOLS.items() for name in missing(names, tools[tool])] == []


def test_python_names(rig):
    assert [name for name in PYTHON.split() if not hasattr(thinwire, name)] == []
    assert import_module("thinwire.pipeline.trace").Trace is thinwire.Trace
    lists = dict.fromkeys(("disabled_stages", "exempt_tools", "shell_tools", "read_tools"), ())
    with thinwire.Optimizer("max", home=rig.home, recall_files=True, clock=float, **lists) as one:
        request = one.optimize(body=rig.request["body"], path="/v1/messages", user="")
        assert missing("body headers trace", dir(request)) == []
        assert isinstance(one.record(request=request, response={}, status=200), thinwire.Trace)
        assert one.recall(rig.ids["recall"], user="")
        members = "function anthropic openai_responses openai_chat google name answer"
        assert missing(members, dir(thinwire.recall_tool(optimizer=one, user=""))) == []
