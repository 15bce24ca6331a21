"""How likely a kind of place is to be sent again, and how soon, as past requests have shown.

Every prefix that is sent is a trial, whether or not it was marked. It succeeds if it comes again.
A trial that is still young counts only in part, since its prefix may yet come.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from math import exp, sqrt
from typing import NamedTuple

from pydantic import BaseModel

_PRIOR_TRIALS = 3  # that an assumption is worth, so a few requests can overturn it
_HEAVIEST = 2  # times the mean weight
_MAX_COHORTS = 12
_ENOUGH_TRIALS = 500  # to know a chance within two points, so older ones can go
# Newer trials show a new habit if they differ from the older by this much, and by this many
# standard errors. Trials are weighted by size, so they vary more than their number suggests.
_CHANGE, _STANDARD_ERRORS, _TRIALS_OF_A_CHANGE = 0.3, 4, 4
_FIRST_DELAY, _LEAST_DELAY = 60.0, 5.0  # seconds: a person's answer, and a model's
_DELAYS_AVERAGED = 20
_UNSEEN_DELAYS = 2  # times the mean. The short delays are seen first, so the mean errs low.


class Odds(NamedTuple):
    """The chances that a prefix comes again."""

    soon: float  # within the short lifetime
    late: float  # within the long one, given that it has not come soon


class Kind(NamedTuple):
    """Places that are expected to behave alike, with what is assumed until they have shown it."""

    name: str
    assumed: Odds
    is_of_program: bool = True  # False where programs take turns at sending the same prefix


class Lifetimes(NamedTuple):
    short: int
    long: int  # equal to `short` where there is no choice


class Cohort(NamedTuple):
    """Trials that began at about the same time. Amounts are in characters."""

    first_at: float
    last_at: float
    trials: int
    sent: int
    soon: int = 0
    late: int = 0


class Delay(NamedTuple):
    """The mean of the latest delays, in seconds."""

    mean: float = 0
    samples: int = 0

    def including(self, seconds: float) -> "Delay":
        samples = min(self.samples + 1, _DELAYS_AVERAGED)
        return Delay(self.mean + (seconds - self.mean) / samples, samples)


class Return(NamedTuple):
    """Characters that were sent as a place of some kind, and have come again."""

    kind: str
    sent_at: float
    size: int
    is_first: bool  # they had been sent only once


class Experience(BaseModel, frozen=True):
    """The trials of one program, or of all the programs on a key."""

    key: str = ""
    kinds: dict[str, tuple[Cohort, ...]] = {}  # the oldest first
    soon: Delay = Delay()  # until a new prefix comes again
    late: Delay = Delay()  # past the short lifetime, until any does
    misses: int = 0  # requests in a row that read nothing of what should have been cached
    missed_at: float = 0
    continued_at: float | None = None  # when a request last built on a history at the provider

    def after(
        self, now: float, sent: dict[str, int], returns: Iterable[Return], lifetimes: Lifetimes
    ) -> "Experience":
        """With one more request, which sent so many characters of each kind."""
        kinds, soon, late = dict(self.kinds), self.soon, self.late
        for kind, sent_at, size, is_first in returns:
            gap = now - sent_at
            if kind in kinds and gap <= lifetimes.long:
                kinds[kind] = _credited(kinds[kind], sent_at, size, gap <= lifetimes.short)
            if is_first and gap <= lifetimes.short:
                soon = soon.including(gap)
            elif lifetimes.short < gap <= lifetimes.long:
                late = late.including(gap - lifetimes.short)
        for kind, size in sent.items():
            cohorts = sorted([*kinds.get(kind, ()), Cohort(now, now, 1, size)])
            kinds[kind] = _thinned(cohorts, now - lifetimes.long)
        return self.model_copy(update={"kinds": kinds, "soon": soon, "late": late})

    def odds(self, kind: str, assumed: Odds, now: float, lifetimes: Lifetimes) -> Odds:
        if not (cohorts := self.kinds.get(kind)):
            return assumed
        short, long = lifetimes
        mean = max(1, sum(c.sent for c in cohorts)) / sum(c.trials for c in cohorts)
        delay = (
            max(_UNSEEN_DELAYS * self.soon.mean, _LEAST_DELAY)
            if self.soon.samples
            else _FIRST_DELAY
        )
        overdue = max(self.late.mean, _LEAST_DELAY) if self.late.samples else 2 * short
        soon, late = [], []
        for cohort in reversed(cohorts):
            # One huge prompt is still only one trial.
            unit = max(mean, cohort.sent / (_HEAVIEST * cohort.trials))
            age = max(0, now - (cohort.first_at + cohort.last_at) / 2)
            ripe = 1 if age > short else 1 - exp(-age / delay)
            soon.append((cohort.soon / unit, max(cohort.soon, cohort.sent * ripe) / unit))
            ripe = 1 if age > long else 1 - exp(min(0, short - age) / overdue)
            waited = (cohort.sent - cohort.soon) * ripe
            late.append((cohort.late / unit, max(cohort.late, waited) / unit))
        return Odds(_chance(soon, assumed.soon), _chance(late, assumed.late))


def _chance(samples: Sequence[tuple[float, float]], assumed: float) -> float:
    """From successes and trials, the latest first, as far back as the last change of habit."""
    all_hits, all_trials = map(sum, zip(*samples, strict=True))
    hits = trials = 0.0
    for more_hits, more_trials in samples:
        hits, trials = hits + more_hits, trials + more_trials
        if min(trials, older := all_trials - trials) >= _TRIALS_OF_A_CHANGE:
            mean, change = all_hits / all_trials, abs(hits / trials - (all_hits - hits) / older)
            error = sqrt(max(0, mean * (1 - mean)) * (1 / trials + 1 / older))
            if change > max(_CHANGE, _STANDARD_ERRORS * error):
                break
    return (hits + _PRIOR_TRIALS * assumed) / (trials + _PRIOR_TRIALS)


def _credited(
    cohorts: tuple[Cohort, ...], sent_at: float, size: int, is_soon: bool
) -> tuple[Cohort, ...]:
    if (n := bisect_right(cohorts, sent_at, key=lambda cohort: cohort.first_at) - 1) < 0:
        return cohorts
    *rest, soon, late = cohorts[n]
    credited = Cohort._make((*rest, soon + size * is_soon, late + size * (not is_soon)))
    return (*cohorts[:n], credited, *cohorts[n + 1 :])


def _thinned(cohorts: list[Cohort], settled_before: float) -> tuple[Cohort, ...]:
    """Joins neighbours, so that the latest trials stay apart and the older ones grow coarse."""
    has_enough = sum(cohort.trials for cohort in cohorts[1:]) >= _ENOUGH_TRIALS
    if has_enough and cohorts[1].last_at < settled_before:
        del cohorts[0]
    newer, costs = 1, []
    for n in range(len(cohorts) - 1, 0, -1):
        a, b = cohorts[n - 1], cohorts[n]
        costs.append((0 if a.first_at == b.first_at else (a.trials + b.trials) / newer, n))
        newer += b.trials
    cost, n = min(costs, default=(1, 0))
    if not cost or len(cohorts) > _MAX_COHORTS:
        a, b = cohorts[n - 1], cohorts[n]
        sums = map(sum, zip(a[2:], b[2:], strict=True))
        cohorts[n - 1 : n + 1] = [Cohort._make((a.first_at, max(a.last_at, b.last_at), *sums))]
    return tuple(cohorts)
