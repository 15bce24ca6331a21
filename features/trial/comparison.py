"""Compare an arm with the baseline, measure by measure, and say what that comes to."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from ...stages.text.wording import counted
from .estimates import MIN_PAIRS, SMALLEST_CHANGE, Estimate, of_difference, of_ratio, of_share
from .meter import Run

CONFIDENCE = 0.95
_MEANS = {
    "cost_usd": "Cost per run",
    "turns": "Turns",
    "prompt_tokens": "Prompt tokens",
    "output_tokens": "Output tokens",
    "recalls": "Recalls",
    "seconds": "Seconds",
}
_NO_PAIRS = "no task has a finished run in both arms"
_NO_COSTS = "no pair of runs has a known cost"

Pairs = Sequence[tuple[Run, Run]]


class Measure(BaseModel):
    name: str
    label: str
    unit: Literal["percent", "points", "per run"] = "percent"  # of `change` and `interval`
    baseline: float | None = None
    arm: float | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Literal["lower", "higher", "no clear difference"] = "no clear difference"
    reason: str | None = None  # why there is no interval
    more_runs: int | None = None  # of the two arms together, to tell what is not yet clear

    def estimated(self, estimate: Estimate, pairs: int) -> "Measure":
        scale = 1 if self.unit == "per run" else 100
        self.change = round(scale * estimate.change, 4)
        if estimate.interval is None and pairs >= MIN_PAIRS:
            self.reason = "an arm's figure rests on a single run"
        elif estimate.interval is None:
            self.reason = f"an interval needs {MIN_PAIRS} pairs of runs, and has {pairs}"
        else:
            low, high = estimate.interval
            self.interval = (round(scale * low, 4), round(scale * high, 4))
            if low > 0 or high < 0:
                self.verdict = "higher" if low > 0 else "lower"
                return self
            if self.unit != "per run" and max(-low, high) < SMALLEST_CHANGE:
                return self
        if estimate.pairs_needed:
            self.more_runs = 2 * max(1, estimate.pairs_needed - pairs)
        return self


class Comparison(BaseModel):
    arm: str
    baseline: str
    pairs: int
    summary: str
    measures: list[Measure]
    levers: tuple[str, ...] = ()  # that the arm adds to the baseline, if nothing else differs


def compare(runs: Sequence[Run], baseline: str, arm: str, comparisons: int = 1) -> Comparison:
    """`comparisons` with the same baseline share the chance of a false finding (Bonferroni)."""
    alpha = (1 - CONFIDENCE) / comparisons
    others = {(run.task, run.repeat): run for run in runs if run.arm == arm}
    ours = (run for run in runs if run.arm == baseline)
    pairs = [(run, other) for run in ours if (other := others.get((run.task, run.repeat)))]
    cost, solved = _cost_per_solved(pairs, alpha), _solved(pairs, alpha)
    return Comparison(
        arm=arm,
        baseline=baseline,
        pairs=len(pairs),
        summary=_summary(cost, solved, baseline, arm),
        measures=[cost, solved, *(_mean(name, pairs, alpha) for name in _MEANS)],
    )


def _priced(pairs: Pairs) -> Pairs:
    return [pair for pair in pairs if all(run.cost_usd is not None for run in pair)]


def _columns(name: str, pairs: Pairs) -> tuple[list[float], list[float]]:
    return [getattr(run, name) for run, _ in pairs], [getattr(run, name) for _, run in pairs]


def _cost_per_solved(every_pair: Pairs, alpha: float) -> Measure:
    measure = Measure(name="cost_per_solved_usd", label="Cost per solved task")
    pairs = _priced(every_pair)
    costs, solved = _columns("cost_usd", pairs), _columns("solved", pairs)
    measure.baseline, measure.arm = (
        sum(costs[side]) / sum(solved[side]) if any(solved[side]) else None for side in (0, 1)
    )
    if not pairs:
        measure.reason = _NO_COSTS if every_pair else _NO_PAIRS
    elif not all(map(any, solved)):
        names = [run.arm for run, column in zip(pairs[0], solved, strict=True) if not any(column)]
        measure.reason = f"{' and '.join(names)} solved no task"
    elif not all(map(any, costs)):
        measure.reason = "an arm cost nothing"
    else:
        return measure.estimated(of_ratio(*costs, alpha, per=solved), len(pairs))
    return measure


def _solved(pairs: Pairs, alpha: float) -> Measure:
    measure = Measure(name="solved", label="Solved", unit="points")
    if not pairs:
        return measure.model_copy(update={"reason": _NO_PAIRS})
    columns = _columns("solved", pairs)
    measure.baseline, measure.arm = (100 * fmean(column) for column in columns)
    return measure.estimated(of_share(*columns, alpha), len(pairs))


def _mean(name: str, every_pair: Pairs, alpha: float) -> Measure:
    measure = Measure(name=name, label=_MEANS[name])
    pairs = _priced(every_pair) if name == "cost_usd" else every_pair
    if not pairs:
        return measure.model_copy(update={"reason": _NO_COSTS if every_pair else _NO_PAIRS})
    columns = _columns(name, pairs)
    measure.baseline, measure.arm = map(fmean, columns)
    if name != "recalls" and measure.baseline and measure.arm:
        return measure.estimated(of_ratio(*columns, alpha), len(pairs))
    measure.unit = "per run"
    return measure.estimated(of_difference(*columns, alpha), len(pairs))


def _summary(cost: Measure, solved: Measure, baseline: str, arm: str) -> str:
    if cost.change is None:
        first = f"Cost per solved task cannot be compared: {cost.reason}."
    elif cost.verdict != "no clear difference":
        first = (
            f"{arm} costs {abs(cost.change):.1f}%"
            f" {'less' if cost.verdict == 'lower' else 'more'} per solved task than {baseline}."
        )
    else:
        first = f"There is no clear difference in cost per solved task between {arm} and {baseline}"
        first += f": {cost.reason}." if cost.reason else "."
        if cost.more_runs:
            first += f" It would take about {counted(cost.more_runs, 'more run')} to tell."
        elif cost.interval:
            first += f" These runs put it within {SMALLEST_CHANGE:.0%} either way."
    if solved.interval is None:
        return first
    if solved.verdict == "no clear difference":
        return (
            f"{first} The share of tasks solved shows no clear difference, though it could be"
            f" up to {-solved.interval[0]:.0f} points lower."
        )
    return (
        f"{first} {arm} solves {'fewer' if solved.verdict == 'lower' else 'more'} tasks:"
        f" {solved.arm:.0f}% against {solved.baseline:.0f}%."
    )
