"""A second replay reads and plays only what is new, and gives what a first one would."""

import pytest

from tests.support.logs import cached, claude_log, replayed, write_lines
from thinwire.corpus import recordings, replay
from thinwire.corpus.memory import FILE

START, DAY = 1_772_359_200, 86_400


@pytest.fixture
def work(monkeypatch):
    """The names of the logs that were opened, and of those that were played."""
    read, played, read_log, play = [], [], recordings.read_log, replay.play

    def reading(source):
        read.append(source.name)
        return read_log(source)

    def playing(batch, *rest):
        played.extend(each.name for each in batch)
        return play(batch, *rest)

    monkeypatch.setattr(recordings, "read_log", reading)
    monkeypatch.setattr(replay, "play", playing)
    return read, played


@pytest.fixture
def run(tmp_path, work):
    def run(**assumed):
        fresh = replayed(tmp_path / "logs", keep_warm=True, **assumed)
        for names in work:
            names.clear()
        assert replayed(tmp_path / "logs", keep_warm=True, memory=tmp_path, **assumed) == fresh
        return tuple("".join(name[0] for name in names) for names in work)

    for day, name in enumerate("abc"):
        write(tmp_path, name, day)
    assert run() == ("abc", "abc")
    return run


def write(folder, name, day, turns=3):
    log = claude_log(cached(turns), f"secret-{name}", START + day * DAY, pause=200)
    write_lines(folder / "logs" / f"{name}.jsonl", log)


def test_only_a_new_log_is_read_and_it_starts_from_what_was_learnt(tmp_path, run):
    assert run() == ("", "")
    write(tmp_path, "d", 3)
    assert run() == ("d", "d")


def test_a_changed_log_is_played_again_with_those_that_learnt_from_it(tmp_path, run):
    write(tmp_path, "b", 1, turns=4)
    assert run() == ("bc", "bc")


@pytest.mark.parametrize(
    "assumed",
    [{"lifetime": 3600}, {"subscription": True}, {"aliases": {"claude-opus-5-5": "gpt-5"}}],
)
def test_other_assumptions_are_priced_anew(run, assumed):
    assert run(**assumed) == ("abc", "abc")
    assert run() == ("", "")


def test_a_period_that_begins_inside_a_log_changes_only_its_bill(run):
    assert run(since=START + 1) == ("a", "a")


def test_a_damaged_memory_is_begun_again(tmp_path, run):
    (tmp_path / FILE).write_bytes(b"not a database" * 100)
    assert run() == ("abc", "abc")
    assert run() == ("", "")


def test_a_folder_that_cannot_be_written_costs_only_time(tmp_path):
    write(tmp_path, "a", 0)
    assert replayed(tmp_path / "logs", memory=tmp_path / "logs/a.jsonl/state").turns == 3
