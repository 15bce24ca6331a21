"""The levers that the user's stored trials have shown to pay."""

from contextlib import suppress
from typing import NamedTuple

from pydantic import ValidationError

from ...store.config.home import Home
from ...store.trial_runs import trial_reports
from .comparison import Comparison
from .estimates import SMALLEST_CHANGE
from .report import TrialReport


class Proven(NamedTuple):
    client: str
    levers: tuple[str, ...]  # they were tried together, so the result holds only for all of them
    saving: float  # as a share of the cost per solved task
    result: str  # a sentence for the user


def proven_levers(home: Home) -> list[Proven]:
    """Those with a clearly lower cost per solved task, where a loss of ten points is ruled out.

    Of several trials of the same levers, the latest that is large enough for an interval decides.
    """
    latest: dict[tuple[str, frozenset[str]], Proven | None] = {}
    for stored in trial_reports(home):
        with suppress(ValidationError):
            report = TrialReport.model_validate(stored | {"runs": []})
            for compared in report.comparisons:
                if report.client and compared.levers and compared.measures[1].interval:
                    key = (report.client, frozenset(compared.levers))
                    latest.setdefault(key, _proven(report.client, report.id, compared))
    return list(filter(None, latest.values()))


def _proven(client: str, trial: str, compared: Comparison) -> Proven | None:
    cost, solved = compared.measures[:2]
    if cost.verdict != "lower" or solved.verdict == "lower":
        return None
    assert cost.change and solved.interval
    if (worst := -solved.interval[0]) >= 100 * SMALLEST_CHANGE:
        return None
    result = (
        f"In the trial {trial}, it cost {-cost.change:.0f}% less per solved task, and solved"
        f" {solved.arm:.0f}% against {solved.baseline:.0f}%"
        + (f" (at worst {worst:.0f} points fewer)." if worst > 0 else ".")
    )
    return Proven(client, compared.levers, -cost.change / 100, result)
