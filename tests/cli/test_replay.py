import json
import shutil
import sqlite3
import time
import zlib
from contextlib import closing
from datetime import datetime

import pytest
from click.testing import CliRunner

from tests.support.logs import SAMPLES, cached, claude_log, write_lines
from thinwire.cli.main import main
from thinwire.corpus.manifest import BUNDLED
from thinwire.features.files import corpus as corpus_check
from thinwire.features.files.documents import Document

LOG = BUNDLED / "conversations" / "chat-order-questions.json"


def thinwire(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_the_bundled_corpus_is_priced_without_touching_the_users_store(home):
    result = json.loads(thinwire("replay", "--json").stdout)

    assert result["conversations"] == len(result["rows"]) == 5
    assert result["turns"] == sum(row["turns"] for row in result["rows"])
    assert 0 < result["bill_saved"] < 100
    assert 0 < result["tokens_saved"] < 100
    assert {row["name"].partition("/")[0] for row in result["files"]} == {"source", "prose", "data"}
    assert not home.state.exists()


def test_a_folder_lists_what_was_skipped_and_compares_the_settings(tmp_path):
    logs = shutil.copytree(SAMPLES / "claude-code", tmp_path / "logs")
    (logs / "settings.json").write_text('{"theme": "dark"}')

    shown = thinwire("replay", logs, "--compare").stdout

    assert "not a log that thinwire can read (settings.json, line 1)" in shown
    assert "max mode, kept warm" in shown
    assert "Simulated bill" in shown
    assert "Accuracy: the log's own usage" in shown


def test_days_count_recent_requests_and_rows_name_their_project_and_date(tmp_path, home):
    day, now = 86_400, time.time()
    folder = r"C:\Users\ada\shop"
    write_lines(tmp_path / "logs/old.jsonl", claude_log(cached(2), "old", now - 20 * day))
    write_lines(
        tmp_path / "logs/long.jsonl",
        claude_log(cached(4), "secret", now - 9 * day, 3 * day, cwd=folder),
    )
    shutil.copy(LOG, tmp_path / "logs")

    result = json.loads(thinwire("replay", tmp_path / "logs", "--days", 7, "--json").stdout)
    shown = thinwire("replay", tmp_path / "logs", "--days", 7).stdout

    (row,) = result["rows"]
    assert (row["name"], row["project"], row["turns"]) == ("long.jsonl", "shop", 3)
    assert f"shop {datetime.fromtimestamp(now - 6 * day):%Y-%m-%d %H:%M}" in shown
    assert "a conversation with no date" in shown
    refused = thinwire("replay", tmp_path / "logs/old.jsonl", "--days", 7)
    assert (refused.exit_code, "in the last 7 days" in refused.stderr) == (2, True)
    with closing(sqlite3.connect(home.state / "replay.db")) as database:
        kept = [zlib.decompress(value) for (value,) in database.execute("SELECT value FROM kept")]
    assert kept
    assert not [value for value in kept if b"secret" in value]


def test_the_users_settings_apply_but_observe_shows_what_balanced_would_save(monkeypatch):
    monkeypatch.setenv("THINWIRE_MODE", "observe")
    monkeypatch.setenv("THINWIRE_DISABLED_STAGES", "json")
    result = json.loads(thinwire("replay", LOG, "--json").stdout)
    assert result["mode"] == "balanced"
    assert "json" not in {stage["name"] for stage in result["stages"]}


def test_a_model_for_one_dialect_beats_a_model_for_all():
    flags = ("--model", "anthropic=claude-haiku-4-5", "--model", "gpt-6-luna", "--json")
    rows = json.loads(thinwire("replay", *flags).stdout)["rows"]
    assert {(row["dialect"] == "anthropic", row["model"]) for row in rows} == {
        (True, "claude-haiku-4-5"),
        (False, "gpt-6-luna"),
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere: no such file"),
        ([BUNDLED / "prose" / "runbook.md"], "runbook.md, line 1: not JSON"),
        ([BUNDLED / "data"], "found no request to a model"),
        (["--mode", "tiny"], 'bad setting "mode"'),
        (["--model", "gtp-6"], 'no price is known for "gtp-6"'),
        (["--model", "soap=gpt-5.5"], "expected MODEL"),
        (["--baseline", LOG], "not a baseline"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(arguments, message):
    result = thinwire("replay", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_baseline_shows_only_the_rows_that_changed(tmp_path, monkeypatch):
    saved, printed = tmp_path / "saved.json", tmp_path / "printed.json"
    printed.write_text(
        thinwire("replay", "--mode", "max", "--save-baseline", saved, "--json").stdout
    )
    assert [thinwire("replay", "--baseline", path).exit_code for path in (saved, printed)] == [0, 0]

    monkeypatch.setenv("THINWIRE_DISABLED_STAGES", "json")
    result = thinwire("replay", "--baseline", saved)

    assert result.exit_code == 1
    assert "chat-order-questions.json, in max mode" in result.stdout
    assert "anthropic-short-questions" not in result.stdout
    assert "has gone" in thinwire("replay", LOG, "--baseline", saved).stdout


def test_saving_a_baseline_never_overwrites_a_log(tmp_path):
    log = shutil.copy(LOG, tmp_path / "log.json")
    result = thinwire("replay", "--save-baseline", log)
    assert result.exit_code == 2
    assert "will not overwrite" in result.stderr
    assert log.read_bytes() == LOG.read_bytes()


def test_a_frozen_corpus_replays_until_a_file_changes(tmp_path):
    frozen = tmp_path / "frozen"
    assert thinwire("corpus", "freeze", SAMPLES / "codex", "--to", frozen).exit_code == 0
    assert json.loads(thinwire("replay", frozen, "--json").stdout)["turns"] == 10

    changed = min((frozen / "conversations").iterdir())
    changed.write_bytes(changed.read_bytes() + b"\n")
    result = thinwire("replay", frozen)

    assert result.exit_code == 2
    assert f"{changed.name} has changed" in result.stderr


def test_everything_in_the_bundled_corpus_agrees_by_both_routes():
    result = json.loads(thinwire("corpus", "check", "--json").stdout)
    assert [check for check in result["checks"] if not check["agrees"]] == []
    assert len(result["checks"]) == 3 * 16


def test_client_logs_agree_by_both_routes_and_a_difference_fails_the_check(tmp_path, monkeypatch):
    def read_sources(paths, stdin):
        sources = real(paths, stdin)
        return sources if paths != ["-"] else type(sources)({"-": Document("Something else.")})

    real = corpus_check.read_sources
    monkeypatch.setattr(corpus_check, "read_sources", read_sources)
    thinwire(
        "corpus", "freeze", SAMPLES, BUNDLED / "prose/returns.txt", "--to", tmp_path / "frozen"
    )

    result = thinwire("corpus", "check", tmp_path / "frozen", "--json")

    assert result.exit_code == 1
    failed = {check["name"] for check in json.loads(result.stdout)["checks"] if not check["agrees"]}
    assert failed == {"prose/returns.txt"}


def test_a_lone_surrogate_in_a_models_name(tmp_path):
    body = {"model": "house-\ud83d", "messages": [{"role": "user", "content": "Hello."}]}
    transcript = {"dialect": "anthropic", "request": body, "turns": [{"upto": 1}]}
    (tmp_path / "log.json").write_text(json.dumps(transcript))
    for flags in ((), ("--json",)):
        assert thinwire("replay", tmp_path / "log.json", *flags).exit_code == 0
