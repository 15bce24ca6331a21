"""The statistics, against seeded simulations and known values."""

from statistics import median

import pytest

from benchmarks.trial_statistics import findings, simulate
from thinwire.features.trial.comparison import compare
from thinwire.features.trial.estimates import of_ratio, of_share
from thinwire.features.trial.meter import Run
from thinwire.gateway.reports.holdout import student_quantile


def test_identical_arms_differ_in_about_one_trial_of_twenty():
    found = findings(1000, tasks=4, runs=5)
    for name in ("cost_per_solved_usd", "cost_usd"):
        assert 2.5 < found[name, "lower"] + found[name, "higher"] < 6.5
    assert found["solved", "lower"] + found["solved", "higher"] < 6.5


def test_a_planted_saving_is_found():
    found = findings(100, tasks=10, runs=12, saving=0.2)
    assert found["cost_per_solved_usd", "lower"] > 80
    assert found["cost_per_solved_usd", "higher"] == 0


def test_a_fall_in_solved_tasks_is_found_and_outweighs_a_saving():
    found = findings(100, tasks=10, runs=6, saving=0.2, fall=0.3)
    assert found["solved", "lower"] > 90
    assert found["cost_usd", "lower"] > 90
    assert found["cost_per_solved_usd", "lower"] == 0
    assert "b solves fewer tasks" in compare(simulate(0, 10, 6, fall=0.3), "a", "b").summary


def test_the_runs_said_to_be_needed_find_the_difference_four_times_in_five():
    def estimate(seed, runs):
        costs = [run.cost_usd for run in simulate(seed, 1, runs, saving=0.2)]
        return of_ratio(costs[::2], costs[1::2], 0.05)

    needed = round(median(estimate(seed, 15).pairs_needed for seed in range(100)))
    found = sum(estimate(seed, needed).interval[1] < 0 for seed in range(200))
    assert 0.65 < found / 200 < 0.92


def steady(pairs, cost=1.0, solved=True):
    """What a task costs varies a hundredfold, and is always `cost` times as much in arm b."""
    return [
        Run(task=str(task), arm=arm, repeat=1, cost_usd=factor * 2.5**task, solved=is_solved)
        for task in range(pairs)
        for arm, factor, is_solved in (("a", 1, True), ("b", cost, solved))
    ]


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        (steady(6, 0.8), "b costs 20.0% less per solved task than a."),
        (steady(6, 0.8), "though it could be up to 35 points lower"),
        (steady(6, 1.1), "b costs 10.0% more"),
        (steady(6, 1 + 1e-15), "no clear difference in cost per solved task between b and a."),
        (steady(5, 0.5), "needs 6 pairs of runs, and has 5. It would take about 2 more runs"),
        (steady(6, 0.5)[:-1], "and has 5"),
        (steady(6, solved=False), "b solved no task. b solves fewer tasks: 0% against 100%."),
        (steady(6, 0), "an arm cost nothing"),
        ([], "no task has a finished run in both arms"),
    ],
)
def test_the_summary(runs, words):
    assert words in compare(runs, "a", "b").summary


def test_a_narrow_interval_asks_for_no_more_runs():
    comparison = compare(steady(6), "a", "b")
    assert comparison.measures[0].more_runs is None
    assert "These runs put it within 10% either way." in comparison.summary


def test_more_arms_widen_the_intervals():
    runs = simulate(0, 4, 3)
    alone, among = (compare(runs, "a", "b", n).measures[0].interval for n in (1, 3))
    assert among[0] < alone[0] < alone[1] < among[1]


@pytest.mark.parametrize(
    ("alpha", "freedom", "quantile"), [(0.05, 5, 2.5706), (0.01, 10, 3.1693), (0.05, 1000, 1.9623)]
)
def test_students_quantile(alpha, freedom, quantile):
    assert student_quantile(alpha, freedom) == pytest.approx(quantile, abs=1e-3)


def test_runs_that_are_all_solved_leave_room_for_doubt():
    assert of_share([1] * 12, [1] * 12, 0.05).interval == pytest.approx((-0.198, 0.198), abs=1e-3)
