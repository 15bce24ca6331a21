"""Intervals for the difference between two arms, from runs that are paired by task.

A ratio is estimated on its logarithm. Its error is found by leaving out each pair in turn (the
jackknife), so what a task costs in both arms cancels out. The usual shortcut, the delta method,
finds too many differences where a few tasks make most of the bill.
"""

from collections.abc import Sequence
from math import ceil, exp, log, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

from ...gateway.reports.holdout import student_quantile

# Even if every pair agrees, fewer than six would do so by chance more than 5% of the time.
MIN_PAIRS = 6
POWER = 0.8
SMALLEST_CHANGE = 0.1  # that is worth the runs to look for: a tenth, or ten points

Values = Sequence[float]


class Estimate(NamedTuple):
    change: float
    interval: tuple[float, float] | None  # None with too few pairs
    pairs_needed: int | None  # to find this change, or the smallest one that matters, if real


def of_ratio(
    baseline: Values, arm: Values, alpha: float, per: tuple[Values, Values] | None = None
) -> Estimate:
    """The change in the total, as a fraction. With `per`, each arm's total is divided by these.

    Every total has to be above 0. There is no interval if one of them rests on a single run.
    """
    terms = [(arm, 1), (baseline, -1), *(zip(per, (1, -1), strict=True) if per else ())]
    totals = [(sum(values), values, sign) for values, sign in terms]
    centre, pairs = sum(sign * log(total) for total, _, sign in totals), len(arm)
    if any(max(values) >= total for total, values, _ in totals):
        return Estimate(exp(centre) - 1, None, MIN_PAIRS if pairs < MIN_PAIRS else None)
    errors = [
        (pairs - 1) * sum(sign * log(total - values[left_out]) for total, values, sign in totals)
        for left_out in range(pairs)
    ]
    sum_a, sum_b = sum(baseline), sum(arm)
    # Pairs count for less where a few of them make most of the total (Kish's effective size).
    sizes = [a / sum_a + b / sum_b for a, b in zip(baseline, arm, strict=True)]
    margin = _margin(errors, alpha, round(sum(sizes) ** 2 / sum(size**2 for size in sizes)))
    interval = None if margin is None else (exp(centre - margin) - 1, exp(centre + margin) - 1)
    sought = max(abs(centre), -log(1 - SMALLEST_CHANGE))
    return Estimate(exp(centre) - 1, interval, _pairs_needed(errors, sought, alpha))


def of_difference(baseline: Values, arm: Values, alpha: float) -> Estimate:
    """The change in the mean, for a count that can be 0 throughout."""
    differences = [b - a for a, b in zip(baseline, arm, strict=True)]
    centre, margin = fmean(differences), _margin(differences, alpha, len(arm))
    interval = None if margin is None else (centre - margin, centre + margin)
    needed = _pairs_needed(differences, abs(centre), alpha) if centre else None
    return Estimate(centre, interval, needed)


def of_share(baseline: Values, arm: Values, alpha: float) -> Estimate:
    """The change in the share of ones, by Bonett and Price's interval for paired proportions.

    It adds one pair won by each arm, so a few runs that all agree do not pass for certainty.
    """
    differences = [b - a for a, b in zip(baseline, arm, strict=True)]
    change, padded = fmean(differences), [*differences, 1, -1]
    centre = fmean(padded)
    variance = (fmean(d * d for d in padded) - centre**2) / len(padded)
    margin = NormalDist().inv_cdf(1 - alpha / 2) * sqrt(variance)
    interval = (max(-1, centre - margin), min(1, centre + margin))
    needed = _pairs_needed(padded, max(abs(change), SMALLEST_CHANGE), alpha)
    return Estimate(change, interval if len(arm) >= MIN_PAIRS else None, needed)


def _margin(errors: Values, alpha: float, effective_pairs: int) -> float | None:
    if (pairs := len(errors)) < MIN_PAIRS:
        return None
    rounding = 1e-9  # or sums that differ in their last bit would be a finding
    quantile = student_quantile(alpha, max(2, effective_pairs - 1))
    return quantile * _spread(errors) / sqrt(pairs) + rounding


def _pairs_needed(errors: Values, change: float, alpha: float) -> int:
    """Guenther's approximation for a paired t test."""
    spread = _spread(errors) if len(errors) > 1 else 0
    level, power = NormalDist().inv_cdf(1 - alpha / 2), NormalDist().inv_cdf(POWER)
    pairs = ceil(((level + power) * spread / change) ** 2 + level**2 / 2)
    return max(pairs, MIN_PAIRS)


def _spread(values: Values) -> float:
    """The standard deviation. `statistics.stdev` is exact, and far slower."""
    mean = fmean(values)
    return sqrt(sum((value - mean) ** 2 for value in values) / (len(values) - 1))
