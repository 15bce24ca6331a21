"""Editing the user's config file."""

import pytest

from tests.support.gateway import thinwire
from thinwire.features.levers.catalogue import as_saved, find_lever
from thinwire.features.levers.config_edit import ConfigEdit
from thinwire.store.config.saved_lever import SavedLever
from thinwire.store.config.sources import load_config
from thinwire.store.errors import UserError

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
    "declared": '[levers]\n\n[levers.claude]\nown = {args = ["--bare"]}\n',
    "no last newline": 'levers.claude.own.args = ["--bare"]',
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
    assert home.config.read_bytes() == text.encode()


def own(*names):
    return {("thinwire", name): as_saved(find_lever("thinwire", name)) for name in names}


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


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
def test_the_encoding_and_the_line_endings_stay(home, encoding):
    home.create()
    home.config.write_bytes(saved := '\ufeff# Zoë\r\nmode = "max"\r\n'.encode(encoding))

    ConfigEdit.of(home.config, {KEY: LEVER}).save()

    text = home.config.read_bytes().decode(encoding)
    assert text.startswith("\ufeff# Zoë") and text.count("\n") == text.count("\r\n") == 3
    assert load_config().settings.levers["claude"] == {KEY[1]: LEVER}
    ConfigEdit.of(home.config, {KEY: None}).save()
    assert home.config.read_bytes() == saved


def test_a_setting_added_at_the_end_afterwards_is_a_setting(home):
    home.create()
    ConfigEdit.of(home.config, {KEY: LEVER} | own("keep-warm")).save()
    home.config.write_text(f"{home.config.read_text()}budget_usd_per_day = 3\n")

    assert load_config().settings.budget_usd_per_day == 3


AS_TABLES = """\
mode = "max"  # tune chose it
prot = 1

# about terse
[levers.claude.terse]  # on its header
args = [
  "--a#b",  # in its list
]
# between its keys
saved_by = "tune"

[levers.thinwire."mode:max"]
settings = {mode = "max"}
saved_by = "tune"
holdout = 5

# my aliases
[aliases]
q = "gpt-5.5"
"""
LEFT = """\
# tune chose it
prot = 1

# about terse
# on its header
# in its list
# between its keys
holdout = 5

# my aliases
[aliases]
q = "gpt-5.5"
"""


async def test_undo_takes_only_its_own_lines_out_of_tables_and_despite_bad_settings(home):
    home.create()
    home.config.write_text(AS_TABLES)

    done = await thinwire("tune", "--undo", "--yes")

    assert (done.status, home.config.read_text()) == (0, LEFT)
