from datetime import date
from functools import partial

import pytest

from tests.support.conversation import Conversation
from tests.support.logs import cached, claude_log, replayed, transcript, write_lines
from tests.support.samples import build_log, source
from thinwire.corpus import recordings, replay, workers
from thinwire.corpus.advice import recommend_setting
from thinwire.corpus.assumptions import RECALL_FOLDER, Assumptions
from thinwire.corpus.logs import find_logs
from thinwire.corpus.manifest import BUNDLED
from thinwire.pipeline.options import Options
from thinwire.pipeline.tokens import count_tokens
from thinwire.stages.contract import Mode

PAUSED = [0, 10, 700, 1400]


def reading(prompt="Look.", **fields):
    """Three different reads, in which there is nothing to fold."""
    conversation = Conversation(prompt=prompt, **fields)
    for name in ("a", "b", "c"):
        conversation.read(f"{name}.py", source(name=name))
    return conversation


def test_observe_sends_what_the_client_sent():
    report = replayed(BUNDLED, mode=Mode.OBSERVE)
    assert (report.bill_saved, report.tokens_saved, report.stages) == (0, 0, [])


@pytest.mark.parametrize("mode", [Mode.LOSSLESS, Mode.BALANCED])
def test_the_stages_add_up_to_the_saving_and_only_lossy_ones_withhold(mode):
    report = replayed(BUNDLED, mode=mode, keep_warm=True)
    saved = report.direct_cost_usd - report.cost_usd
    assert sum(stage.usd for stage in report.stages) == pytest.approx(saved, abs=1e-4)
    assert sum(row.cost_usd for row in report.rows) == pytest.approx(report.cost_usd, abs=1e-4)
    assert report.median_saved == sorted(row.bill_saved for row in report.rows)[2]
    assert (report.withheld > 0) is (mode is Mode.BALANCED)


def test_a_bill_is_the_providers_rates_on_the_recorded_usage(tmp_path):
    usages = [
        {"cache_creation_input_tokens": 10_000, "output_tokens": 100},
        {
            "cache_read_input_tokens": 10_000,
            "cache_creation_input_tokens": 50,
            "output_tokens": 100,
        },
    ]
    path = write_lines(tmp_path / "t.json", [transcript(Conversation().chat(), [0, 60], usages)])
    report = replayed(path)
    by_the_price_list = (10_050 * 5 + 10_000 * 0.2 + 200 * 20) / 1e6
    assert report.direct_cost_usd == pytest.approx(by_the_price_list)
    assert report.accuracy.difference == 0


def test_savings_are_counted_in_the_providers_tokens(tmp_path):
    conversation = Conversation().read("a.py", source()).read("a.py", source())
    growth = round(1.5 * count_tokens(source()))
    usages = [{"input_tokens": 5000 + n * growth} for n in range(3)]
    plain, scaled = (
        replayed(write_lines(tmp_path / "t.json", [transcript(conversation, usages=recorded)]))
        for recorded in (None, usages)
    )
    saved = [report.direct_tokens - report.tokens for report in (plain, scaled)]
    assert saved[1] == pytest.approx(1.5 * saved[0], rel=0.05)


def test_the_clients_lifetime_decides_what_a_pause_costs(tmp_path):
    path = write_lines(tmp_path / "t.json", [transcript(reading(source(200)), PAUSED)])
    short, long, none = (replayed(path, lifetime=n).direct_cost_usd for n in (300, 3600, 0))
    assert long < none < short  # every pause outlasts the short mark, so it only adds writes


def test_keep_warm_pays_for_its_refreshes_even_after_the_last_request(tmp_path):
    paused, brisk = (
        replayed(
            write_lines(tmp_path / "t.json", [transcript(reading(source(200)), times)]),
            keep_warm=True,
        )
        for times in (PAUSED, None)
    )
    assert paused.bill_saved > 10
    assert brisk.refreshes > 0
    assert (brisk.dearer, brisk.worst_saved) == (1, brisk.bill_saved)


@pytest.mark.parametrize(("model", "is_kept"), [("sonnet-4-5", False), ("sonnet-4-6", True)])
def test_claude_code_with_a_thinking_budget_is_not_kept_warm(tmp_path, model, is_kept):
    log = write_lines(tmp_path / "s.jsonl", claude_log(cached(4), pause=600))
    report = replayed(log, keep_warm=True, models={"anthropic": f"claude-{model}"})
    assert bool(report.refreshes) is is_kept


def test_a_clients_log_without_usage_gets_its_usual_system_prompt(tmp_path):
    (row,) = replayed(write_lines(tmp_path / "s.jsonl", claude_log([None] * 2))).rows
    assert row.direct_tokens == pytest.approx(2 * 34_000, rel=0.01)


@pytest.mark.parametrize("is_one_caller", [True, False])
def test_pauses_are_learnt_across_one_callers_conversations(tmp_path, is_one_caller):
    logs = [
        transcript(reading(source(200, f"f{n}")), caller="a" if is_one_caller else f"c{n}")
        for n in range(6)
    ]
    first, *_, last = replayed(write_lines(tmp_path / "t.jsonl", logs), keep_warm=True).rows
    assert (last.refreshes < first.refreshes) is is_one_caller  # this caller never comes back


def test_an_unknown_price_is_null_with_a_reason_until_a_model_is_assumed(tmp_path):
    conversation = Conversation("openai-chat", model="house-model").run("make", build_log()).chat()
    path = write_lines(tmp_path / "t.json", [transcript(conversation)])
    report = replayed(path)
    assert (report.cost_usd, report.bill_saved) == (None, None)
    assert "house-model" in report.cost_reason
    assert report.tokens_saved > 0
    assert replayed(path, models={"openai-chat": "gpt-6.2-sol"}).bill_saved > 0


def test_variants_in_lockstep_get_the_bills_that_each_gets_alone():
    variants = [
        Assumptions(date(2026, 12, 25), Options(mode, recall_folder=RECALL_FOLDER), lifetime=ttl)
        for mode, ttl in [(Mode.LOSSLESS, None), (Mode.BALANCED, 3600), (Mode.MAX, None)]
    ]
    with recordings.read_recordings(find_logs([BUNDLED])) as found:
        alone = [replay.replay(found, [assumed])[0] for assumed in variants]
        assert replay.replay(found, variants) == alone


@pytest.mark.parametrize("may_fork", [False, True])
def test_the_result_does_not_depend_on_the_number_of_processes(monkeypatch, may_fork):
    monkeypatch.setattr(recordings, "_SERIES_TURNS", 1)
    alone = replayed(BUNDLED)
    monkeypatch.setattr(replay, "_PARALLEL_TURNS", 0)
    monkeypatch.setattr(workers, "cores", lambda: 2)
    monkeypatch.setattr(workers, "can_fork", partial(min, may_fork, workers.can_fork()))
    assert replayed(BUNDLED) == alone


@pytest.mark.parametrize(
    ("plain", "kept_warm", "expected"),
    [
        ((8, 12, 13.5), (8, 12.5, 14), ("balanced", False)),
        ((8, 8.5, 9), (11, 11, 11), ("balanced", True)),
        ((8, 6, 7), (8, 6, 7), ("lossless", False)),
        ((8, 12, 20), (7, 11, 19), ("max", False)),
        ((0.2, -1, -2), (-1, -2, -3), (None, False)),
        ((None,) * 3, (None,) * 3, (None, False)),
    ],
)
def test_a_setting_is_recommended_only_when_it_wins_clearly(tmp_path, plain, kept_warm, expected):
    report = replayed(write_lines(tmp_path / "t.json", [transcript(Conversation())]))
    advice = recommend_setting(
        [
            report.model_copy(update={"mode": mode, "keep_warm": warm, "bill_saved": saved})
            for warm, savings in ((False, plain), (True, kept_warm))
            for mode, saved in zip(("lossless", "balanced", "max"), savings, strict=True)
        ],
        Options(),
    )
    assert (advice.mode, advice.keep_warm) == expected
