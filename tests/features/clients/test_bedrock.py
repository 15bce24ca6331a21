"""What `exec` plans for a client on Bedrock. Nothing is started here."""

import sys

import pytest

from tests.support.desk import write
from thinwire.features.clients.claude import Claude
from thinwire.features.clients.plan import make_plan
from thinwire.store.config.sources import load_config

KEY = "ANTHROPIC_BEDROCK_BASE_URL"
BOTO_KEY = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
ON = {"CLAUDE_CODE_USE_BEDROCK": "1"}
API_KEY = {"AWS_BEARER_TOKEN_BEDROCK": "ABSKdummy"}
PRIVATE = "https://vpce-1.bedrock-runtime.eu-west-1.vpce.amazonaws.com"


@pytest.fixture
def plan(tmp_path, home, monkeypatch):
    def make(env, kind=Claude, config="", user=None, project=None):
        folder = tmp_path / "project"
        write(home.config, config)
        write(tmp_path / "user/.claude/settings.json", user or {})
        write(folder / ".claude/settings.json", project or {})
        (folder / ".git").mkdir(exist_ok=True)
        env = {"HOME": str(tmp_path / "user")} | env
        return make_plan([sys.executable], load_config({}), kind, env, folder)

    return make


def way(plan, key=KEY):
    """The path on the gateway, the upstreams that it is given, and whether it signs."""
    path = next((route.path for route in plan.routes if route.key == key), None)
    return path, plan.config.settings.upstreams, plan.config.settings.sign_bedrock


WAYS = {
    "a signature names its own region": (ON | {"AWS_REGION": "eu-west-1"}, "/u/bedrock", {}, True),
    "a private endpoint": (ON | {KEY: PRIVATE}, "/u/own-2", {"own-2": PRIVATE}, True),
    "an API key": (
        ON | API_KEY | {"AWS_REGION": "us-west-2"},
        "/u/bedrock",
        {"bedrock": "https://bedrock-runtime.us-west-2.amazonaws.com"},
        False,
    ),
    "a company's proxy that signs": (
        ON | {KEY: "https://llm.example", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1"},
        "/u/own-2",
        {"own-2": "https://llm.example"},
        False,
    ),
    "not on Bedrock": ({"AWS_REGION": "eu-west-1"}, None, {}, False),
}


@pytest.mark.parametrize("case", WAYS.values(), ids=list(WAYS))
def test_claude_code_goes_through(plan, case):
    made = plan(case[0])
    assert way(made) == case[1:] and made.client.obstacle() is None


OBSTACLES = {
    "not Bedrock's own address": {"env": ON | {KEY: "https://llm.example"}},
    "Set AWS_REGION": {"env": ON | API_KEY},
    "Unset one": {"env": ON | {"AWS_PROFILE": "a", "AWS_ACCESS_KEY_ID": "b"}},
    "sets AWS_PROFILE": {"env": ON, "project": {"env": {"AWS_PROFILE": "theirs"}}},
    "sets awsCredentialExport": {"env": ON, "user": {"awsCredentialExport": "print-keys"}},
}


@pytest.mark.parametrize(("words", "case"), OBSTACLES.items(), ids=list(OBSTACLES))
def test_claude_code_goes_direct_where_the_gateway_cannot_stand_in(plan, words, case):
    made = plan(**case)
    assert way(made) == (None, {}, False) and words in made.client.obstacle()


def test_without_botocore_the_extra_is_named(plan, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    assert "thinwire[bedrock]" in plan(ON).client.obstacle()
    assert way(plan({}, None, "sign_bedrock = true"), BOTO_KEY) == (None, {}, False)


@pytest.mark.parametrize(
    "config",
    ["sign_bedrock = false", 'upstream = "https://llm.example"', 'url = "https://team.example"'],
)
def test_the_users_settings_can_rule_signing_out(plan, config):
    assert way(plan(ON, config=config)) == (None, {}, False)


def test_a_program_is_brought_in_only_on_request(plan):
    assert way(plan({"AWS_REGION": "eu-west-1"}, kind=None), BOTO_KEY) == (None, {}, False)
    assert way(plan({BOTO_KEY: PRIVATE}, kind=None), BOTO_KEY) == (None, {}, False)
    asked = plan({}, kind=None, config="sign_bedrock = true")
    assert way(asked, BOTO_KEY) == way(asked) == ("/u/bedrock", {}, True)


def test_a_run_that_does_not_need_signing_has_none(plan):
    assert not plan({}, config="sign_bedrock = true").config.settings.sign_bedrock
