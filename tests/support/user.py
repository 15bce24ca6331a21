"""A fixture that keeps the developer's own clients, keys and base URLs out of a test."""

import os

import pytest

_THEIRS = (
    "ANTHROPIC_", "AZURE_", "CLAUDE_", "CODEX_", "CODE_ASSIST_", "ENABLE_TOOL_SEARCH", "GEMINI_",
    "GOOGLE_", "OPENAI_", "OPENCODE_", "OPENROUTER_", "XDG_",
)  # fmt: skip


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(_THEIRS)]:
        monkeypatch.delenv(name)
    (folder := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder
