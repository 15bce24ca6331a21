"""Find the earlier request that a request builds on, from its history alone.

Session ids are shared and credentials rotate, so neither is used. The state after each request is
stored under the hash of its history, and under its last call for when the client changes the head.
"""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from ..dialects.contract import PartKind
from ..request.entries import digest
from ..request.request import Request
from . import facts
from .records import ConversationState, parsed

_TAIL = 3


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
