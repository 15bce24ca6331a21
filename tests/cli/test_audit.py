"""`thinwire audit` on files, with `--exact`, and on bad input."""

import asyncio
import json
import sys

import pytest
from aiohttp import web
from click.testing import CliRunner

from tests.support.audited import message, named, size, tool
from thinwire.cli.main import main

REQUEST = message(tool("Bash", 90), tool("Edit"), tool("Read", 10), max_tokens=9, stream=True)
KEYS = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY")


@pytest.fixture
def audit(provider, monkeypatch):
    monkeypatch.setenv("THINWIRE_UPSTREAM", provider.url)
    for name in KEYS:
        monkeypatch.setenv(name, "the-key")

    def run(*args, request=REQUEST, env=None):
        stdin = request if isinstance(request, bytes) else json.dumps(request)
        return asyncio.to_thread(CliRunner().invoke, main, ["audit", *args], stdin, env)

    return run


async def test_a_file(audit, provider, tmp_path):
    (path := tmp_path / "request.json").write_text(json.dumps(REQUEST), encoding="utf-16")

    report = json.loads((await audit(str(path), "--json")).stdout)

    assert [(t["name"], t["tokens"]) for t in report["tools"]] == [
        (t["name"], size(t)) for t in REQUEST["tools"]
    ]
    assert report["total_tokens"] == sum(bucket["tokens"] for bucket in report["buckets"])
    assert report["method"] == "estimate" and "estimates" in report["caveats"][0]
    assert provider.requests == []


async def test_the_text_has_every_caveat_and_drives_no_terminal(audit):
    request = message(tool("Bash\x1b[2J\ud800"), {"type": "web_search_1", "name": "web_search"})
    report = json.loads((await audit("-", "--json", request=request)).stdout)

    text = (await audit("-", request=request)).stdout

    assert "\x1b" not in text and f"at least {report['total_tokens']} tokens" in text
    assert all(caveat in " ".join(text.split()) for caveat in report["caveats"])


FUNCTIONS = [{"type": "function", "name": name, "description": name * 9} for name in "ab"]
EXACT = {
    "anthropic": (REQUEST, "/v1/messages/count_tokens", "x-api-key", "input_tokens"),
    "responses": (
        {"model": "gpt-5.5", "input": "Go.", "tools": FUNCTIONS, "stream": True},
        "/v1/responses/input_tokens",
        "authorization",
        "input_tokens",
    ),
    "gemini": (
        {
            "contents": [{"parts": [{"text": "Go."}]}],
            "tools": [{"functionDeclarations": FUNCTIONS}],
        },
        "/v1beta/models/m:countTokens",
        "x-goog-api-key",
        "totalTokens",
    ),
}


@pytest.mark.parametrize(("request_", "path", "header", "answer"), EXACT.values(), ids=list(EXACT))
async def test_exact_asks_only_the_counting_endpoint(
    audit, provider, request_, path, header, answer
):
    async def count(request):
        return web.json_response({answer: len(await request.read())})

    provider.handler = count

    run = await audit(
        "-", "--exact", "--model", "m", "--max-calls", "20", "--json", request=request_
    )

    report, first = json.loads(run.stdout), provider.requests[0]
    assert {received.raw_path for received in provider.requests} == {path}
    assert first.headers[header].endswith("the-key") and b'"stream"' not in first.body
    assert (report["method"], report["total_tokens"]) == ("provider", len(first.body))
    assert report["counting_calls"] == len(provider.requests) <= 20
    assert all(row["tokens"] > 0 for row in report["tools"])
    assert "at most 20 times" in run.stderr


async def test_one_refused_count_costs_one_figure(audit, provider):
    async def count(request):
        body = await request.read()
        is_refused = b"Bash" in body and b"Edit" not in body
        return web.json_response({"input_tokens": len(body)}, status=429 if is_refused else 200)

    provider.handler = count

    report = json.loads((await audit("-", "--exact", "--json")).stdout)

    tools = named(report["tools"])
    assert tools["Edit"]["tokens"] is None and tools["Bash"]["tokens"] > 0
    assert any("429" in caveat and "Edit" in caveat for caveat in report["caveats"])


async def test_a_refused_key_is_an_error_that_does_not_quote_it(audit, provider):
    async def refuse(_):
        return web.json_response({"error": "the-key is wrong"}, status=401)

    provider.handler = refuse

    run = await audit("-", "--exact")

    assert (run.exit_code, len(provider.requests)) == (2, 1)
    assert "answered 401" in run.stderr and "the-key" not in run.output


async def test_exact_without_a_key(audit, provider):
    env = dict.fromkeys(("THINWIRE_UPSTREAM", "ANTHROPIC_AUTH_TOKEN", *KEYS))

    run = await audit("-", "--exact", env=env | {"THINWIRE_ANTHROPIC_UPSTREAM": provider.url})

    assert (run.exit_code, provider.requests) == (2, []) and "ANTHROPIC_API_KEY" in run.stderr


BAD = {
    "missing file": (["nothing.json"], REQUEST, "cannot read nothing.json"),
    "a client without --": (["claude"], REQUEST, "thinwire audit -- claude"),
    "not JSON": (["-"], b"{", "not JSON"),
    "not text": (["-"], b"{\xff}", "not JSON"),
    "not a request": (["-"], [1], "no request"),
    "wrong shape": (["-"], {"messages": 1}, "unknown shape"),
    "no endpoint": (["-", "--exact"], {"model": "gpt-5.5", "messages": []}, "no endpoint"),
    "no model": (["-", "--exact"], {"contents": []}, "--model"),
    "no traffic": ([], REQUEST, "no stored traffic"),
    "exact traffic": (["--exact"], REQUEST, "needs a request file"),
    "file and command": (["-", "--", "claude"], REQUEST, "not both"),
    "no command": (["--"], REQUEST, "must follow"),
    "missing client": (["--", "no-such-client"], REQUEST, "command not found"),
    "silent client": (["--", sys.executable, "-c", "exit('No login.')"], REQUEST, "No login."),
    "unknown lever": (["apply", "cache-1hr"], REQUEST, 'Did you mean "cache-1h"'),
    "unsafe name": (["apply", 'drop-mcp:a"b'], REQUEST, "has no lever"),
    "undo of no lever": (["undo", "nothing"], REQUEST, "no lever"),
}


@pytest.mark.parametrize(("args", "request_", "cause"), BAD.values(), ids=list(BAD))
async def test_bad_input_names_its_cause(audit, home, args, request_, cause):
    run = await audit(*args, request=request_)

    assert (run.exit_code, run.stdout) == (2, "") and cause in run.stderr
    assert not home.config.exists()


async def test_any_program_that_uses_an_sdk_can_be_audited(audit, provider):
    program = (
        "import json, os, sys, urllib.request as http;"
        "assert os.environ['ANTHROPIC_API_KEY'] == 'dummy';"
        "http.urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', sys.argv[1].encode())"
    )

    run = await audit("--json", "--", sys.executable, "-c", program, json.dumps(REQUEST))

    report = json.loads(run.stdout)
    assert named(report["tools"])["Bash"]["tokens"] == size(REQUEST["tools"][0])
    assert (report["levers"], provider.requests) == ([], [])


async def test_the_catalogue_is_stamped_and_stores_no_saving(audit):
    listing = json.loads((await audit("levers", "--json")).stdout)

    assert {"deny:TOOL", "drop-mcp:SERVER", "tool-search", "cache-1h"} <= set(
        named(listing["catalogue"])
    )
    assert all(row["checked_on"] for row in listing["catalogue"])
    assert not any(isinstance(v, int | float) for row in listing["catalogue"] for v in row.values())
    assert "not complete" in listing["caveats"][0]


async def test_one_turn_is_singular(audit):
    said = " ".join((await audit("-", "--turns", "1")).stdout.split())

    assert "a conversation of 1 turn." in said and "1 turns" not in said
