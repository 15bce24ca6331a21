"""Find the earlier request that a request builds on, from its history alone.

Session ids are shared and credentials rotate, so neither is used. The state after each request is
stored under the hash of its history, and under its last call for when the client changes the head.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from ..dialects.contract import PartKind
from ..request.entries import Result, digest
from ..request.request import Request
from . import facts
from .records import ConversationState, parsed

_TAIL = 3

Numbers = dict[str, tuple[int, ...]]  # by the results' identity, in the order of the history


class Parent(NamedTuple):
    state: ConversationState
    name: str  # of the fact that holds it
    end: int  # how many of this request's entries it stands for
    is_by_hash: bool


def names_of(request: Request, end: int) -> list[str]:
    """The names under which the state after the first `end` entries is kept."""
    asked = request.last_call_before(end)
    return [*hash_names(request, end), *([facts.state_at_call(asked.key).name] if asked else [])]


def hash_names(request: Request, end: int) -> list[str]:
    """Until a call has an id of its own, separate jobs may differ only in their system prompts."""
    chain, asked = request.chain_at(end), request.last_call_before(end)
    qualifiers = ("",) if asked and asked.has_own_id else (request.instructions, "")
    return [facts.state_after(chain, qualifier).name for qualifier in qualifiers]


def tail_of(request: Request, end: int) -> tuple[str, ...]:
    """How the history before `end` closes, as evidence where the calls' ids are none."""
    latest = (placed.result for placed in reversed(request.results) if placed.position < end)
    results = list(islice(latest, _TAIL))
    if not results or results[0].asked.has_own_id:
        return ()
    words = (part.text for part in request.entries[end - 1].parts if part.kind is PartKind.USER)
    hashes = (digest(*words), *(digest(result.asked.key, result.identity) for result in results))
    return tuple(each[:8] for each in hashes)


def by_hash(request: Request, ends: list[int], stored: Mapping[str, str]) -> Parent | None:
    """Of the request that this one repeats and the one that it follows, the likelier."""
    found = [parent for end in ends if (parent := _at(request, end, stored))]
    if len({parent.state.conversation for parent in found}) < 2:
        return found[0] if found else None
    # Another job has taken the same steps.
    return max(found, key=lambda p: (p.state.instructions == request.instructions, p.state.at))


def nearest(request: Request, ends: list[int], stored: Mapping[str, str]) -> Parent | None:
    """The latest known state of a history that has a gap, or whose head has changed."""
    known = next((parent for end in ends if (parent := _at(request, end, stored))), None)
    for end in ends:
        if known and known.end == end:
            break
        asked = request.last_call_before(end)
        name = facts.state_at_call(asked.key).name if asked else ""
        state = parsed(stored.get(name), ConversationState)
        if known and state and state.chain == known.state.chain:
            break  # the turns after it made no call, and this store did not see them
        if (
            asked
            and state
            and (asked.has_own_id or _continues(state, tail_of(request, end), known))
        ):
            return Parent(state, name, end, is_by_hash=False)
    return known


def number_repeats(
    request: Request,
    inherited: Mapping[str, tuple[int, ...]],
    trimmed_before: int | None,
    is_taken: Callable[[Result], bool],
) -> tuple[Request, Numbers]:
    """The request with the right keys, and the numbers for the next one to inherit.

    Results that have the same text and no call id of their own are numbered in order, and the
    number is part of their records' key. That order shifts when a client drops the earlier ones,
    and starts again after a rewind or a compaction. So each request hands its numbers to the next,
    and a new result never takes a number under which something was decided for another place.

    `trimmed_before` is where the parent request ends, if the client has changed what it held.
    """
    clashing = {p.result for p in request.new_results if is_taken(p.result)}
    watched = {*inherited, *request.repeated, *(result.identity for result in clashing)}
    groups: dict[str, list[int]] = {}
    for index, placed in enumerate(request.results if watched else ()):
        if placed.result.identity in watched:
            groups.setdefault(placed.result.identity, []).append(index)
    if not groups:
        return request, {}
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
    if results == request.results:
        return request, found
    keys = [block.key for placed in results for block in placed.result.blocks]
    return replace(request, results=results, block_keys=keys, settled=0), found


def _at(request: Request, end: int, stored: Mapping[str, str]) -> Parent | None:
    for name in hash_names(request, end):
        if state := parsed(stored.get(name), ConversationState):
            return Parent(state, name, end, is_by_hash=True)
    return None


def _continues(state: ConversationState, tail: tuple[str, ...], known: Parent | None) -> bool:
    """Other conversations make the same call, so it takes more than that to be this one."""
    if known:
        return state.conversation == known.state.conversation
    return not state.tail or (bool(tail) and tail == state.tail[: len(tail)])
