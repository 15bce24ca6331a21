"""How much of a conversation's direct bill lies within each lever's reach."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from ....corpus.next_steps import NextStep
from ....pipeline.prices import Model
from ....pipeline.usage import Usage
from ...clients.levers import Spending
from .traffic import Step

RECAP_AFTER = 180  # seconds after an answer, if the user has left
SIDE_REQUESTS = (Spending.SUGGESTIONS, Spending.RECAPS)


def reach_in(steps: Sequence[Step]) -> defaultdict[Spending, float]:
    """In US dollars. Side requests are in no log, so these are the most that there could be."""
    usd = defaultdict[Spending, float](float)
    answers = [at for at, step in enumerate(steps) if step.next_step is NextStep.ANSWER]
    for at in answers[1:]:  # the first answer gets neither
        usd[Spending.SUGGESTIONS] += _reread(steps[at])
        if at + 1 == len(steps) or steps[at + 1].at - steps[at].at > RECAP_AFTER:
            usd[Spending.RECAPS] += _reread(steps[at])
    for kind, same in groupby(steps, key=lambda step: step.next_step):
        if kind is NextStep.POLL:
            usd[Spending.POLLS] += sum(map(_usd, same))
        elif kind is NextStep.ONE_CALL:  # every second one joins the one before it
            usd[Spending.LONE_CALLS] += sum(map(_reread, list(same)[1::2]))
    written = before = 0  # the agent's own words in the history, and the last prompt's size
    for step in steps:
        usage, size = step.usage, step.usage.prompt
        written = min(written, size) if size >= before else 0
        if (cost := step.model.cost(usage)) and size:
            usd[Spending.OUTPUT] += cost.output + (cost.total - cost.output) * written / size
        if step.standard:
            usd[Spending.FAST_TIER] += _usd(step) - (step.standard.usd(usage) or 0)
        written, before = written + usage.output, size
    return usd


def recaps_usd(steps: Sequence[Step], times: Sequence[float]) -> float:
    """What the recaps cost that a log has at these times."""
    starts = [step.at for step in steps]
    return sum(_reread(steps[at - 1]) for time in times if (at := bisect_right(starts, time)))


def saved_on(steps: Sequence[Step], cheaper: Model) -> float:
    """What the same tokens would have cost less, wherever that model is cheaper."""
    prices = ((_usd(step), cheaper.usd(step.usage)) for step in steps)
    return sum(max(0, own - other) for own, other in prices if other is not None)


def _usd(step: Step) -> float:
    return step.model.usd(step.usage) or 0


def _reread(step: Step) -> float:
    return step.model.usd(Usage(cache_read=step.usage.prompt)) or 0
