"""Compare the conversations that thinwire treated with those that it left alone.

This is the only figure that includes the model's own reaction to a changed prompt.
"""

from math import exp, sqrt
from statistics import NormalDist
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ..stores.spending import END_OF_TIME
from ..stores.sqlite_traces import SqliteTraces

MIN_CONVERSATIONS = 30  # in each group
_CONFIDENCE = 0.95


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
    # Student's quantile from the normal one: within 0.001 from 29 degrees of freedom up.
    z = NormalDist().inv_cdf((1 + _CONFIDENCE) / 2)
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return t * sqrt(variance)
