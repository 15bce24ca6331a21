"""Compare the conversations that thinwire treated with those that it left alone.

This is the only figure that includes the model's own reaction to a changed prompt.
"""

from functools import cache
from math import cos, exp, lgamma, pi, sqrt, tan
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ...store.sqlite_traces import SqliteTraces
from ...store.totals import END_OF_TIME

MIN_CONVERSATIONS = 30  # in each group
_ALPHA = 0.05


class Sample(NamedTuple):
    size: int = 0
    total: float = 0
    squares: float = 0

    @property
    def mean(self) -> float | None:
        return self.total / self.size if self.size else None

    @property
    def relative_variance(self) -> float:
        """Of the mean, which is also the variance of its logarithm."""
        return max(0, self.size * self.squares / self.total**2 - 1) / (self.size - 1)


class Difference(BaseModel):
    """Means per conversation, and by how much the treated mean differs from the other."""

    treated: float | None
    holdout: float | None
    change_percent: float | None = None
    interval_percent: tuple[float, float] | None = None  # at 95% confidence
    verdict: Literal["lower", "higher", "no clear difference"] | None = None
    reason: str | None = None  # why there is no verdict


class Holdout(BaseModel):
    treated_conversations: int
    holdout_conversations: int
    unpriced_conversations: int  # left out of `cost_usd`, since a turn of theirs has no price
    cost_usd: Difference
    turns: Difference


def compare_groups(
    traces: SqliteTraces, since: float, user: str | None, until: float = END_OF_TIME
) -> Holdout | None:
    """Over whole conversations that began in the period. None if no group was ever drawn."""
    priced = "FILTER (WHERE NOT unpriced_turns)"
    rows = traces.database.read(
        'SELECT "group", count(*), total(turns), total(turns * turns),'
        f" count(*) {priced}, total(cost_usd) {priced}, total(cost_usd * cost_usd) {priced}"
        ' FROM conversations WHERE "group" IS NOT NULL AND turns AND first_at >= ?'
        " AND first_at < ? AND user = coalesce(?, user) GROUP BY 1",
        (since, until, user),
    )
    if not rows:
        return None
    turns = {"treated": Sample(), "holdout": Sample()} | {r[0]: Sample(*r[1:4]) for r in rows}
    costs = {"treated": Sample(), "holdout": Sample()} | {r[0]: Sample(*r[4:7]) for r in rows}
    return Holdout(
        treated_conversations=turns["treated"].size,
        holdout_conversations=turns["holdout"].size,
        unpriced_conversations=sum(turns[group].size - costs[group].size for group in turns),
        cost_usd=difference(**costs),
        turns=difference(**turns),
    )


def difference(treated: Sample, holdout: Sample) -> Difference:
    """Welch's interval on the logarithm of the ratio of means, since costs are heavily skewed."""
    result = Difference(treated=treated.mean, holdout=holdout.mean)
    if min(treated.size, holdout.size) < MIN_CONVERSATIONS:
        result.reason = (
            f"too few conversations to tell: {treated.size:,} treated and {holdout.size:,} held"
            f" out, and each group needs {MIN_CONVERSATIONS}"
        )
    elif not (treated.mean and holdout.mean):
        result.reason = "a group's mean is 0, so the two have no ratio"
    else:
        ratio, margin = treated.mean / holdout.mean, _margin(treated, holdout)
        low, high = (100 * (ratio * exp(side * margin) - 1) for side in (-1, 1))
        result.change_percent, result.interval_percent = 100 * (ratio - 1), (low, high)
        result.verdict = "lower" if high < 0 else "higher" if low > 0 else "no clear difference"
    return result


def _margin(*samples: Sample) -> float:
    variance = sum(sample.relative_variance for sample in samples)
    if not variance:
        return 0
    freedom = variance**2 / sum(s.relative_variance**2 / (s.size - 1) for s in samples)
    return student_quantile(_ALPHA, round(freedom)) * sqrt(variance)


@cache
def student_quantile(alpha: float, freedom: int) -> float:
    """The size that Student's t exceeds with chance `alpha`.

    The angle whose tangent is t over the root of `freedom` has a density proportional to a
    power of its cosine, which is summed here in small steps.
    """
    scale = 2 * exp(lgamma((freedom + 1) / 2) - lgamma(freedom / 2)) / sqrt(pi)
    step, angle, left = 0.002 / sqrt(freedom), 0.0, 1 - alpha
    while (mass := scale * cos(angle + step / 2) ** (freedom - 1) * step) < left:
        angle, left = angle + step, left - mass
    return sqrt(freedom) * tan(angle + step * left / mass)
