import json
import socket

import pytest

from tests.support.child import named
from tests.support.desk import write
from tests.support.gateway import thinwire
from tests.support.user import user_home  # noqa: F401 - used by every test

pytestmark = pytest.mark.slow


@pytest.fixture
def doctor(provider, tmp_path):
    """Only the programs in tmp_path/bin count as installed."""

    async def doctor(*flags, env=None):
        env = {"PATH": str(tmp_path / "bin")} | (env or {})
        done = await thinwire("doctor", "--upstream", provider.url, "--json", *flags, env=env)
        return done.status, {check["name"]: check for check in json.loads(done.stdout)["checks"]}

    return doctor


def having(status, checks):
    return {name for name, check in checks.items() if check["status"] == status}


async def test_what_was_not_exercised_is_no_pass_and_no_provider_is_contacted(doctor, provider):
    status, checks = await doctor(env={"ANTHROPIC_BASE_URL": provider.url})

    assert (status, provider.requests) == (0, [])
    assert having("ok", checks) == {"settings", "store", "tokenizer", "round trip"}
    unchecked = {"claude", "codex", "gemini", "opencode", "install", "upstreams"}
    assert having("not checked", checks) == unchecked


async def test_online_contacts_the_upstream_without_a_key(doctor, provider):
    _, checks = await doctor("--online", env={"THINWIRE_TOKEN": "ours", "OPENAI_API_KEY": "ours"})

    assert checks["upstream"]["status"] == "ok"
    assert [request.method for request in provider.requests] == ["HEAD"]
    assert "ours" not in repr(provider.last.raw_headers)


async def test_each_failure_comes_with_its_fix(doctor, tmp_path):
    named("claude", tmp_path / "bin", "echo 'Not today.' >&2; exit 3")
    named("codex", tmp_path / "bin")
    write(tmp_path / "user/.codex/config.toml", 'model_provider = "ollama"')
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        dead = {"env": {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{unheard.getsockname()[1]}"}}
        settings = write(tmp_path / "user/.claude/settings.json", dead)

        status, checks = await doctor(env={"THINWIRE_HOME": str(settings / "home")})

    failed = having("failed", checks)
    assert (status, failed) == (1, {"store", "claude", "claude base URL", "codex"})
    assert all(checks[name]["fix"] for name in failed)
    assert "status 3 and sent no request: Not today." in checks["claude"]["detail"]
    assert str(settings) in checks["claude base URL"]["detail"]
    assert "ollama" in checks["codex"]["fix"]
    assert having("note", checks) == {"claude loses", "codex loses"}


async def test_bad_settings_fail_and_the_rest_is_still_checked(doctor):
    status, checks = await doctor(env={"THINWIRE_MODE": "turbo"})

    assert (status, having("failed", checks)) == (1, {"settings"})
    assert checks["store"]["status"] == "not checked"
    assert checks["round trip"]["status"] == "ok"


@pytest.mark.parametrize(("token", "verdict"), [("hers", "ok"), ("wrong", "failed")])
async def test_a_teams_gateway(doctor, start_gateway, token, verdict):
    team = await start_gateway(users={"zoe": "hers"})

    _, checks = await doctor(env={"THINWIRE_URL": team.url, "THINWIRE_TOKEN": token})

    assert checks["team gateway"]["status"] == verdict
