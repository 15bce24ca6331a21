import pytest

from tests.support.traces import store_traces, turn, with_json
from thinwire.gateway.reports.advice import best_setting
from thinwire.gateway.reports.stats import compute_stats
from thinwire.pipeline.trace import CacheMiss
from thinwire.pipeline.usage import Usage
from thinwire.store.config.settings import Settings
from thinwire.store.storage import open_storage
from thinwire.store.trace_filter import EVERY_TRACE

READ_USD, MISS_USD = 0.02, 0.48  # of 100,000 tokens


def advice_on(home, traces=(), **chosen):
    store_traces(home, traces)
    with open_storage(home, settings := Settings(**chosen)) as storage:
        return best_setting(storage.traces, settings, compute_stats(storage.traces), EVERY_TRACE)


def paused(*pauses, **fields):
    miss = CacheMiss(cause="expiry", by="expiry", tokens=100_000, cost_usd=MISS_USD)
    written = Usage(cache_write=100_000)
    misses = [turn(written, cache_miss=miss, pause_seconds=pause, **fields) for pause in pauses]
    return [*misses, turn(Usage(cache_read=100_000), **fields)]


def test_keep_warm_is_priced_net_of_every_refresh(home):
    # Two refreshes bridge ten minutes. Two more are wasted on the night, and two on the ending.
    found = advice_on(home, paused(600, 40_000))

    assert found.setting == "keep_warm = true"
    assert found.saving_usd == pytest.approx(MISS_USD - 6 * READ_USD)


NO_ADVICE = {
    "the pause is too long to bridge": (paused(9000), {}),
    "it is on already": (paused(600), {"keep_warm": True}),
    "a subscription is never refreshed": (paused(600, subscription=True), {}),
    "nor is another provider": (paused(600, dialect="openai-chat"), {}),
    "every stage pays": ([turn(saved_usd_by_stage={"json": 0.3})], {}),
    "the gain is trifling": ([turn(saved_usd_by_stage={"json": -0.001})], {}),
    "no traffic": ([], {}),
}


@pytest.mark.parametrize(("traces", "settings"), NO_ADVICE.values(), ids=list(NO_ADVICE))
def test_no_advice_when(home, traces, settings):
    assert advice_on(home, traces, **settings) is None


def test_the_largest_saving_wins(home):
    losses = turn(saved_usd_by_stage={"cache_marks": -0.9, "keep_warm": -0.2, "recall": -5})

    found = advice_on(home, [losses, *paused(600)], disabled_stages="json")

    assert (found.setting, found.saving_usd) == ('disabled_stages = ["cache_marks", "json"]', 0.9)


async def test_observe_mode_is_told_what_balanced_would_have_saved(start_gateway, home):
    trace = await (await start_gateway(mode="observe")).send(with_json())

    found = advice_on(home, mode="observe")

    assert (found.setting, found.saving_usd) == ('mode = "balanced"', trace.would_save_usd)
