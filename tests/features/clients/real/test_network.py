"""Real clients on a company's network, which only their own settings say how to use."""

import base64

import pytest
from aiohttp import web

from tests.support.company_network import HOST, PASSPHRASE, company_network
from tests.support.desk import write
from tests.support.internet import internet
from tests.support.scripted_model import FINAL, ScriptedModel
from thinwire.features.clients.registry import CLIENTS

pytestmark = pytest.mark.slow

ARGS = {kind.name: kind.probe.args for kind in CLIENTS}
LOGIN = base64.b64encode(b"me:hunter2")


async def assert_goes_through(desk, program, name):
    run = await desk.thinwire("exec", "--", program, *ARGS[name])
    assert FINAL in run.stdout, run.stderr
    assert (await desk.thinwire("stats", "--json")).json()["requests"] >= 1, run.stderr
    stored = b"".join(p.read_bytes() for p in desk.home.rglob("thinwire/**/*") if p.is_file())
    assert stored and b"hunter2" not in stored and PASSPHRASE.encode() not in stored


async def test_claude_code_keeps_its_authority_certificate_and_proxy(desk):
    claude, model = desk.install("claude"), ScriptedModel()
    async with company_network(desk.network, model, desk.home, needs_certificate=True) as company:
        env = {
            "ANTHROPIC_BASE_URL": f"https://{HOST}",
            "HTTPS_PROXY": company.proxy,
            "NODE_EXTRA_CA_CERTS": company.files["authority"],
            "CLAUDE_CODE_CLIENT_CERT": company.files["certificate"],
            "CLAUDE_CODE_CLIENT_KEY": company.files["key"],
            "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE": PASSPHRASE,
        }
        write(desk.home / ".claude" / "settings.json", {"env": env})
        await assert_goes_through(desk, claude, "claude")
        report = await desk.thinwire(
            "doctor", "--online", env={"PATH": f"{claude.rpartition('/')[0]}"}
        )
    assert company.tunnels and all(LOGIN in head for head in company.tunnels)
    assert f"https://{HOST} answers" in " ".join(report.stdout.split())


async def test_codex_keeps_its_authority_and_the_proxy_in_its_own_dotenv(desk):
    codex, model = desk.install("codex"), ScriptedModel()
    async with company_network(desk.network, model, desk.home) as company:
        write(desk.home / ".codex" / "config.toml", f'openai_base_url = "https://{HOST}/v1"')
        write(desk.home / ".codex" / ".env", f"HTTPS_PROXY={company.proxy}\n")
        desk.env["CODEX_CA_CERTIFICATE"] = company.files["authority"]
        await assert_goes_through(desk, codex, "codex")
    assert any(request.headers.get("upgrade") == "websocket" for request in model.requests)


@pytest.mark.parametrize(
    ("name", "variable", "path"),
    [("gemini", "GOOGLE_GEMINI_BASE_URL", ""), ("opencode", "ANTHROPIC_BASE_URL", "/v1")],
)
async def test_the_others_keep_their_authority_and_proxy(desk, name, variable, path):
    program = desk.install(name)
    async with company_network(desk.network, ScriptedModel(), desk.home) as company:
        desk.env |= {variable: f"https://{HOST}{path}", "HTTPS_PROXY": company.proxy}
        desk.env["NODE_EXTRA_CA_CERTS"] = company.files["authority"]
        await assert_goes_through(desk, program, name)


async def test_claude_code_goes_direct_and_says_why_where_the_gateway_cannot_follow(desk):
    claude = desk.install("claude")
    async with company_network(desk.network, ScriptedModel(), desk.home) as company:
        desk.env["ANTHROPIC_BASE_URL"] = f"https://127.0.0.1:{company.port}"
        desk.env["NODE_TLS_REJECT_UNAUTHORIZED"] = "0"
        run = await desk.thinwire("exec", "--", claude, *ARGS["claude"])
    assert FINAL in run.stdout, run.stderr
    assert "past thinwire: the variable NODE_TLS_REJECT_UNAUTHORIZED" in run.stderr


@pytest.mark.parametrize(
    ("limits", "is_direct"),
    [
        ({"restrictions": {"allow_remote_sessions": {"allowed": True}}}, False),
        ({"restrictions": {"allow_remote_sessions": {"allowed": False}}}, True),
        ({"restrictions": {}, "compliance_taints": ["hipaa"]}, True),
    ],
)
async def test_the_limits_that_claude_code_has_fetched_are_seen(desk, limits, is_direct):
    claude, model = desk.install("claude"), ScriptedModel()
    answer = model.handler

    async def with_limits(request):
        is_asked = request.path == "/api/claude_code/policy_limits"
        return web.json_response(limits) if is_asked else await answer(request)

    model.handler = with_limits
    del desk.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
    async with internet(desk.network, desk.home, "api.anthropic.com", model) as outside:
        alone = await desk.run(claude, *ARGS["claude"], env=outside.env)
    assert FINAL in alone.stdout, alone.stderr
    assert (desk.home / ".claude/policy-limits.json").is_file()

    run = await desk.thinwire("exec", "--upstream", "http://127.0.0.1:9", "--dry-run", "--", claude)
    assert ("policy-limits.json" in run.stderr) == is_direct
