"""How often `trial` finds a difference in simulated trials, with and without a real one."""

import random
from collections import Counter
from math import exp

from thinwire.features.trial.comparison import compare
from thinwire.features.trial.meter import Run

TASK_SPREAD, RUN_SPREAD = 0.7, 0.25  # standard deviations of the logarithm of cost
SOLVED = 0.9
# Tasks, runs of each, and what is planted in the second arm.
CASES = (
    (2, 3, {}),
    (4, 3, {}),
    (10, 6, {}),
    (4, 3, {"saving": 0.2}),
    (10, 6, {"saving": 0.2}),
    (10, 12, {"saving": 0.2}),
    (4, 3, {"fall": 0.3}),
    (10, 6, {"fall": 0.3}),
)


def simulate(seed: int, tasks: int, runs: int, saving: float = 0, fall: float = 0) -> list[Run]:
    """Arm b costs less than arm a by `saving`, and solves less by `fall`."""
    chance = random.Random(seed)
    prices = [exp(chance.gauss(0, TASK_SPREAD)) for _ in range(tasks)]
    return [
        Run(
            task=str(task),
            arm=arm,
            repeat=repeat,
            cost_usd=price * factor * exp(chance.gauss(0, RUN_SPREAD)),
            solved=chance.random() < share,
        )
        for task, price in enumerate(prices)
        for repeat in range(runs)
        for arm, factor, share in (("a", 1, SOLVED), ("b", 1 - saving, SOLVED - fall))
    ]


def findings(trials: int, tasks: int, runs: int, **planted: float) -> Counter[tuple[str, str]]:
    """The percent of trials with each verdict on each measure."""
    counts = Counter(
        (measure.name, measure.verdict)
        for seed in range(trials)
        for measure in compare(simulate(seed, tasks, runs, **planted), "a", "b").measures
    )
    return Counter({key: 100 * count / trials for key, count in counts.items()})


if __name__ == "__main__":
    for tasks, runs, planted in CASES:
        found = findings(2000, tasks, runs, **planted)
        shares = (
            f"{name} {found[name, 'lower']:.1f}% lower, {found[name, 'higher']:.1f}% higher"
            for name in ("cost_per_solved_usd", "cost_usd", "solved")
        )
        print(f"{tasks} tasks, {runs} runs, {planted or 'no difference'}: {'; '.join(shares)}")
