"""`stats --logs`: the requests in Claude Code's and Codex's own logs."""

import gzip
import json
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from unittest.mock import Mock

import pytest

from tests.cli.test_spend import run
from tests.support.logs import SAMPLES, cached, claude_log, read, replayed, write_lines
from tests.support.traces import store_traces, turn
from tests.support.user import user_home  # noqa: F401
from thinwire.corpus.importers import usage as reading
from thinwire.corpus.importers.lines import priced_in
from thinwire.features.client_logs import reading as pricing
from thinwire.pipeline.accounting.bill import bill_for
from thinwire.pipeline.charges import TIERS, Totals
from thinwire.pipeline.dialects import ANTHROPIC
from thinwire.pipeline.usage import Usage
from thinwire.store.config.sources import load_config
from thinwire.store.logged import LoggedRequests
from thinwire.store.sqlite_traces import SqliteTraces

NOW = int(time.time()) - 7200
SESSION = "7f3a9c1e-0000-4000-8000-000000000001"
UNIQUE = "msg_01AAAAAAAAAAAAAAAAAAAA{n}"
PLAN = {"plan_type": "plus", "primary": {"used_percent": 42, "window_minutes": 300, "resets_at": 9}}


def session(turns=3, usages=None, name=SESSION, **more):
    more = {"start": NOW, "message": UNIQUE, "cwd": "/gone/shop"} | more
    return claude_log(usages or cached(turns), sessionId=name, **more)


def rollout(meta, *counts, limits=None):
    """`counts` are each request's time and prompt."""
    entries, total = [(NOW, "session_meta", meta), (NOW, "turn_context", {"model": "gpt-5"})], 0
    for at, prompt in counts:
        info = {"last_token_usage": {"input_tokens": prompt, "output_tokens": 9}}
        info["total_token_usage"] = {"input_tokens": (total := total + prompt)}
        call = {"type": "function_call", "name": "shell", "call_id": str(at)}
        count = {"type": "token_count", "info": info, "rate_limits": limits}
        entries += [(at, "response_item", call), *[(at, "event_msg", count)] * 2]
    return [{"timestamp": at, "type": kind, "payload": payload} for at, kind, payload in entries]


def stats(*arguments, **env):
    return run("stats", "--logs", "--json", *arguments, **env)


def traced(n, **fields):
    """The trace of that request of `session`."""
    usage = Usage(cache_read=19_900 + 100 * n, cache_write=100, output=500)
    return turn(usage, **{"at": NOW + 10 * n - 5, "session": SESSION} | fields)


@pytest.fixture
def log(user_home):  # noqa: F811
    return user_home / f".claude/projects/shop/{SESSION}.jsonl"


@pytest.fixture
def codex(user_home):  # noqa: F811
    return user_home / ".codex/sessions"


def test_an_empty_report_says_that_there_are_logs_and_leaves_them_alone(log, home):
    assert "--logs" not in run("stats")
    write_lines(log, session())

    assert "`thinwire stats --logs`" in run("stats").splitlines()[1]
    assert not home.logged.exists()
    assert run("stats", "--json", THINWIRE_CLIENT_LOGS="1")["logged_requests"] == 3
    assert run("stats", "--json", "--no-logs", THINWIRE_CLIENT_LOGS="1")["requests"] == 0
    assert "unset THINWIRE_URL" in run(
        "stats", "--logs", status=2, THINWIRE_URL="http://127.0.0.1:1"
    )


@pytest.mark.parametrize("client", ["claude-code", "codex"])
def test_forks_and_sub_agents_count_as_in_replay(log, codex, client):
    shutil.copytree(SAMPLES / client, codex if client == "codex" else log.parent)
    recordings = (r for path in (SAMPLES / client).rglob("*.jsonl") for r in read(path)[0])
    usages = {turn.id: turn.usage for r in recordings for turn in r.turns}.values()

    found = stats("--by", "class")

    assert found["requests"] == len(usages) == replayed(SAMPLES / client).turns
    assert found["usage"] == {t: sum(getattr(usage, t) for usage in usages) for t in TIERS}
    assert found["cost_usd"] > 0 and found["saved_usd"] == 0
    assert [row["key"] for row in found["rows"]] == ["main", "subagent"]


def test_a_sub_agent_that_repeats_its_parents_counts_with_their_first_times(codex):
    earlier = [(NOW - 90, 1000), (NOW - 60, 2000)]
    spawned = {"id": "b", "source": {"subagent": {"thread_spawn": {"parent_thread_id": "a"}}}}
    write_lines(codex / "b.jsonl", rollout(spawned, *earlier, (NOW + 9, 3000)))
    assert stats()["usage"]["input"] == 3000 and replayed(codex).turns == 1

    write_lines(codex / "a.jsonl", rollout({"id": "a"}, *earlier))
    (row,) = stats("--by", "session")["rows"]
    assert (row["key"], row["usage"]["input"]) == ("a", 6000)


def test_a_session_is_recognisable_and_no_text_is_stored(log, home):
    write_lines(log, [*session(), {"type": "ai-title", "aiTitle": "Mend the\ntill"}])

    line = run("stats", "--logs", "--by", "session").splitlines()[1]

    assert line.split()[:2] == [SESSION[:8], time.strftime("%F", time.localtime(NOW))]
    assert line.split()[3:6] == ["claude", "shop", "3"] and line.endswith("Mend the till")
    stored = b"".join(path.read_bytes() for path in home.state.iterdir())
    assert not [text for text in (b"Mend", b"Done with", b"/gone", b".claude") if text in stored]


@pytest.mark.parametrize("order", ["trace first", "log first", "trace expired"])
def test_a_request_that_was_traced_counts_once(log, home, order):
    write_lines(log, session(4))
    if order == "log first":
        assert stats()["requests"] == 4
    store_traces(home, [traced(n) for n in (1, 2, 3)])
    if order == "trace expired":
        write_lines(log, session(4)[2:])
        with closing(SqliteTraces(home.traces)) as store:
            store.evict_before(time.time())

    expected = (3, 0) if order == "trace expired" else (4, 1)
    assert (stats()["requests"], stats()["logged_requests"]) == expected
    write_lines(log.with_name("fork.jsonl"), session(4, name="fork")[2:])
    assert (stats()["requests"], stats()["logged_requests"]) == expected
    assert run("stats", "--json")["requests"] == 3  # which is what a budget sees


def test_a_trace_stands_for_one_request_only(log, home):
    write_lines(log, session(usages=[cached(2)[1]] * 3))
    store_traces(home, [traced(1), traced(1, at=NOW - 86_400), traced(1, kind="keep_warm")])

    assert stats()["logged_requests"] == 2
    write_lines(log, session(usages=[cached(2)[1]] * 4))
    assert stats()["logged_requests"] == 3


def test_a_log_that_is_read_as_it_grows_gives_the_same_rows(log, codex, home, tmp_path):
    entries = session(4, pause=400)
    early = json.loads(json.dumps(entries[3]))
    early["message"]["usage"]["output_tokens"] = 1
    entries[5]["message"]["usage"] |= {"cache_read_input_tokens": 0, "input_tokens": 20_100}
    counts = [(NOW + n, 1000 * n) for n in (1, 2, 3)]
    logs = {log: [*entries[:3], early, *entries[3:]]}
    logs[codex / "a.jsonl"] = rollout({"id": "a"}, *counts, limits=PLAN)
    for path, lines in logs.items():
        data = write_lines(path, lines).read_bytes()
        for end in [*range(1, len(data), 230), len(data)]:
            path.write_bytes(data[:end])
            grown = stats("--by", "session")

    at_once = stats("--by", "session", THINWIRE_HOME=str(tmp_path / "other"))
    for figure in ("requests", "usage", "subscription_requests", "skipped_logs", "conversations"):
        assert grown[figure] == at_once[figure]
    assert grown["cost_usd"] == pytest.approx(at_once["cost_usd"])
    assert (grown["requests"], grown["cache_misses"]["expiry"]["requests"]) == (7, 1)
    with closing(LoggedRequests(home.logged)) as store:
        (last,) = [trace for trace in store.latest(9) if trace.at == NOW + 3]
    assert last.limits == {"5h_used_percent": 42, "5h_resets_at": 9}


def test_each_request_costs_what_its_own_bill_says(log, home):
    """Although only the first on each set of terms is billed in full."""
    usages = []
    for n in (1, 2, 300, 3):
        counts = {"input_tokens": n, "cache_read_input_tokens": 1000 * n, "output_tokens": 7 * n}
        counts["cache_creation_input_tokens"] = 50 * n
        step, hour = counts | {"type": "message"}, {"ephemeral_1h_input_tokens": 20 * n}
        for more in (
            {},
            {"cache_creation": hour},
            {"speed": "fast"},
            {"inference_geo": "us"},
            {"service_tier": "unheard_of"},
            {"server_tool_use": {"web_search_requests": 2}},
            {"cost": 0.25},
            {"iterations": [step]},
            {"iterations": [step | {"model": "claude-sonnet-4-5"}]},
            {"iterations": [step | {"model": "nobodys-7"}]},
            {"iterations": [step | {"type": "compaction"}, step]},
        ):
            usages.append(counts | more)
    missed = counts | {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 9000}
    usages.append(missed | {"iterations": [missed | {"type": "message"}]})
    entries = session(usages=usages, message=UNIQUE + "Z")
    write_lines(log, entries)

    found, prices = stats(), load_config().settings.prices()

    with closing(LoggedRequests(home.logged)) as store:
        traces = store.latest(99)[::-1]
    replies = [entry["message"] for entry in entries if entry["type"] == "assistant"]
    for trace, reply in zip(traces, replies, strict=True):
        billed, asked = trace.model_copy(), prices.model(reply["model"])
        bill_for(prices, asked, *priced_in(reply, ANTHROPIC), trace.at).enter_in(billed)
        assert trace == billed
    for name, total in Totals.of(traces).model_dump().items():
        assert found[name] == pytest.approx(total)
    assert found["requests_in_doubt"] and found["cache_misses"]


@pytest.mark.parametrize("has_workers", [True, False])
def test_a_large_read_is_shared_out_with_the_same_result(log, tmp_path, monkeypatch, has_workers):
    for n in range(4):  # each a longer fork of the one before
        write_lines(log.with_name(f"{n}.jsonl"), session(3 + 2 * n, name=str(n)))
    monkeypatch.setattr(pricing, "_AT_ONCE", 4)
    alone = stats("--by", "session", THINWIRE_HOME=str(tmp_path / "other"))
    monkeypatch.setattr(pricing, "_BYTES_FOR_A_WORKER", 1)
    monkeypatch.setattr(pricing.workers, "cores", lambda: 2)
    if not has_workers:
        monkeypatch.setattr(pricing.workers, "ProcessPoolExecutor", Mock(side_effect=OSError))

    assert stats("--by", "session") == alone
    assert {row["key"]: row["requests"] for row in alone["rows"]} == {
        "0": 3,
        "1": 2,
        "2": 2,
        "3": 2,
    }


def test_a_run_waits_for_another_that_is_storing_rows(log, home):
    write_lines(log, session(1))
    stats()
    write_lines(log, session(2))
    with closing(sqlite3.connect(home.logged, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        (finish := threading.Timer(2, other.rollback)).start()
        found = stats()
        finish.join()

    assert (found["requests"], found["skipped_logs"]) == (2, [])


def test_only_what_is_new_is_read(log, monkeypatch):
    write_lines(log, session(50))
    stats()
    parsed, parse = [], reading._parsed
    monkeypatch.setattr(reading, "_parsed", lambda line: parsed.append(line) or parse(line))
    assert stats()["requests"] == 50 and not parsed

    write_lines(log, session(51))
    assert stats()["requests"] == 51 and len(parsed) == 3

    write_lines(log, session(60, message="msg_01BBBBBBBBBBBBBBBBBBBB{n}"))  # it is another log now
    assert stats()["requests"] == 111


def test_what_cannot_be_read_is_named_and_costs_nothing_else(log):
    lines = write_lines(log, session(4)).read_bytes().splitlines(keepends=True)
    lines[2], lines[7] = lines[2][:30] + b"\n", lines[7][:-9]
    log.write_bytes(b"".join(lines))
    write_lines(log.with_name("other.jsonl"), [{"a": 1}])
    write_lines(log.with_name("undated.jsonl"), session(1, message="m", timestamp="soon"))
    log.with_name("cut.jsonl.gz").write_bytes(gzip.compress(b"".join(lines))[:40])
    log.with_name("empty.jsonl").touch()

    for found in (stats(), stats()):
        assert found["requests"] == 3
        assert [note.removeprefix(f"{log.parent}/") for note in found["skipped_logs"]] == [
            f"{log.name}, line 3: a line that is not JSON",
            f"{log.name}, line 8: a half-written last line",
            "cut.jsonl.gz: the compressed file is damaged or cut short",
            "other.jsonl: not a log that thinwire can read",
            "undated.jsonl, line 2: a request without a valid time",
        ]
    assert "other.jsonl: not a log" in run("stats", "--logs")


SAVED = {
    "CRLF and a byte-order mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "no last newline": lambda text: text.rstrip().encode(),
    "half a surrogate pair": lambda text: text.replace("Done", "\\ud800").encode(),
    "counts as text": lambda text: text.replace(": 500", ': "500"').encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=list(SAVED))
def test_a_log_reads_the_same_however_it_was_saved(log, save):
    log.write_bytes(save(write_lines(log, session()).read_text()))
    found = stats()
    assert (found["usage"]["output"], found["skipped_logs"]) == (1500, [])


def test_a_sub_agent_is_paid_for_as_its_session_is(log):
    hour = [u | {"cache_creation": {"ephemeral_1h_input_tokens": 20_000}} for u in cached(1)]
    write_lines(log, session(usages=hour))
    helper = session(2, message="m{n}", isSidechain=True, agentId="a", attributionAgent="Explore")
    write_lines(log.with_suffix("") / "subagents/agent-a.jsonl", helper)

    found = stats("--by", "agent")

    assert found["subscription_requests"] == 3
    assert {row["key"]: row["requests"] for row in found["rows"]} == {None: 1, "Explore": 2}


@pytest.mark.parametrize(("used", "has_credits"), [(42, True), (100, False), (100, True)])
def test_a_subscriber_is_billed_only_past_the_limit_and_with_credits(codex, used, has_credits):
    window = {"used_percent": used, "window_minutes": 300, "resets_at": NOW + 900}
    limits = {"primary": window, "credits": {"has_credits": has_credits}}
    write_lines(codex / "a.jsonl", rollout({"id": "a"}, (NOW + 1, 1000), limits=limits))

    found = stats()

    paid = "billed_usd" if used == 100 and has_credits else "plan_usd"
    assert found[paid] == found["cost_usd"] > 0


def test_a_request_that_is_read_again_at_a_higher_price_stays(log, home):
    write_lines(log, session(1))
    first = stats()["cost_usd"]
    home.config.write_text('[models."claude-opus-5-5"]\noutput = 900')
    write_lines(log, session(2))

    assert stats()["requests"] == 2 and stats()["cost_usd"] < first + 0.5


def test_old_requests_stay_in_the_totals_and_count_once(log):
    old = session(start=NOW - 90 * 86_400)
    write_lines(log, old)
    assert stats()["requests"] == 3
    log.unlink()
    write_lines(log.with_name("fork.jsonl"), old)
    assert (stats()["requests"], stats("--days", "7")["requests"]) == (3, 0)


@pytest.mark.parametrize("what", [["--session", SESSION[:8]], ["--all", "--yes"]])
def test_what_was_purged_does_not_come_back(log, home, what):
    write_lines(log, session())
    store_traces(home, [traced(1)])

    assert run("purge", *what, "--json", THINWIRE_CLIENT_LOGS="1")["traces"] == 3

    stored = b"".join(path.read_bytes() for path in home.state.iterdir() if path.is_file())
    assert SESSION.encode() not in stored and b"shop" not in stored
    write_lines(log, session(4))
    assert stats()["requests"] == 1
