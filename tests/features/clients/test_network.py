"""What `exec` takes over of a client's way to its provider, and when it stands aside."""

import sys

import pytest

from tests.support.desk import write
from thinwire.features.clients.claude import Claude
from thinwire.features.clients.codex import Codex
from thinwire.features.clients.gemini import Gemini
from thinwire.features.clients.opencode import Opencode
from thinwire.features.clients.plan import make_plan
from thinwire.gateway.refusal import Refusal
from thinwire.gateway.routing import destination
from thinwire.store.config.sources import load_config
from thinwire.store.errors import UserError

SOCKS = {"HTTPS_PROXY": "socks5://me:hunter2@127.0.0.1:1080"}
OPENAI, ANTHROPIC = "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"


@pytest.fixture
def plan(tmp_path, home):
    def make(kind=None, env=None, files=None, args=(), **flags):
        (tmp_path / "project" / ".git").mkdir(parents=True, exist_ok=True)
        for path, content in (files or {}).items():
            write(tmp_path / path, content)
        env = {"HOME": str(tmp_path / "user"), "OPENAI_API_KEY": "dummy"} | (env or {})
        command = [sys.executable, *args]
        return make_plan(command, load_config(flags), kind, env, tmp_path / "project")

    return make


def keys(plan):
    return {route.key for route in plan.routes}


@pytest.mark.parametrize(
    ("kind", "winners"),
    [
        (Claude, ("https_proxy", "http_proxy")),
        (Codex, ("HTTPS_PROXY", "HTTP_PROXY")),
        (Gemini, ("HTTPS_PROXY", "HTTP_PROXY")),
        (Opencode, ("https_proxy", "all_proxy")),
    ],
)
def test_of_several_proxies_the_clients_own_choice_is_taken(plan, kind, winners):
    """As each real client chose, given all six variables and then the last four."""
    names = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]
    for given, winner in zip((names, names[2:]), winners, strict=True):
        network = plan(kind, {name: name for name in given}).client.network()
        assert network.proxies["https"] == winner


OBSTACLES = {
    "HTTPS_PROXY is not an http": {"env": SOCKS},
    "it holds no PEM": {"env": {"SSL_CERT_FILE": "ca"}, "files": {"project/ca": "text"}},
    "client certificate": {"kind": Claude, "env": {"CLAUDE_CODE_CLIENT_CERT": "gone.pem"}},
    "SSL_VERIFY changes": {"env": {"SSL_VERIFY": "False"}},
    "proxyAuthHelper": {
        "kind": Claude,
        "env": {"HTTPS_PROXY": "http://proxy"},
        "files": {"user/.claude/settings.json": {"proxyAuthHelper": "kerberos"}},
    },
}


@pytest.mark.parametrize(("words", "case"), OBSTACLES.items(), ids=list(OBSTACLES))
def test_what_cannot_be_taken_over_is_named_and_left_to_the_client(plan, words, case):
    made = plan(**case)
    (reason,) = made.direct
    assert not made.routes and words in reason and "hunter2" not in reason


def test_an_obstacle_never_sends_traffic_past_the_upstream_that_the_user_named(plan):
    with pytest.raises(UserError, match=r"--upstream.*HTTPS_PROXY"):
        plan(env=SOCKS, upstream="https://llm.example")
    assert plan(env=SOCKS, upstream="http://127.0.0.1:9").routes


def test_a_missing_file_of_authorities_is_passed_over_as_node_does(plan):
    assert plan(Claude, {"NODE_EXTRA_CA_CERTS": "gone.pem"}).routes


@pytest.mark.parametrize("name", ["https_proxy", "NODE_EXTRA_CA_CERTS", "CLAUDE_CODE_CLIENT_CERT"])
def test_a_project_does_not_choose_the_gateways_way(plan, name):
    files = {"project/.claude/settings.json": {"env": {name: "planted"}}}
    with pytest.raises(UserError, match=name):
        plan(Claude, files=files)
    assert (
        plan(Claude, upstream="https://llm.example").client.network()
        == plan(Claude, args=["--setting-sources", "user"]).client.network()
    )


@pytest.mark.parametrize(
    ("path", "line", "args"),
    [
        ("project/.env", "OPENAI_BASE_URL=https://llm.example", ()),
        ("project/.env.local", "\ufeffexport OPENAI_API_BASE = 'https://llm.example'\r\n", ()),
        ("project/config/prod.env", "openai_base_url=https://llm.example", ()),
        (".env", "AZURE_OPENAI_ENDPOINT=https://llm.example", ()),
        ("tool/.env", "OPENAI_BASE_URL=https://llm.example", ("../tool",)),
        ("vars", "OPENAI_BASE_URL=https://llm.example", ("--env-file=../vars",)),
    ],
)
def test_a_base_url_that_the_program_may_load_is_neither_hidden_nor_used(plan, path, line, args):
    made = plan(files={path: line}, args=args)
    assert OPENAI not in keys(made) and ANTHROPIC in keys(made)
    assert " sets " in made.direct[0] and "llm.example" not in repr(made.config) + made.direct[0]
    assert OPENAI in keys(plan(args=args, upstream="http://127.0.0.1:9"))
    assert OPENAI in keys(plan(args=args, env={OPENAI: "https://llm.example"}))


@pytest.mark.parametrize(
    "files",
    [
        {"project/.env": "OPENAI_API_KEY=sk-proj-1\nOPENAI_BASE_URL=\n# ANTHROPIC_BASE_URL=x"},
        {"project/.env.example": "OPENAI_BASE_URL=https://llm.example"},
        {"project/.env/pyvenv.cfg": "a virtual environment"},
    ],
)
def test_a_file_that_names_no_other_way_changes_nothing(plan, files):
    assert plan(files=files).direct == []


def test_a_proxy_that_the_program_may_load_is_not_skipped(plan):
    assert not plan(files={"project/.env": "HTTPS_PROXY=http://proxy"}).routes


@pytest.mark.parametrize("team", [{}, {"THINWIRE_URL": "https://team.example"}])
def test_a_guessed_provider_gets_only_its_own_keys(plan, team, monkeypatch):
    for name, value in team.items():
        monkeypatch.setenv(name, value)
    made = plan()
    path = next(route.path for route in made.routes if route.key == OPENAI) + "/embeddings"

    def goes_to(**headers):
        return str(destination(path, "", headers, made.config.settings).url)

    assert goes_to(authorization="Bearer sk-proj-1") == "https://api.openai.com/v1/embeddings"
    for headers in ({"authorization": "Bearer sk-0123"}, {"authorization": "Bearer any"}, {}):
        with pytest.raises(Refusal, match="export that variable"):
            goes_to(**headers)


def test_gemini_cli_does_not_take_a_projects_key_to_another_host(plan):
    assert plan(Gemini, files={"project/.env": "GEMINI_API_KEY=key"}).routes
    with pytest.raises(UserError, match="GOOGLE_GEMINI_BASE_URL"):
        plan(Gemini, files={"project/.env": "GOOGLE_GEMINI_BASE_URL=https://llm.example"})
