"""Tell apart results that have the same text and no call id of their own.

Such twins are numbered in order, and the number is part of the key of their records. That order
shifts when a client drops the earlier ones, and starts again after a rewind or a compaction. So
each request hands its twins' numbers to the next, and a new result never takes a number under
which something was decided for another place.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ..request.entries import Result
from ..request.request import Request

Numbers = dict[str, tuple[int, ...]]  # by the results' identity, in the order of the history


def number_twins(
    request: Request,
    inherited: Mapping[str, tuple[int, ...]],
    trimmed_before: int | None,
    is_taken: Callable[[Result], bool],
) -> tuple[Request, Numbers]:
    """The request with the right keys, and the numbers for the next one to inherit.

    `trimmed_before` is where the parent request ends, if the client has changed what it held.
    """
    clashing = {p.result for p in request.new_results if is_taken(p.result)}
    watched = {*inherited, *request.twins, *(result.identity for result in clashing)}
    groups: dict[str, list[int]] = {}
    for index, placed in enumerate(request.results if watched else ()):
        if placed.result.identity in watched:
            groups.setdefault(placed.result.identity, []).append(index)
    results, found = list(request.results), Numbers()
    for identity, indexes in groups.items():
        numbers = list(inherited.get(identity, ()))
        if trimmed_before is not None:  # clients drop the oldest first
            left = sum(results[index].position < trimmed_before for index in indexes)
            del numbers[: max(0, len(numbers) - left)]
        del numbers[len(indexes) :]
        for result in (results[index].result for index in indexes[len(numbers) :]):
            is_free = result not in clashing and result.number not in numbers
            numbers.append(result.number if is_free else int(result.place, 16))
        for index, number in zip(indexes, numbers, strict=True):
            if number != results[index].result.number:
                renumbered = results[index].result.numbered(number)
                results[index] = results[index]._replace(result=renumbered)
        if numbers != [1]:
            found[identity] = tuple(numbers)
    if not watched or results == request.results:
        return request, found
    keys = [block.key for placed in results for block in placed.result.blocks]
    return replace(request, results=results, block_keys=keys, head=None), found
