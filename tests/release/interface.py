"""Observe the interface, as one-line facts. A later version may add facts, and may lose none."""

import dataclasses
import inspect
import json
import re
from importlib import import_module
from pathlib import Path
from sys import executable

from .rig import TOKENS, Server

COMMANDS = (
    "", "exec", "serve", "demo", "traces", "trace", "stats", "dashboard", "audit", "audit levers",
    "audit apply", "audit undo", "replay", "corpus", "corpus freeze", "corpus check", "optimize",
    "recall", "mcp", "doctor", "config", "purge",
)  # fmt: skip
STAGES = (
    "unwrap", "terminal", "cut", "skeleton", "json", "line_numbers", "repeated_lines", "paths",
    "echo", "line_prefixes", "content_hash", "prune", "cache_marks",
)  # fmt: skip
MODES = ("observe", "lossless", "balanced", "max")
# Objects whose keys are data, and no fields.
_TABLES = re.compile(r".*(?:_by_stage|\.(?:metrics|saved|env|files|buckets|cache_misses))")
_KINDS = {
    str: "text",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "list",
    dict: "object",
}
_OPTION = re.compile(r"^  (-[-\w]+(?:(?:,| /) -[-\w]+)*)( \S+)?(.*(?:\n   .*)*)", re.M)
_LOG = "".join(f"12:00:00 INFO watered bed {n} in {n % 7} ms\n" for n in range(900))
_CODE = "".join(
    f"def bed_{n}(soil):\n" + "    soil.water(soil.area * soil.shade, soil.valve)\n" * 9
    for n in range(9)
)
# It stands in for Claude Code: it sends one request, without the tools that it is denied.
_CLIENT = """
import json, os, ssl, sys, urllib.request
if "--version" in sys.argv:
    sys.exit(print("1.0.0"))
names = [name for name in ("Bash", "Read", "mcp__docs__find") if name not in " ".join(sys.argv)]
tools = [{"name": name, "description": "It does its job. " * 20} for name in names]
body = {"model": "claude-opus-5-5", "tools": tools, "messages": [{"role": "user", "content": "Hi"}]}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
trust = ssl.create_default_context()
if url.startswith("https:"):
    path = next(word.partition("=")[2] for word in sys.argv if word.startswith("--settings="))
    trust.load_verify_locations(json.load(open(path))["env"]["NODE_EXTRA_CA_CERTS"])
print(urllib.request.urlopen(url, json.dumps(body).encode(), context=trust).status)
sys.exit(7)
"""


def shape(path, value):
    """The path of each field, and its type where it is not null."""
    yield path
    if value is not None:
        yield f"{path}: {_KINDS[type(value)]}"
    if isinstance(value, list) and not path.endswith(".suspensions"):  # those last only a day
        for item in value:
            yield from shape(f"{path}[]", item)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from shape(f"{path}.{'*' if _TABLES.fullmatch(path) else name}", item)


def _status(rig, command, stdin="", **env):
    status = rig.run(*command.split(), stdin=stdin, **env).status
    yield " ".join([*map("=".join, env.items()), command, f"exits {status}"])


def _report(rig, command, *more):
    """`more` is for arguments that differ from run to run."""
    words = command.split()
    at = words.index("--") if "--" in words else len(words)
    answer = rig.run(*words[:at], *more, "--json", *words[at:])
    yield f"{command} exits {answer.status}"
    yield from shape(f"{command} ", answer.json)


def _stored(rig):
    expected = rig.unpack("sqlite")
    return expected, {found["name"]: found for found in expected["conversations"]}


def _install_client(rig):
    program = rig.folder / "bin" / "claude"
    program.write_text(f"#!/bin/sh\nexec '{executable}' -IS '{program}.py' \"$@\"\n")
    program.with_suffix(".py").write_text(_CLIENT)
    program.chmod(0o700)


def commands(rig):
    """Each flag, whether it takes a value, the values that it offers, and its default."""
    for command in COMMANDS:
        answer = rig.run(*command.split(), "--help")
        name = f"thinwire {command}".strip()
        yield f"{name} --help exits {answer.status}"
        for flags, value, about in _OPTION.findall(answer.text):
            choices = re.findall(r"\w+", value) if "|" in value else []
            defaults = re.findall(r"\[default: ([\w.]+)]", " ".join(about.split()))
            for flag in re.findall(r"-[-\w]+", flags):
                yield f"{name} {flag} {'takes a value' if value else 'is a switch'}"
                yield from (f"{name} {flag} offers {choice}" for choice in choices)
                yield from (f"{name} {flag} is by default {default}" for default in defaults)
    for command in ("--version", "no-such-command", "stats --no-such-flag", "exec", "purge"):
        yield from _status(rig, command)


_EVERY_SETTING = """
host = "localhost"
port = 9000
token = "first"
users = { alice = "second" }
allowed_hosts = ["gateway.test"]
url = "http://127.0.0.1:1"
upstream = "http://127.0.0.1:2"
anthropic_upstream = "http://127.0.0.1:3"
openai_upstream = "http://127.0.0.1:4"
chatgpt_upstream = "http://127.0.0.1:5"
gemini_upstream = "http://127.0.0.1:6"
upstreams = { house = "http://127.0.0.1:7" }
ca_file = "/etc/house.pem"
max_body_mb = 8
mode = "max"
disabled_stages = ["cut"]
exempt_tools = ["mcp__*"]
recall = "file"
keep_warm = true
keep_warm_usd_per_day = 1.5
holdout = 12.5
aliases = { deployment = "house" }
capture = "/var/capture"
store = "valkey://127.0.0.1:8"
trace_text = false
trace_days = 1.5
ledger_days = 2.5
max_store_mb = 3.5
replay_clock = true

[models.house]
input = 1.5
output = 2.5
cache_read = 0.5
cache_write = 3.5
cache_write_long = 4.5
lifetime = 60
long_lifetime = 600
minimum_tokens = 16
look_back = 5
binds_reasoning = false
takes_marks = true

[levers.claude."deny:Bash"]
args = ["--disallowedTools=Bash"]
env = { NAME = "value" }
client_version = "1.0.0"
applied_at = 1.5
predicted_tokens = 5
measured_tokens = 6
"""
_VARIABLES = {
    "THINWIRE_PORT": "9001",
    "THINWIRE_KEEP_WARM": "false",
    "THINWIRE_DISABLED_STAGES": ",".join(STAGES),
    "THINWIRE_ALIASES": '{"other": "house"}',
}


def _values(path, value):
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _values(f"{path}.{name}", item)
    elif isinstance(value, list) and value:
        yield from (f"{path} holds {item}" for item in value)
    else:
        yield f"{path} = {json.dumps(float(value) if type(value) is int else value)}"


def settings(rig):
    def values(source, names=None, **env):
        found = rig.run("config", "--json", **{"THINWIRE_UPSTREAM": ""} | env).json["settings"]
        for name in names or found:
            yield from _values(f"{source}: {name}", found[name]["value"])

    yield from _report(rig, "config")
    yield from values("by default")
    for mode in MODES:
        yield from values("from a variable", ["mode"], THINWIRE_MODE=mode)
    yield from _status(rig, "config", THINWIRE_MODE="no-such-mode")
    rig.home.mkdir(exist_ok=True)
    (rig.home / "config.toml").write_text(_EVERY_SETTING)
    yield from values("from the file")
    names = [name.removeprefix("THINWIRE_").lower() for name in _VARIABLES]
    yield from values("from a variable", names, **_VARIABLES)


def reports(rig):
    """The commands that read the store."""
    expected, named = _stored(rig)
    cuts = named["cuts"]
    for command in ("stats", "traces --all", "audit"):
        yield from _report(rig, command)
    yield from _report(rig, "trace --diff", cuts["trace"]["id"])
    columns = rig.run("traces", "--csv").text.splitlines()[0].split(",")
    yield from (f"traces --csv has {name} in column {n}" for n, name in enumerate(columns, 1))
    recall_id = next(iter(cuts["withheld"]))
    for flags in ("--lines 2-3", "--pattern stuck", "--pattern absent"):
        answer = rig.run("recall", recall_id, *flags.split())
        yield f"recall {flags} exits {answer.status}, and prints {answer.text!r}"
    for command in ("recall 000000000000", "trace 000000000000", "purge --all"):
        yield from _status(rig, command)
    yield from _report(rig, "purge --conversation", expected["refused"]["conversation"])
    yield from _report(rig, "purge --user alice", "--yes")
    yield from _report(rig, "purge --all --yes")


def files(rig):
    """The commands that take files, and the formats of those."""
    _, named = _stored(rig)
    body = named["anthropic"]["last"]["body"]
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 900, "output_tokens": 8}
    turns = [{"upto": 1, "at": 0, "usage": usage}, {"upto": 3, "at": 9, "usage": None}]
    envelope = {"timestamp": "2026-03-02T10:00:00Z", "path": "/v1/messages", "body": body}
    inputs = {
        "request.json": json.dumps(body),
        "bodies.jsonl": json.dumps(envelope) + "\n{damaged\n",
        "transcript.json": json.dumps({"dialect": "anthropic", "request": body, "turns": turns}),
        "project/water.log": _LOG,
        "project/beds.py": _CODE,
        "project/.env": "NAME=value\n",
    }
    (rig.folder / "project").mkdir()
    for name, text in inputs.items():
        (rig.folder / name).write_text(text)
    for name in ("capture", "corpus", "request.json", "bodies.jsonl", "transcript.json"):
        found = rig.run("replay", name, "--json").json
        yield f"replay reads {sum(row['turns'] for row in found['rows'])} turns in {name}"
    yield from _report(rig, "replay transcript.json bodies.jsonl --compare")
    yield from _status(rig, "replay project/beds.py")
    yield from _baselines(rig)
    yield from _report(rig, "corpus freeze transcript.json project/beds.py --to frozen")
    manifest = json.loads((rig.folder / "frozen" / "manifest.json").read_bytes())
    yield from shape("a manifest ", manifest)
    yield from _report(rig, "corpus check frozen")
    yield from _report(rig, "optimize project --mode max --trace trace.json")
    yield from shape("optimize's trace ", json.loads((rig.folder / "trace.json").read_bytes()))
    yield from _report(rig, "optimize project --max-input-tokens 5")
    yield from _status(rig, "optimize -", stdin=_LOG)
    yield from _status(rig, "optimize no-such-file")
    yield from _report(rig, "audit request.json")
    yield from _status(rig, "audit request.json --exact", ANTHROPIC_API_KEY="dummy")


def _baselines(rig):
    """Savings may change, so the release's baseline has to be understood, and need not match."""
    old = json.loads((rig.folder / "baseline.json").read_bytes())
    (rig.folder / "old.json").write_text(json.dumps([row | {"tokens": 1} for row in old]))
    command = "replay corpus --baseline old.json --save-baseline new.json"
    yield from _report(rig, command)
    new = json.loads((rig.folder / "new.json").read_bytes())
    yield from shape("a baseline ", new)
    names = [[row["name"] for row in rows] for rows in (old, new)]
    yield f"a baseline's rows keep their names: {names[0] == names[1]}"
    yield from _status(rig, "replay corpus --baseline new.json")


def clients(rig):
    """The commands that start other programs."""
    yield from _report(rig, "doctor")
    yield from _status(rig, "doctor", THINWIRE_MODE="no-such-mode")
    _install_client(rig)
    yield from _report(rig, "exec --dry-run -- claude")
    for name in rig.run("exec", "--dry-run", "--json", "--", executable).json["env"]:
        yield f"exec gives a program {name}"
    yield from _report(rig, "audit --lever deny:Bash -- claude")
    yield from _report(rig, "audit apply deny:Bash --yes -- claude")
    yield from _report(rig, "audit levers")
    for lever in rig.run("audit", "levers", "--json").json["catalogue"]:
        yield f"{lever['client']} has the lever {lever['name']}"
    yield from _report(rig, "audit undo deny:Bash deny:Read --yes")
    runs = {"thinwire": ("exec", "--upstream", rig.upstream, "--", "claude"), "thinwire-vscode": ()}
    for program, words in runs.items():
        with rig.started(*words, program=program) as process:
            printed, _ = process.communicate()
            yield f"{program} passes on {printed!r} and the status {process.returncode}"


def demo(rig):
    yield from _report(rig, "demo")
    with rig.started("-m", "thinwire.cli", "--version", program=Path(executable).name) as process:
        yield f"python -m thinwire.cli exits {process.wait()}"


_OTHER_PATHS = {
    "anthropic": (
        "/u/anthropic/v1/messages?beta=true",
        "/v1/messages/count_tokens",
        "/v1/projects/p/locations/l/publishers/anthropic/models/claude-opus-5-5:rawPredict",
        "/v1/files",
    ),
    "openai-responses": ("/u/openai/v1/responses", "/u/chatgpt/responses", "/v1/responses/compact"),
    "openai-chat": ("/openai/deployments/house/chat/completions",),
    "gemini": ("/u/gemini/v1beta/models/m:streamGenerateContent", "/v1beta/models/m:countTokens"),
    "bedrock-invoke": ("/model/m/invoke-with-response-stream",),
    "bedrock-converse": ("/model/m/converse-stream",),
    "ollama": ("/api/chat",),
}


def gateway(rig):
    """Routes, headers, metrics, the log and the format of a capture."""
    expected, named = _stored(rig)
    with rig.serving("--capture", "captured") as server:
        yield from _api(server, expected, named)
        yield from _headers(rig, server, named["folds"]["later"][0])
        for dialect, paths in _OTHER_PATHS.items():
            for path in (named[dialect]["last"]["path"], *paths):
                trace = server.trace(server.send(named[dialect]["later"][0] | {"path": path}))
                arrives = rig.received[-1].headers[":path"]
                yield f"POST {path} arrives at {arrives}, as {trace['dialect']} {trace['kind']}"
        request = named["anthropic"]["later"][1]
        missed = json.dumps({"usage": {"input_tokens": 9, "cache_creation_input_tokens": 9000}})
        late = {"x-replay-seconds": "9000000", "x-mock-reply": missed}
        server.trace(server.send(request | {"headers": request["headers"] | late}))
        server.trace(server.ask("/v1/files", {}))  # by now the metrics have counted the miss
        yield from _metrics(server.ask("/thinwire/metrics").text)
    for line in (rig.folder / "serve.log").read_text().splitlines():
        entry = json.loads(line)
        if entry["event"] in ("listening", "request"):
            yield from shape(f"the log's {entry['event']} ", entry)
    for path in (rig.folder / "captured").iterdir():
        for line in map(json.loads, path.read_text().splitlines()):
            yield f"a capture is of version {line['thinwire_capture']}"
            yield from shape("a capture ", line | {"changed": {}, "added": []})
    with rig.started("dashboard", "--port", 0, "--no-open") as process:
        alone = Server(process.stdout.readline())
        for path in ("/thinwire/", "/thinwire/api/stats"):
            yield f"the dashboard answers {path} with {alone.ask(path).status}"


def _api(server, expected, named):
    trace, key = named["cuts"]["trace"], named["cuts"]["changes"][0]["key"]
    selection = "days=36500&user=alice&conversation=&model=claude&kind=turn&outcome=optimized"
    routes = {
        "status": "status",
        "stats": "stats?days=36500",
        "overview": "overview?days=36500&utc_offset=3600",
        "conversations": "conversations?days=36500&last=100&skip=1",
        "conversations/ID": f"conversations/{named['pruned by markers']['trace']['conversation']}",
        "traces": "traces?last=1000&errors=false&misses=false&after=1&before=9999",
        "traces/ID": f"traces/{trace['id']}",
        "traces/ID/changes": f"traces/{trace['id']}/changes",
        "traces/ID/changes/KEY": f"traces/{trace['id']}/changes/{key}",
        "an error": "traces?last=0",
    }
    for name, route in routes.items():
        answer = server.api(route)
        yield f"api {name} answers {answer.status}"
        yield from shape(f"api {name} ", answer.json)
    yield from shape("api traces/ID ", server.api(f"traces/{expected['refused']['id']}").json)
    sorts = (f"conversations?sort={order}" for order in ("recent", "cost", "saved", "turns"))
    for route in (*sorts, f"traces?{selection}", "traces/000000000000", "recall/000000000000"):
        yield f"api {route} answers {server.api(route).status}"
    yield f"api answers {server.api('stats?user=alice', 'bob').status} about another user"
    yield from shape("health ", server.ask("/thinwire/health", user=None).json)
    for path in ("/thinwire/", "/thinwire/metrics", f"/thinwire/api/recall/{key[:12]}"):
        answer = server.ask(f"/t/{TOKENS['']}{path}", user=None)
        kind = answer.headers["content-type"].partition(";")[0]
        yield f"/t/TOKEN{path.removesuffix(key[:12])} answers {answer.status} with {kind}"


def _headers(rig, server, request):
    def send(headers, **changes):
        return server.send(request | {"headers": request["headers"] | headers} | changes)

    for value in ("1", "raw"):
        send({"x-thinwire-bypass": value})
        arrived = rig.received[-1]
        yield f"bypass {value} sends the client's bytes: {arrived.json == request['body']}"
        yield f"our headers go upstream: {any(n.startswith('x-thinwire') for n in arrived.headers)}"
    in_path = send({}, path=f"/t/{TOKENS['alice']}{request['path']}", user=None)
    yield f"a token in the path admits {server.trace(in_path)['user']}"
    refusals = {
        "no token": send({}, user=None),
        "another web page": send({"origin": "http://elsewhere.test"}),
        "too large a body": send({"content-length": str(2 << 20)}),
        "a bad replay time": send({"x-replay-seconds": "soon"}),
        "a provider that hangs up": send({"x-mock-hang-up": "1"}),
    }
    for cause, answer in refusals.items():
        yield f"{cause} gets {answer.status} from {answer.json['error']['message'].split()[0]}"


def _metrics(text):
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", text, re.M):
        yield f"the metric {name} is a {kind}"
    for name, labels in re.findall(r"^(\w+)\{(.*)}", text, re.M):
        for label, value in re.findall(r'(\w+)="([^"]*)"', labels):
            shown = f"={value}" if label in ("tier", "direction") else ""
            yield f"the metric {name} has the label {label}{shown}"


def mcp(rig):
    _, named = _stored(rig)
    recall_id = next(iter(named["cuts"]["withheld"]))
    with rig.started("mcp") as process:

        def ask(method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())["result"]

        def call(tool, **arguments):
            result = ask("tools/call", name=tool, arguments=arguments)
            assert not result.get("isError"), result
            return result["content"][0]["text"]

        me = {"name": "test", "version": "1"}
        server = ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=me)
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=process.stdin)
        yield f"the server is {server['serverInfo']['name']}"
        for tool in ask("tools/list")["tools"]:
            schema = tool["inputSchema"]
            yield f"{tool['name']} requires {schema.get('required', [])}"
            for name, argument in schema["properties"].items():
                yield f"{tool['name']} takes {name}: {argument['type']}"
        yield f"recall gives {call('recall', id=recall_id, lines='2-3', page=1)!r}"
        yield f"recall finds {call('recall', id=recall_id, pattern='stuck')!r}"
        yield f"optimize gives {call('optimize', text='Water.', language='prose', max_tokens=99)!r}"
        yield from shape("stats ", json.loads(call("stats")))
        yield from shape("trace ", json.loads(call("trace", id=named["cuts"]["trace"]["id"])))


# Where the types that the library returns were defined.
_TYPES = (
    "gateway.errors.UserError", "gateway.library.OptimizedRequest", "gateway.library.Optimizer",
    "pipeline.prices.Cost", "pipeline.records.Suspension", "pipeline.trace.CacheMiss",
    "pipeline.trace.Span", "pipeline.trace.StageTrace", "pipeline.trace.Trace",
    "pipeline.usage.Usage", "stages.contract.Mode",
)  # fmt: skip


def _signature(name, function):
    parameters = list(inspect.signature(function).parameters.values())
    yield f"{name} requires {[p.name for p in parameters if p.default is p.empty]}"
    for n, parameter in enumerate(parameters):
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name} takes {parameter.name} at position {n}"
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"{name} takes {parameter.name} by name"
        if parameter.default is not parameter.empty:
            yield f"{name} has the default {parameter.name}={parameter.default!r}"


def _members(name, kind):
    from pydantic import BaseModel

    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    inherited = {*dir(BaseModel), *dir(tuple), *dir(str), *dir(Exception)}
    members = {*dir(kind), *fields, *getattr(kind, "model_fields", ())} - inherited
    members |= {"model_dump", "model_dump_json"} & set(dir(kind))
    yield from (f"{name} has {member}" for member in members if not member.startswith("_"))
    for n, field in enumerate(getattr(kind, "_fields", ())):
        yield f"{name} has {field} at position {n}"


def library(rig):
    import thinwire

    yield from (f"thinwire offers {name}" for name in thinwire.__all__ if getattr(thinwire, name))
    yield f"it is typed: {Path(thinwire.__file__).with_name('py.typed').exists()}"
    types = {}
    for module, _, name in (path.rpartition(".") for path in _TYPES):
        kind = types[name] = getattr(import_module(f"thinwire.{module}"), name)
        yield f"thinwire.{module}.{name} is the one in use: {getattr(thinwire, name, kind) is kind}"
        yield from _members(name, kind)
    yield from (
        f"Mode.{mode.name} == {mode.value!r}: {mode == mode.value}" for mode in thinwire.Mode
    )
    yield from _signature("Optimizer", thinwire.Optimizer)
    for method in ("optimize", "record", "recall", "close"):
        yield from _signature(f"Optimizer.{method}", getattr(thinwire.Optimizer, method))
    yield from _library_at_work(rig, thinwire, types)


def _library_at_work(rig, thinwire, types):
    expected, named = _stored(rig)
    folds = named["folds"]["later"][0]
    body, reply = folds["body"], json.loads(folds["headers"]["x-mock-reply"])
    now = float(folds["headers"]["x-replay-seconds"])
    with thinwire.Optimizer(home=rig.home, recall_files=True, clock=lambda: now) as optimizer:
        request = optimizer.optimize(body, "/v1/messages")
        trace = optimizer.record(request, reply, 200)
        raw = optimizer.optimize(json.dumps(body).encode(), "http://127.0.0.1/v1/messages")
        recall_id, text = next(iter(named["a named user"]["withheld"].items()))
        yield f"recall gives the original: {optimizer.recall(recall_id, user='alice') == text}"
    results = {
        "optimize()": request,
        "body, of a mapping,": request.body,
        "body, of bytes,": raw.body,
        "headers": request.headers,
        "record()": trace,
        "a stage": trace.stages[0],
        "a span": trace.spans[0],
        "usage": trace.usage,
        "cost": trace.cost,
    }
    for what, value in results.items():
        kinds = types | {"dict": dict, "bytes": bytes}
        yield from (
            f"{what} is a {name}" for name, kind in kinds.items() if isinstance(value, kind)
        )
    yield from shape("as_json() ", trace.as_json())
    refused = thinwire.Trace.model_validate(expected["refused"])
    yield f"a suspension is a Suspension: {isinstance(refused.suspension, types['Suspension'])}"
    mistakes = {
        "a bad mode": lambda: thinwire.Optimizer("no-such-mode"),
        "a bad stage": lambda: thinwire.Optimizer(disabled_stages=["no-such-stage"]),
        "a bad path": lambda: thinwire.Optimizer().optimize(body, "/no-such-path"),
        "an unknown id": lambda: thinwire.Optimizer().recall("000000000000"),
    }
    for mistake, make in mistakes.items():
        try:
            make()
        except thinwire.UserError:
            yield f"{mistake} raises UserError"


PARTS = {
    observe.__name__: observe
    for observe in (commands, settings, reports, files, clients, demo, gateway, mcp, library)
}
