import random
from math import exp, sqrt
from statistics import mean, variance

import pytest

from tests.support.conversation import Conversation
from tests.support.traces import store_traces, turn
from thinwire.gateway.reports.holdout import Sample, compare_groups, difference
from thinwire.gateway.reports.stats import compute_stats
from thinwire.store.config.settings import Settings
from thinwire.store.storage import open_storage


def sample(values):
    return Sample(len(values), sum(values), sum(value**2 for value in values))


def test_the_interval_uses_students_quantile():
    treated, held = list(range(1, 31)), [2] * 30  # all the variance is in one group of 30
    margin = 2.04523 * sqrt(variance(treated) / 30) / mean(treated)

    found = difference(sample(treated), sample(held))

    expected = [100 * (7.75 * exp(side * margin) - 1) for side in (-1, 1)]
    assert found.interval_percent == pytest.approx(expected, rel=1e-4)
    assert (found.change_percent, found.verdict) == (675, "higher")


def test_the_interval_covers_the_true_change_of_skewed_costs():
    chance, covered = random.Random(0), 0
    for _ in range(1000):
        treated = [0.8 * chance.lognormvariate(0, 1) for _ in range(270)]
        held = [chance.lognormvariate(0, 1) for _ in range(30)]
        low, high = difference(sample(treated), sample(held)).interval_percent
        covered += low <= -20 <= high

    assert 900 <= covered <= 980


VERDICTS = {
    "cheaper": ([1, 2] * 20, [3, 4] * 20, "lower", None),
    "noise": ([1, 9] * 20, [1, 10] * 20, "no clear difference", None),
    "identical": ([1] * 30, [1] * 30, "no clear difference", None),
    "too few": ([1, 2] * 99, [5] * 29, None, "too few conversations to tell"),
    "one group is empty": ([1] * 40, [], None, "too few conversations to tell"),
    "free": ([0] * 30, [0] * 30, None, "a group's mean is 0"),
}


@pytest.mark.parametrize(("treated", "held", "verdict", "why"), VERDICTS.values(), ids=VERDICTS)
def test_verdicts(treated, held, verdict, why):
    found = difference(sample(treated), sample(held))

    assert found.verdict == verdict
    if why:
        assert found.reason.startswith(why)
        assert (found.change_percent, found.interval_percent) == (None, None)


def test_only_whole_priced_conversations_count_and_refreshes_are_part_of_their_cost(home):
    unpriced = {"cost": None, "cost_usd": None, "direct_cost_usd": None}
    traces = [
        turn(conversation="a", group="treated", at=200),
        turn(conversation="a", kind="keep_warm", at=210),
        turn(conversation="a", group="treated", at=220, status=529, **unpriced),
        turn(conversation="b", group="holdout", at=200),
        turn(conversation="c", group="holdout", at=200),
        turn(conversation="c", group="holdout", at=210, **unpriced),
        turn(conversation="began-earlier", group="treated", at=50),
        turn(conversation="began-earlier", group="treated", at=200),
        turn(conversation="in-no-group", at=200),
    ]
    store_traces(home, traces)

    with open_storage(home, Settings()) as storage:
        found = compare_groups(storage.traces, 100, None)
        assert compare_groups(storage.traces, 100, "someone-else") is None

    assert (found.treated_conversations, found.holdout_conversations) == (1, 2)
    assert (found.cost_usd.treated, found.cost_usd.holdout) == (2, 1)
    assert (found.turns.treated, found.turns.holdout) == (1, 1.5)
    assert found.unpriced_conversations == 1


async def test_a_gateways_groups_reach_the_comparison(start_gateway):
    gateway = await start_gateway(holdout=50)

    groups = [(await gateway.send(Conversation(prompt=f"Task {n}."))).group for n in range(24)]

    found = compute_stats(gateway.gateway.storage.traces).holdout
    assert found.holdout_conversations == groups.count("holdout") > 0
    assert found.treated_conversations == groups.count("treated") > 0
