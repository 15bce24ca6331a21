"""Editing the user's config file."""

import sys

import pytest

from thinwire.features.audit.levers import find_lever
from thinwire.features.audit.saved_levers import ConfigEdit
from thinwire.gateway.config.saved_lever import SavedLever
from thinwire.gateway.config.sources import load_config
from thinwire.gateway.errors import UserError

KEY = ("claude", "deny:Workflow")
LEVER = SavedLever(args=('--settings={"a":"b"}',), env={"A": "1"}, predicted_tokens=0)
CONFIGS = {
    "empty": "",
    "comments": '# mine\nmode = "max"  # for now\n\n[aliases]\n# fast\nquick = "gpt-5.5"\n',
    "another lever": '[levers.claude.own]\nargs = ["--bare"]\n',
    "another client": '[levers.codex.own]\nargs = ["-c", "a=1"]\n\n[aliases]\nq = "gpt-5.5"\n',
    "scattered": '[levers.claude.a]\n\n[aliases]\nq = "gpt-5.5"\n\n[levers.claude.b]\n',
    "inline": 'levers = {claude = {own = {args = ["--bare"]}}}\n',
    "dotted": 'levers.claude.own.args = ["--bare"]\nmode = "max"\n',
    "windows": '# mine\r\nmode = "max"\r\n',
}


@pytest.mark.parametrize("text", CONFIGS.values(), ids=list(CONFIGS))
def test_a_lever_is_saved_and_undone_and_the_rest_stays(home, text):
    home.create()
    home.config.write_bytes(text.encode())
    before = load_config().settings
    measured = LEVER.model_copy(update={"measured_tokens": 7})

    for lever in (LEVER, measured):
        ConfigEdit.of(home.config, {KEY: lever}).save()
        after = load_config().settings
        assert after.levers["claude"] == before.levers.get("claude", {}) | {KEY[1]: lever}
        assert after.model_copy(update={"levers": before.levers}) == before

    ConfigEdit.of(home.config, {KEY: None}).save()
    assert load_config().settings == before
    assert home.config.read_text().split() == text.split()


def own(*names):
    return {("thinwire", name): find_lever("thinwire", name).saved() for name in names}


@pytest.mark.parametrize("text", CONFIGS.values(), ids=list(CONFIGS))
def test_a_setting_of_thinwires_is_saved_and_the_earlier_one_comes_back(home, text):
    home.create()
    home.config.write_bytes(text.encode())

    ConfigEdit.of(home.config, own("mode:balanced", "keep-warm")).save()
    ConfigEdit.of(home.config, own("mode:lossless")).save()
    settings = load_config().settings
    assert (settings.mode, settings.keep_warm) == ("lossless", True)
    assert set(settings.levers["thinwire"]) == {"mode:lossless", "keep-warm"}

    ConfigEdit.of(home.config, dict.fromkeys(own("mode:lossless", "keep-warm"))).save()
    assert home.config.read_text().split() == text.split()


def test_a_setting_that_the_user_has_changed_since_is_left_alone(home):
    home.create()
    ConfigEdit.of(home.config, own("mode:max")).save()
    home.config.write_text(home.config.read_text().replace('"max"', '"lossless"', 1))

    ConfigEdit.of(home.config, dict.fromkeys(own("mode:max"))).save()

    assert home.config.read_text().strip() == 'mode = "lossless"'


def test_a_change_made_meanwhile_is_not_overwritten(home):
    home.create()
    edit = ConfigEdit.of(home.config, {KEY: LEVER})
    home.config.write_text('mode = "max"\n')

    with pytest.raises(UserError, match="changed meanwhile"):
        edit.save()

    assert home.config.read_text() == 'mode = "max"\n'


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_linked_config_stays_a_link_and_private(home, tmp_path):
    home.create()
    (real := tmp_path / "dotfiles.toml").write_text('mode = "max"\n', encoding="utf-16")
    home.config.symlink_to(real)

    ConfigEdit.of(home.config, {KEY: LEVER}).save()

    assert home.config.is_symlink() and real.stat().st_mode & 0o077 == 0
    assert (load_config().settings.mode, load_config().settings.levers["claude"]) == (
        "max",
        {KEY[1]: LEVER},
    )
