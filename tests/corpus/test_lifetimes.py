"""A log's cache lifetime is taken turn by turn, and its payer as `tune` takes it."""

from datetime import date

import pytest

from tests.support.gateway import thinwire
from tests.support.logs import cached, claude_log, read, write_lines
from tests.support.user import user_home  # noqa: F401
from thinwire.cli.replay import _infer_payers
from thinwire.corpus.assumptions import Assumptions
from thinwire.corpus.logs import find_logs
from thinwire.corpus.recordings import read_recordings
from thinwire.corpus.script import script
from thinwire.store.config.sources import load_config


def for_an_hour(usage):
    split = {"ephemeral_1h_input_tokens": usage["cache_creation_input_tokens"]}
    return usage | {"cache_creation": split}


def log_of(tmp_path, usages, pauses=()):
    entries, at = claude_log(usages), 1_772_359_200
    for n, entry in enumerate(entries):
        at += dict(pauses).get(n / 2, 1)
        entry["timestamp"] = at
    return write_lines(tmp_path / "s.jsonl", entries)


def played(path):
    with read_recordings(find_logs([path])) as recordings:
        return list(script(recordings.headers, Assumptions(date(2026, 12, 25))))


def test_each_turn_has_the_lifetime_that_it_wrote_with(tmp_path):
    usages = cached(5, step=30_000)
    usages[:2] = map(for_an_hour, usages[:2])
    usages[2]["cache_creation_input_tokens"] = 0

    (recording,), _ = read(log_of(tmp_path, usages))

    assert [turn.mark for turn in recording.turns] == [3600, 3600, 3600, 300, 300]


@pytest.mark.parametrize("long_turns", [(), (0, 1), (2, 3), (0,)])
def test_where_the_log_shows_a_hit_nothing_has_expired(tmp_path, long_turns):
    usages = [for_an_hour(u) if n in long_turns else u for n, u in enumerate(cached(4))]

    requests = played(log_of(tmp_path, usages, {2: 1200}))

    unpaused = played(log_of(tmp_path, usages))
    assert [each.direct for each in requests] == [each.direct for each in unpaused]
    assert requests[2].at - requests[1].at < (3600 if 1 in long_turns else 300)


def test_a_pause_after_which_the_log_shows_a_miss_stays(tmp_path):
    usages = cached(3)
    usages[2] |= {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 20_200}

    requests = played(log_of(tmp_path, usages, {2: 1200}))

    assert requests[2].at - requests[1].at > 1200 and not requests[2].direct.cache_read


@pytest.mark.parametrize(
    ("is_long", "stated", "subscribes"),
    [(True, [], True), (False, [], False), (True, ["key"], False)],
)
def test_replay_takes_the_payer_from_the_log(tmp_path, is_long, stated, subscribes):
    routes = [{"type": "api-request-route", "credential": c, "sessionId": "s"} for c in stated]
    usages = [for_an_hour(usage) if is_long else usage for usage in cached(2)]
    path = write_lines(tmp_path / "s.jsonl", [*routes, *claude_log(usages)])

    with read_recordings(find_logs([path])) as recordings:
        _infer_payers(recordings, load_config())
        first = next(script(recordings.headers, Assumptions(date(2026, 12, 25))))

    assert first.caller.subscription is subscribes


@pytest.mark.parametrize(("lifetime", "has_key"), [("5m", True), ("1h", False)])
async def test_a_client_assumed_to_cache_for_five_minutes_has_a_key(tmp_path, lifetime, has_key):
    path = write_lines(tmp_path / "s.jsonl", claude_log(list(map(for_an_hour, cached(2)))))
    flags = ("--cache-lifetime", lifetime, "--keep-warm", "--model", "claude-opus-5-5", "--json")

    assert bool((await thinwire("replay", path, *flags)).json()["refreshes"]) is has_key
