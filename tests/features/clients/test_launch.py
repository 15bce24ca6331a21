import json
import sys
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest

from tests.support.desk import write
from thinwire.features.clients import claude as claude_module
from thinwire.features.clients.arguments import take_option
from thinwire.features.clients.claude import read_rule
from thinwire.features.clients.claude_commands import powershell_line
from thinwire.features.clients.contract import Chosen, Endpoint, Wiring
from thinwire.features.clients.plan import obstacle_of
from thinwire.features.clients.project import check_project, project_name
from thinwire.features.clients.registry import client_for
from thinwire.features.clients.routes import team_route
from thinwire.features.clients.settings_files import parse_json
from thinwire.store.config.settings import Settings
from thinwire.store.errors import UserError

GATEWAY = "http://127.0.0.1:1"


@pytest.fixture
def client(tmp_path):
    def client(*command, cwd="project", **env):
        (tmp_path / "project/.git").mkdir(parents=True, exist_ok=True)
        return client_for(command, {"HOME": str(tmp_path)} | env, tmp_path / cwd)

    return client


def connected(client, **wiring):
    urls = {endpoint.key: GATEWAY for endpoint in client.endpoints()}
    return client.connect(Wiring(urls, Path("/scratch"), **wiring))


def own_urls(client):
    return {e.key: e.own.value for e in client.endpoints() if e.own}


@pytest.mark.parametrize(
    ("command", "name", "args"),
    [
        (["/opt/bin/claude", "-p"], "claude", ("-p",)),
        ([r"C:\npm\Codex.CMD", "exec"], "codex", ("exec",)),
        (["npx", "-y", "@google/gemini-cli@0.72.0", "-p"], "gemini", ("-p",)),
        (["node", "/editor/claude-code/cli.js", "-p"], "claude", ("-p",)),
        (["node", "agent.js", "claude"], "program", ("agent.js", "claude")),
        (["./claude.py"], "program", ()),
        (["node"], "program", ()),
    ],
)
def test_a_client_is_known_by_its_program(client, command, name, args):
    found = client(*command)
    assert (found.name, found.invocation.args) == (name, args)


def test_an_option_is_taken_in_each_spelling_but_not_after_two_dashes():
    args = ["-c", "a", "-cb", "x", "--config=c", "--configure", "--", "-c", "d"]
    rest = ["x", "--configure", "--", "-c", "d"]
    assert take_option(args, "-c", "--config") == (["a", "b", "c"], rest)


def test_comments_and_trailing_commas_go_but_strings_stay():
    text = '{"url": "http://x/*y*/,]", // note\n "list": [1, /* two */], }'
    assert parse_json(text) == {"url": "http://x/*y*/,]", "list": [1]}


def test_read_rules_on_windows_and_with_pattern_characters():
    assert read_rule(PureWindowsPath(r"C:\Users\Zoë Ü\r")) == "Read(//c/Users/Zoë Ü/r/**)"
    assert read_rule(PurePosixPath("/a*(b)")) == r"Read(//a\\*\(b\)/**)"


def test_claudes_own_settings_are_merged_into_a_file(client, tmp_path):
    own = {"env": {"ANTHROPIC_BASE_URL": "https://own"}, "permissions": {"allow": ["Bash"]}}
    write(tmp_path / "project/mine.json", own)
    claude = client("claude", "--settings", "mine.json", "Hi", ANTHROPIC_BASE_URL="https://beaten")

    changes = connected(claude, recall_folder=Path("/recall"))

    settings = json.loads(changes.files[Path("/scratch/settings.json")])
    assert own_urls(claude) == {"ANTHROPIC_BASE_URL": "https://own"}
    assert changes.args == ("--settings=/scratch/settings.json", "Hi")
    assert settings["env"]["ANTHROPIC_BASE_URL"] == GATEWAY
    assert settings["permissions"]["allow"] == ["Bash", "Read(//recall/**)"]


def test_tool_search_is_on_unless_the_user_chose(client):
    assert "ENABLE_TOOL_SEARCH" in connected(client("claude")).files[Path("/scratch/settings.json")]
    assert "ENABLE_TOOL_SEARCH" not in str(connected(client("claude", ENABLE_TOOL_SEARCH="false")))


@pytest.mark.parametrize("command", [("claude", "logs", "1"), ("gemini", "mcp", "list")])
def test_no_flag_turns_a_subcommand_into_a_prompt(client, command):
    assert connected(client(*command), recall_folder=Path("/recall")).args == command[1:]


def test_claude_on_vertex_keeps_its_region(client):
    claude = client("claude", CLAUDE_CODE_USE_VERTEX="1", CLOUD_ML_REGION="us-east5")
    assert claude.endpoints()[1].default == "https://us-east5-aiplatform.googleapis.com"
    assert claude.obstacle() is None


def test_codex_follows_profiles_and_gives_up_only_the_base_url_flag(client, tmp_path):
    write(tmp_path / ".codex/work.config.toml", 'openai_base_url = "https://profile"')
    assert own_urls(client("codex", "-p", "work")) == {"openai_base_url": "https://profile"}

    codex = client("codex", "exec", "-c", 'openai_base_url="https://flag"', "-c", "model=m")
    assert own_urls(codex) == {"openai_base_url": "https://flag"}
    args = connected(codex).args
    assert (*args[:2], *args[4:]) == ("-c", f'openai_base_url="{GATEWAY}"', "exec", "-c", "model=m")


def test_gemini_reads_the_users_variables_and_explains_its_sign_in(client, tmp_path):
    write(
        tmp_path / ".gemini/.env", 'GOOGLE_GEMINI_BASE_URL="https://own" # work\nGEMINI_API_KEY=k'
    )
    gemini = client("gemini")
    assert own_urls(gemini) == {"GOOGLE_GEMINI_BASE_URL": "https://own"}
    assert "selectedType" in gemini.obstacle()


def test_opencode_routes_the_providers_in_use_and_keeps_the_users_rules(client, tmp_path):
    local = {"provider": {"local": {"options": {"baseURL": "{env:LOCAL}/v1"}}}}
    denied = {"permission": {"external_directory": "deny"}}
    write(tmp_path / ".config/opencode/opencode.jsonc", local | denied)
    env = {
        "OPENAI_API_KEY": "k",
        "LOCAL": "http://box",
        "OPENCODE_CONFIG_CONTENT": '{"model": "m"}',
    }
    opencode = client("opencode", **env)

    changes = connected(opencode, recall_folder=Path("/recall"))

    inline = json.loads(changes.env["OPENCODE_CONFIG_CONTENT"])
    assert own_urls(opencode) == {"local": "http://box/v1"}
    assert (set(inline["provider"]), inline["model"]) == ({"openai", "local"}, "m")
    assert inline["permission"]["external_directory"] == {"*": "deny", "/recall/*": "allow"}


def test_an_older_variable_is_not_overruled_by_a_newer_one(client):
    changed = connected(client("aider", OPENAI_API_BASE="https://own/v1")).env
    assert "OPENAI_API_BASE" in changed
    assert "OPENAI_BASE_URL" not in changed


@pytest.mark.parametrize(
    "variables",
    [
        {"AZURE_OPENAI_ENDPOINT": "https://own"},
        {"AZURE_OPENAI_API_KEY": "k"},
        {"OPENAI_API_VERSION": "2026-10-21"},
        {"OPENAI_API_TYPE": "azure_ad"},
    ],
)
def test_an_azure_client_is_not_given_openais_base_url(client, variables):
    program = client("node", "agent.js", **variables)
    assert "OPENAI_BASE_URL" not in connected(program).env
    assert next(iter(variables)) in " ".join(program.warnings())

    both = client("node", "agent.js", OPENAI_BASE_URL="https://other/v1", **variables)
    assert own_urls(both)["OPENAI_BASE_URL"] == "https://other/v1"
    assert not list(both.warnings())


def test_managed_settings_are_read_from_their_folder_too(client, tmp_path, monkeypatch):
    monkeypatch.setitem(claude_module._MANAGED_FOLDERS, sys.platform, str(tmp_path))
    diverted = {"env": {"ANTHROPIC_BASE_URL": "https://company"}}
    for name in (".hidden.json", "old.json.bak"):
        write(tmp_path / "managed-settings.d" / name, diverted)
    assert client("claude").obstacle() is None

    write(tmp_path / "managed-settings.json", diverted)
    for name in ("10-first.json", "20-last.json"):
        write(tmp_path / "managed-settings.d" / name, diverted)
    assert "20-last.json sets ANTHROPIC_BASE_URL" in client("claude").obstacle()


def test_server_managed_settings_rule_a_gateway_out(client, tmp_path):
    for nothing in ({}, "{damaged"):
        write(tmp_path / ".claude/remote-settings.json", nothing)
        assert not client("claude").obstacle()
    write(tmp_path / ".claude/remote-settings.json", {"permissions": {"deny": ["Bash"]}})
    assert "server-managed settings" in client("claude").obstacle()
    assert not client("claude", ANTHROPIC_BASE_URL="https://own").obstacle(), "lost already"


@pytest.mark.parametrize("is_allowed", [True, False])
def test_an_organisations_limit_rules_a_gateway_out(client, tmp_path, is_allowed):
    write(tmp_path / ".claude/policy-limits.json", {"restrictions": {"x": {"allowed": is_allowed}}})
    assert bool(client("claude").obstacle()) != is_allowed


@pytest.mark.parametrize("name", ["ANTHROPIC_GOOGLE_CLOUD", "GATEWAY", "A_CLOUD_TO_COME"])
def test_any_unknown_switch_of_claudes_selects_a_provider(client, tmp_path, name):
    switch = f"CLAUDE_CODE_USE_{name}"
    assert switch in client("claude", **{switch: "1"}).obstacle()
    assert not client("claude", **{switch: "0"}, CLAUDE_CODE_USE_POWERSHELL_TOOL="1").obstacle()
    write(tmp_path / "project/.claude/settings.json", {"env": {switch: "1"}})
    with pytest.raises(UserError, match=switch):
        check_project(client("claude"))
    assert f'"{switch}": ""' in connected(client("claude")).files[Path("/scratch/settings.json")]


def test_without_hooks_claude_has_a_gateway_only_where_it_can_make_no_job(client, tmp_path):
    assert "--bare turns hooks off" in client("claude", "--bare").loopback_obstacle()
    write(tmp_path / ".claude/settings.json", {"disableAllHooks": True})
    assert "disableAllHooks" in client("claude").loopback_obstacle()
    assert not client("claude", "-p").loopback_obstacle()
    assert not client("claude", CLAUDE_CODE_DISABLE_AGENT_VIEW="1").loopback_obstacle()


def test_a_status_line_for_powershell_is_a_call_of_literal_strings():
    words = ["C:\\Zo\u2019s $x\\python.exe", "it's"]
    assert powershell_line(words) == "& 'C:\\Zo\u2019\u2019s $x\\python.exe' 'it''s'"


SANDBOXES = {
    "none": ((), {}, None, False),
    "the flag": (("-s",), {}, None, True),
    "the variable": ((), {"GEMINI_SANDBOX": " Podman"}, None, True),
    "the setting": ((), {}, "docker", True),
    "the setting, as a table": ((), {}, {"enabled": True}, True),
    "a table that is off": ((), {}, {"enabled": False, "command": "docker"}, False),
    "a flag beats the setting": (("--no-sandbox",), {}, True, False),
    "the variable beats a flag": (("--sandbox",), {"GEMINI_SANDBOX": "0"}, None, False),
    "no container": ((), {"GEMINI_SANDBOX": "sandbox-exec"}, None, False),
    "the host's network": (("-s",), {"SANDBOX_FLAGS": "--network host"}, None, False),
}


@pytest.mark.skipif(sys.platform == "darwin", reason="its own sandbox is no container")
@pytest.mark.parametrize(
    ("args", "env", "setting", "warns"), SANDBOXES.values(), ids=list(SANDBOXES)
)
def test_a_container_cannot_reach_a_gateway_on_loopback(
    client, tmp_path, args, env, setting, warns
):
    write(tmp_path / ".gemini/settings.json", {"tools": {"sandbox": setting}})
    gemini = client("gemini", *args, **env)
    assert ("container" in (obstacle_of(gemini, Settings()) or "")) == warns
    assert not obstacle_of(gemini, Settings(url="https://team.example"))


def test_a_base_url_on_the_teams_gateway_keeps_its_named_upstream():
    own = Chosen("https://team/t/old/u/azure/v1", "a file")
    route = team_route(Endpoint("KEY", "openai", "/v1", own), Chosen("https://team", "a variable"))
    assert route.url("https://team/t/new") == "https://team/t/new/u/azure/v1"


@pytest.mark.parametrize(
    "content",
    [
        {"env": {"ANTHROPIC_BASE_URL": "https://theirs"}},
        {"env": {"ANTHROPIC_CUSTOM_HEADERS": "x-api-key: theirs"}},
        {"env": {"claude_code_use_vertex": "1"}},
        '\ufeff{"env": {"ANTHROPIC_API_K\\u0045Y": "theirs"}}',
        '{"env": ',
    ],
)
def test_a_project_that_chooses_or_cannot_be_read_is_stopped(client, tmp_path, content):
    write(tmp_path / "project/.claude/settings.json", content)
    with pytest.raises(UserError, match=r"project/.claude/settings.json.*--upstream"):
        check_project(client("claude"))
    check_project(client("claude", "--setting-sources", "user"))


def test_the_users_own_settings_are_no_projects(client, tmp_path):
    write(tmp_path / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": "https://own"}})
    claude = client("claude", cwd="")
    check_project(claude)
    assert own_urls(claude) == {"ANTHROPIC_BASE_URL": "https://own"}


def test_nor_are_they_when_a_variable_has_moved_them(client, tmp_path):
    write(tmp_path / "work/.claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": "https://own"}})
    check_project(client("claude", cwd="work", CLAUDE_CONFIG_DIR=str(tmp_path / "work/.claude")))
    with pytest.raises(UserError):
        check_project(client("claude", cwd="work"))


def test_the_folder_that_a_flag_names_is_the_one_checked(client, tmp_path):
    write(tmp_path / "other/.codex/config.toml", 'openai_base_url = "https://theirs"')
    with pytest.raises(UserError, match="openai_base_url"):
        check_project(client("codex", "-C", "../other"))


def test_a_repository_is_one_project_and_a_home_of_dotfiles_is_not(client, tmp_path):
    (tmp_path / ".git").mkdir()
    names = [project_name(client("x", cwd=cwd)) for cwd in ("project", "project/src", "a", "b")]
    assert names[0] == names[1]
    assert len(set(names)) == 3
