"""A user's names and text reach a client as they were written."""

import tomllib
from pathlib import Path

import pytest

from tests.support.desk import write
from thinwire.features.clients.arguments import take_option
from thinwire.features.clients.contract import Wiring
from thinwire.features.clients.launch import without_cmd
from thinwire.features.clients.project import check_project
from thinwire.features.clients.registry import client_for
from thinwire.store.errors import UserError

URL, PROMPT = "http://127.0.0.1:1", 'why does "make && deploy" fail at %PATH%'


def codex_settings(home, *args, token=None):
    codex = client_for(["codex", "exec", *args], {"HOME": str(home)}, home)
    changes = codex.connect(Wiring({codex.endpoints()[0].key: URL}, Path("/run"), token=token))
    overrides, _ = take_option(changes.args, "-c")
    assert all("." not in text.partition("=")[0] for text in overrides)
    return tomllib.loads("\n".join(overrides)), changes


@pytest.mark.parametrize("name", ["llm.corp", "a b=c", 'q"}', "zoë\x7f😀", "x.base_url"])
def test_a_codex_provider_may_have_any_name(tmp_path, name):
    spelt = "".join(f"\\U{ord(letter):08x}" for letter in name)
    write(tmp_path / ".codex/config.toml", f'model_provider = "{spelt}"')

    settings, changes = codex_settings(tmp_path, token="secret")

    assert settings["model_providers"][name]["base_url"] == URL
    (variable,) = settings["model_providers"][name]["env_http_headers"].values()
    assert changes.env[variable] == "secret" and "secret" not in " ".join(changes.args)
    assert variable in settings["shell_environment_policy"]["exclude"]


def test_the_users_own_codex_overrides_are_kept(tmp_path):
    write(tmp_path / ".codex/config.toml", 'shell_environment_policy.exclude = ["AWS_*"]')
    provider = 'model_providers.ours={name="Ours",base_url="https://own"}'

    settings, _ = codex_settings(tmp_path, "-c", 'model_provider="ours"', "-c", provider)

    assert settings["model_providers"]["ours"].items() >= {("name", "Ours"), ("base_url", URL)}
    assert "AWS_*" in settings["shell_environment_policy"]["exclude"]


def test_a_dot_does_not_hide_a_projects_opencode_provider(tmp_path):
    write(tmp_path / "p/opencode.json", {"provider": {"llm.corp": {"options": {"baseURL": URL}}}})
    with pytest.raises(UserError, match="baseURL"):
        check_project(client_for(["opencode"], {"HOME": str(tmp_path)}, tmp_path / "p"))


SHIMS = {
    "npm": (
        r'SET "_prog=%dp0%\node.exe"' "\r\n" r'"%_prog%"  "%dp0%\lib\a.js" %*',
        "node.exe lib/a.js",
    ),
    "pnpm": (r'"%~dp0\node.exe"  "%~dp0\lib\a.js" %*', "node.exe lib/a.js"),
    "native": (r'"%dp0%\lib\a.exe"   %*', "lib/a.exe"),
}


@pytest.mark.parametrize(("text", "started"), SHIMS.values(), ids=list(SHIMS))
def test_a_windows_shims_target_is_started_in_its_place(tmp_path, text, started):
    write(tmp_path / "node.exe", "")
    command = without_cmd(write(tmp_path / "codex.cmd", text), [PROMPT], {})
    assert command == (*(str(tmp_path / name) for name in started.split()), PROMPT)


def test_another_batch_file_gets_only_plain_words(tmp_path):
    script = write(tmp_path / "agent.bat", "python agent.py %*")
    assert without_cmd(script, ["--model=m", "Fix it"], {}) == (str(script), "--model=m", "Fix it")
    with pytest.raises(UserError, match=r"cmd\.exe"):
        without_cmd(script, [PROMPT], {})
