"""Choose the items of most value that fit."""

from collections.abc import Sequence

_CELLS = 2000  # weights are rounded up to this many steps, which bounds the work


def choose(weights: Sequence[int], values: Sequence[float], capacity: int) -> set[int]:
    """Indexes. Exact up to a capacity of `_CELLS`; above it, the room that rounding left is
    filled with the best value for weight."""
    if capacity < 0:
        return set()
    step = capacity // _CELLS + 1
    sizes = [-(-weight // step) for weight in weights]
    best, taken = [0.0] * (capacity // step + 1), []
    for size, value in zip(sizes, values, strict=True):
        with_item = [-1.0] * min(size, len(best)) + [b + value for b in best[: len(best) - size]]
        taken.append(bytes(new > old for new, old in zip(with_item, best, strict=False)))
        best = list(map(max, best, with_item))
    chosen, room = set(), len(best) - 1
    for index in reversed(range(len(sizes))):
        if taken[index][room]:
            chosen.add(index)
            room -= sizes[index]
    room = capacity - sum(weights[index] for index in chosen)
    for index in sorted(range(len(sizes)), key=lambda n: -values[n] / max(1, weights[n])):
        if index not in chosen and weights[index] <= room:
            chosen.add(index)
            room -= weights[index]
    return chosen
