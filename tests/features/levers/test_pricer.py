"""The arithmetic of a smaller opening and of earlier compaction, against sums done by hand."""

from datetime import date

import pytest

from thinwire.features.levers.price.compaction import Compacting, CompactionCost
from thinwire.features.levers.price.pricer import bill_of
from thinwire.features.levers.price.traffic import Step
from thinwire.pipeline.prices import ModelOverride, PriceList
from thinwire.pipeline.usage import Usage

# Sizes are in thousands of tokens, so a read costs $1, a write $10 and output $100.
RATES = ModelOverride(input=5000, cache_read=1000, cache_write=10_000, output=100_000)
MODEL = PriceList(date(2026, 12, 25), {"m": RATES}).model("m")
COST = CompactionCost(summary=2000, read_again=8000, lost_calls=0)  # it starts again at 20


def requests(*sizes, cold=()):
    steps, read = [], 0
    for n, size in enumerate(sizes):
        read = 0 if n in cold or read > size else read
        usage = Usage(cache_read=read * 1000, cache_write=(size - read) * 1000)
        steps.append(Step(MODEL, usage, usage.prompt))
        read = size
    return steps


def compacting(steps, at, by_hand_below=100, cost=COST):
    bill = bill_of(steps, Compacting(at * 1000, by_hand_below * 1000, cost))
    return round(bill.usd, 6), bill.compactions


def as_recorded(steps):
    return round(bill_of(steps).usd, 6)


def test_a_smaller_opening_saves_a_write_when_cold_and_a_read_when_warm():
    steps = requests(10, 20, 30, cold=[2])

    smaller = bill_of(steps).usd_without(2000)

    assert as_recorded(steps) - smaller == pytest.approx(20 + 2 + 20)


def test_a_compaction_pays_for_its_summary_and_a_new_prompt_and_then_reads_less():
    before = 100 + (10 + 900)
    summary, restart, after = (100 + 100 + 200), 200, (20 + 100)

    assert compacting(requests(10, 100, 110, 120), at=100) == (
        before + summary + restart + after,
        1,
    )


def test_each_lost_call_reads_the_new_prompt():
    steps = requests(10, 100, 110)

    more = compacting(steps, 100, cost=COST._replace(lost_calls=2))[0]

    assert more - compacting(steps, 100)[0] == pytest.approx(2 * (20 + 30))


def test_a_conversation_that_stays_small_or_ends_at_the_limit_costs_the_same():
    for steps in (requests(10, 50, 99, 99, cold=[2]), requests(10, 100)):
        assert compacting(steps, at=100) == (as_recorded(steps), 0)


def test_a_miss_after_a_compaction_writes_the_smaller_history():
    warm, cold = requests(10, 100, 110, 120), requests(10, 100, 110, 120, cold=[3])

    assert compacting(cold, 100)[0] - compacting(warm, 100)[0] == pytest.approx(20 * 9)


def test_a_refresh_reads_the_smaller_history():
    steps = requests(10, 100, 110)
    refresh = Step(MODEL, Usage(cache_read=110_000), None)

    assert compacting([*steps, refresh], 100)[0] - compacting(steps, 100)[0] == 20


def test_the_clients_own_compaction_moves_to_the_new_limit():
    steps = requests(10, 100, 20, 110, 120, 130)

    assert compacting(steps, at=150)[1] == 1  # it holds 190 at the fourth request
    assert compacting(steps, at=250)[1] == 0
    assert compacting(steps, at=250)[0] == 100 + 910 + 100 + (100 + 900) + 290 + 300


def test_a_compaction_by_hand_stays_where_it_was():
    steps = requests(10, 60, 20, 30)

    assert compacting(steps, at=100) == (as_recorded(steps), 0)


def test_the_parts_of_the_bill_add_up():
    steps = requests(10, 30, 40, 50, cold=[3])

    found = bill_of(steps, in_parts=True)

    expected = {"OPENING": 220, "HISTORY": 20, "REBUILT": 300, "NEW": 400, "OUTPUT": 0}
    assert {part.name: usd for part, usd in found.parts.items()} == pytest.approx(expected)
    assert found.usd == pytest.approx(sum(expected.values()))
