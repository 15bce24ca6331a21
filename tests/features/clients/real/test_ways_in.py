"""The real Codex on its WebSocket, and the real Claude Code and boto3 on Bedrock."""

import json

import pytest

from tests.support.bedrock import API_KEY, AWS, BOTO, CONVERSE, KEY_ID, ORDERS, SECRET, Bedrock
from tests.support.desk import LOG, write
from tests.support.dialects import outputs_in
from tests.support.gateway import THINWIRE
from tests.support.scripted_model import FINAL, _text
from tests.support.socket_model import SocketModel

pytestmark = pytest.mark.slow

CODEX = ("exec", "--disable", "plugins", "-s", "danger-full-access", "Build it.")
BUILDS = [("exec_command", {"cmd": f"./build {target}"}) for target in "abc"]


async def turns(desk):
    traces = (await desk.thinwire("traces", "--json")).json()
    return [trace for trace in traces if trace["kind"] == "turn"]


def results(history):
    return [item["output"] for item in history if "output" in item]


async def test_codex_keeps_one_history_across_a_dropped_websocket(desk):
    model = await desk.network.serve(SocketModel(*BUILDS, drops=[4]))
    run = await desk.exec(model, desk.install("codex"), *CODEX)

    assert run.stdout.strip() == FINAL, run.stderr
    assert {request.method for request in model.requests} == {"GET"} and len(model.requests) == 2
    dropped, again, last = map(results, model.histories[3:])
    assert "previous_response_id" not in json.loads(model.messages[4])
    assert dropped == again == last[:2] and len(last) == 3
    assert all(len(result) < len(LOG) / 2 for result in model.results)
    traces = await turns(desk)
    assert len({trace["conversation"] for trace in traces}) == 1
    assert sum(bool(trace["cost_usd"]) for trace in traces) == 4 == len(traces) - 1


async def test_codex_sends_fewer_bytes_and_keeps_its_forms_when_it_falls_back_to_http(desk):
    codex = desk.install("codex")
    direct, through = [
        await desk.network.serve(SocketModel(*BUILDS, drops=[4], connections=1)) for _ in range(2)
    ]
    alone = await desk.run(codex, "-c", f'openai_base_url="{direct.url}/v1"', *CODEX)
    run = await desk.exec(through, codex, *CODEX)

    assert alone.stdout.strip() == run.stdout.strip() == FINAL, alone.stderr + run.stderr
    assert len(direct.messages) == len(through.messages) == 4 and len(through.turns) == 2
    before, after = (sum(map(len, model.messages)) for model in (direct, through))
    print(f"{before:,} bytes direct, {after:,} through thinwire")
    assert after < before - len(LOG)
    over_socket = results(through.histories[-1])
    assert len(over_socket) == 2 and list(map(_text, over_socket)) == through.results[:2]
    assert len({trace["conversation"] for trace in await turns(desk)}) == 1


async def test_codex_stops_at_a_spent_budget(desk):
    model = await desk.network.serve(SocketModel(*BUILDS))
    env = {"THINWIRE_BUDGET_USD_PER_DAY": "0.0000001"}
    run = await desk.exec(model, desk.install("codex"), *CODEX, env=env)

    assert run.status and "daily budget" in run.stderr
    assert len(model.requests) == len(model.messages) == 1
    assert len([t for t in (await desk.thinwire("traces", "--json")).json() if t["error"]]) == 1


@pytest.mark.parametrize("way", ["signature", "api key"])
async def test_claude_code_on_bedrock(desk, way):
    claude = desk.install("claude")
    del desk.env["ANTHROPIC_API_KEY"]
    desk.env |= {name: value for name, value in AWS.items() if "KEY" not in name}
    bedrock = await desk.network.serve(Bedrock(("Bash", {"command": "./build"})))
    profile = f"[work]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
    write(desk.home / ".aws/credentials", profile)
    settings = {"CLAUDE_CODE_USE_BEDROCK": "1"}
    key = {"AWS_PROFILE": "work"} if way == "signature" else {"AWS_BEARER_TOKEN_BEDROCK": API_KEY}
    write(desk.home / ".claude/settings.json", {"env": settings | key})
    command = (claude, "-p", "Build it.", "--allowedTools", "Bash")

    run = await desk.exec(bedrock, *command)

    assert run.stdout.strip() == FINAL, run.stderr
    assert not bedrock.refused and len(bedrock.results[0]) < len(LOG) / 2
    assert bedrock.last.raw_path.endswith("/invoke-with-response-stream")
    assert bedrock.last.headers["authorization"].startswith("AWS4") == (way == "signature")
    traces = await turns(desk)
    assert traces and all(trace["cost_usd"] and not trace["warnings"] for trace in traces)


async def test_a_boto3_program(desk):
    bedrock = await desk.network.serve(Bedrock())
    asked = json.dumps({"operation": "converse_stream", "arguments": CONVERSE}).encode()
    desk.env |= AWS | {"THINWIRE_SIGN_BEDROCK": "1"}
    command = (*THINWIRE, "exec", "--upstream", bedrock.url, "--", *BOTO)

    run = await desk.run(*command, stdin=asked)

    assert "Done." in run.stdout, run.stderr
    assert not bedrock.refused and len(outputs_in(bedrock.last.body)[0]) < len(ORDERS)
