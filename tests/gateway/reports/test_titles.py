import json

import pytest

from thinwire.gateway.reports.titles import titles_of


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values).encode()


def made_up(title):
    return lines({"type": "ai-title", "aiTitle": title})


RENAMED = lines({"type": "custom-title", "customTitle": "Mine"})
BULK = lines({"type": "user", "message": "x" * 1000}) * 600
LOGS = {
    "the latest title": (made_up("Old") + made_up("Café"), "Café"),
    "the user's own before a later one": (RENAMED + made_up("Later"), "Mine"),
    "at the start of a long log": (made_up("First") + BULK, "First"),
    "at its end": (made_up("First") + BULK + made_up("Last"), "Last"),
    "beside a line that is still being written": (made_up("Whole") + made_up("Half")[:-9], "Whole"),
    "with a byte-order mark and CRLF": (b"\xef\xbb\xbf" + made_up("A")[:-1] + b"\r\n", "A"),
    "half a surrogate pair": (b'{"type": "ai-title", "aiTitle": "a\\ud800"}', "a?"),
    "no text": (made_up(7) + made_up(" "), None),
    "only quoted in a message": (lines({"type": "user", "x": {"type": "ai-title"}}), None),
}


@pytest.fixture(autouse=True)
def client_folders(tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "projects" / "-shop").mkdir(parents=True)


@pytest.mark.parametrize(("log", "title"), LOGS.values(), ids=list(LOGS))
def test_claude_codes_title(tmp_path, log, title):
    (tmp_path / "projects/-shop/s1.jsonl").write_bytes(log)

    assert titles_of(["s1", "s2", "*", "../-shop/s1"]) == ({"s1": title} if title else {})


def test_codexs_latest_name_of_each_session_that_was_asked_for(tmp_path):
    names = [("s1", "Old"), ("s2", "Other"), ("s1", "New")]
    index = lines(*({"id": session, "thread_name": name} for session, name in names))
    (tmp_path / "session_index.jsonl").write_bytes(index)

    assert titles_of(["s1"]) == {"s1": "New"}
