"""A gateway that is started again has its run's settings, though no credential was stored."""

import pytest

from tests.support.child import named
from tests.support.desk import write
from tests.support.user import user_home  # noqa: F401 - used by every test
from thinwire.features.clients.plan import make_plan
from thinwire.features.clients.revival import RECORD, Record
from thinwire.store.config.sources import load_config
from thinwire.store.errors import UserError

CONFIG = """
mode = "max"
exempt_tools = ["Read"]
budget_usd_per_day = 2
token = "secret-token"
[aliases]
mine = "claude-opus-5-5"
"""


def test_settings_come_back_and_secrets_are_read_afresh(home, tmp_path, monkeypatch):
    write(home.config, CONFIG)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("THINWIRE_STORE", "redis://:secret-password@127.0.0.1:9")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9/own")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret-key")
    plan = make_plan([str(named("claude", tmp_path))], load_config())
    saved = write(tmp_path / RECORD, Record.of(plan, "https://127.0.0.1:1").text())
    write(tmp_path / "settings.json", {})
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    write(home.config, "")

    assert "secret" not in saved.read_text()
    assert Record.read(tmp_path).plan(tmp_path).config.settings == plan.config.settings
    monkeypatch.delenv("THINWIRE_STORE")
    with pytest.raises(UserError, match='"store"'):
        Record.read(tmp_path).plan(tmp_path)
