"""One request's way through the tree of prefixes: what it finds there, and what it leaves."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from math import inf
from typing import NamedTuple

from ..request.entries import digest
from ..rewrite.turn import Turn
from . import kinds
from .choice import Layout
from .odds import Kind, Return
from .prefixes import Branch, Cached, Entries, follow, joined, latest, places_of
from .prompt import Prompt
from .rules import Rules

_HASH_LENGTH = 16
_NAMING_CHARACTERS = 200  # of a system prompt; what follows often holds a date or a user's name


class Leg(NamedTuple):
    """A branch of the prompt, as this request leaves it."""

    branch: Branch
    kind: Kind
    before: Branch | None  # None if it was never sent


def caller_key(turn: Turn) -> str:
    """Names a provider's cache. The credential's hash is salted, and so is all made from it."""
    context = turn.context
    return digest(context.account or context.caller, context.host, turn.model.name)


class Visit:
    """Call `look`, then `arrive`, and `leave` once the marks are chosen."""

    def __init__(self, turn: Turn, prompt: Prompt, rules: Rules) -> None:
        request, dialect = turn.request, turn.request.dialect
        self.turn, self.prompt, self.rules, self.now = turn, prompt, rules, turn.context.now
        self.legs: list[Leg] = []
        self.left: list[Branch] = []  # the ends of branches that the prompt turned away from
        self.ours: Entries = {}
        self.direct: Entries = {}
        self.first_unseen = 0
        self.goes_on = False  # with a conversation, and from what that has sent
        # Sub-agents, agents and plain calls differ, so a new program starts from those like it.
        role = f"{turn.context.is_subagent:d}{bool(request.tool_names):d}"
        self.caller = digest(caller := caller_key(turn), role)[:_HASH_LENGTH]
        words = (b.part.text for b in prompt.blocks[: prompt.opening] if b.part.is_prose)
        names = (*sorted(request.tool_names), next(words, "")[:_NAMING_CHARACTERS])
        self.program = digest(self.caller, *names)[:_HASH_LENGTH]
        settings = turn.state.prefix.get
        opening = digest(caller, *(settings(name, "") for name in dialect.cache_settings))
        history = digest(opening, *(settings(name, "") for name in dialect.history_settings))

        @cache
        def hash_at(index: int) -> str:
            block = prompt.blocks[index]
            salt = history if block.chain else opening
            return digest(salt, block.setting, block.chain)[:_HASH_LENGTH]

        self.hash_at: Callable[[int], str] = hash_at

    def look(self, find: Callable[[int], Branch | None]) -> tuple[list[Branch], list[Branch]]:
        return follow(len(self.prompt.blocks), self.hash_at, find)

    def arrive(self, find: Callable[[int], Branch | None]) -> None:
        path, self.left = self.look(find)
        turn, conversation = self.turn, self.turn.state.conversation
        last = max((branch.at for branch in path if self._is_own(branch)), default=-inf)
        if turn.past.parent and last < turn.past.parent.at:
            path = self._caught_up(path)
        for before in path:
            self.legs.append(self._again(before))
            self.ours |= self._alive(before.ours, is_ours=True)
            self.direct |= self._alive(before.direct, is_ours=False)
        seen = self.first_unseen = path[-1].end + 1 if path else 0
        self.goes_on = (
            bool(turn.past.parent and turn.request.replies) and seen > self.prompt.opening
        )
        own = [leg.branch.pause for leg in self.legs if self._is_own(leg.branch)]
        pause = own[-1] if own else ""
        for start, end, kind in self._unseen(seen, pause):
            places = places_of(start, end, self.hash_at)
            branch = Branch(
                places=places,
                at=self.now,
                pause=pause,
                conversation=conversation,
                program=self.program,
                kind=kind.name,
            )
            self.legs.append(Leg(branch, kind, None))

    def leave(self, ours: Entries, direct: Entries) -> list[Branch]:
        """The prompt's branches, given what the two caches hold of it now."""
        branches: list[Branch] = []
        for n, (branch, _, before) in enumerate(self.legs):
            start, end = branch.start, branch.end
            held = {
                name: latest({at: entry for at, entry in entries.items() if start <= at <= end})
                for name, entries in (("ours", ours), ("direct", direct))
            }
            branch = branch.model_copy(update=held)
            if n and before and self._go_together(self.legs[n - 1], self.legs[n]):
                branch = joined(branches.pop(), branch)
            branches.append(branch)
        return branches

    def is_opening(self, branch: Branch) -> bool:
        return branch.start < self.prompt.opening

    def size_of(self, branch: Branch) -> int:
        return self.prompt.size(branch.end) - self.prompt.size(branch.start - 1)

    def trials(self, branches: list[Branch], program: str | None) -> dict[str, int]:
        """Characters, by the kind as which they are now sent."""
        name = str if program else kinds.of_any_size
        sizes: Counter[str] = Counter()
        for branch in branches:
            sizes[name(branch.kind)] += self.size_of(branch)
        return dict(+sizes)

    def returns(self, program: str | None) -> list[Return]:
        """What has come again, of all that one program sent, or that any did."""
        name = str if program else kinds.of_any_size
        earlier = (leg.before for leg in self.legs if leg.before)
        return [
            Return(name(each.kind), each.at, self.size_of(each), each.uses == 1)
            for each in earlier
            if program in (None, each.program)
        ]

    def _is_own(self, branch: Branch) -> bool:
        return branch.conversation == self.turn.state.conversation and not self.is_opening(branch)

    def _again(self, before: Branch) -> Leg:
        (short, long), gap = self.rules.limits.lifetimes, self.now - before.at
        is_own = before.conversation == self.turn.state.conversation
        pause = "" if gap <= short else kinds.LATE if gap <= long else kinds.LAPSED
        if is_own:  # it is remembered for as long as the conversation lasts
            pause = kinds.LATE if kinds.LATE in (pause, before.pause) else pause or before.pause
        uses, conversation = before.uses + 1, before.conversation * is_own
        kind = kinds.repeated(is_own, self.is_opening(before), uses, pause)
        changes = {"at": self.now, "uses": uses, "pause": pause, "conversation": conversation}
        branch = before.model_copy(update=changes | {"program": self.program, "kind": kind.name})
        return Leg(branch, kind, before)

    def _unseen(self, start: int, pause: str) -> Iterator[tuple[int, int, Kind]]:
        opening, replies = self.prompt.opening, len(self.turn.request.replies)
        history = (
            "history" if self.turn.past.parent and replies else "examples" if replies else "prompt"
        )
        marks_own_end = self.prompt.last_place in self.rules.limits.given
        for place, end in (("instructions", opening - 1), (history, len(self.prompt.blocks) - 1)):
            first = start
            for last, is_last in ((end - 1, False), (end, True)):
                if start > last:
                    continue
                kind = kinds.unseen(place, is_last, self.rules.is_automatic, marks_own_end)
                kind = kinds.added(replies, is_last, pause) if self.goes_on else kind
                yield (
                    start,
                    last,
                    kinds.of_size(kind, self.prompt.size(end) - self.prompt.size(first - 1)),
                )
                start = last + 1

    def _go_together(self, head: Leg, tail: Leg) -> bool:
        """Whether two branches can be one, which keeps the way through the tree short."""
        if not (head.before and tail.before) or head.before.at != tail.before.at:
            return False
        is_alike = head.kind == tail.kind and head.branch.conversation == tail.branch.conversation
        return is_alike or (self._is_own(head.branch) and self._is_own(tail.branch))

    def _alive(self, entries: Entries, is_ours: bool) -> Entries:
        last_use, alive = self.turn.past.last_use, {}
        for block, (used_at, lifetime) in entries.items():
            if is_ours and last_use and used_at >= last_use.sent_at:
                used_at = max(used_at, last_use.refreshed_at)
            if self.now - used_at <= lifetime:
                alive[block] = Cached(used_at, lifetime)
        return alive

    def _caught_up(self, path: list[Branch]) -> list[Branch]:
        """With the conversation's last request, which the tree lacks and the ledger knows.

        It may have needed no plan, or have come before an upgrade or with another credential.
        """
        turn, prompt, past = self.turn, self.prompt, self.turn.past
        found, parent, state = past.found, past.parent, turn.state
        if not (found and parent and past.last_use and found.is_by_hash):
            return path
        is_same = (parent.model, parent.prefix) == (state.model, state.prefix)
        if not is_same or parent.instructions not in ("", state.instructions):
            return path
        at, (short, long) = past.last_use.sent_at, self.rules.limits.lifetimes
        end = prompt.end_of(found.end)
        ours = {prompt.place_at(end): Cached(at, parent.lifetime)} if parent.lifetime else {}
        if parent.long_entries:
            ours[prompt.place_at(prompt.end_of(parent.long_entries))] = Cached(at, long)
        direct = {prompt.place_at(end): Cached(at, state.lifetime)} if state.lifetime else {}
        is_bet = long > short and long == parent.lifetime > state.lifetime
        pauses = [branch.pause for branch in path if self._is_own(branch) and branch.pause]
        start = path[-1].end + 1 if path else 0
        spans = ((start, min(end, prompt.opening - 1)), (max(start, prompt.opening), end))
        return [_used(each, parent.at) if each.end <= end else each for each in path] + [
            Branch(
                places=places_of(first, last, self.hash_at),
                at=at,
                uses=max(1, len(turn.request.replies)),
                pause=kinds.LATE if is_bet else "".join(pauses[-1:]),
                conversation=state.conversation,
                ours=ours,
                direct=direct,
            ).within(first, last)
            for first, last in spans
            if first <= last
        ]


def _used(branch: Branch, at: float) -> Branch:
    """As a request at that time has left it, which read what was still cached."""

    def renewed(entries: Entries) -> Entries:
        alive = (n for n, entry in entries.items() if 0 < at - entry.used_at <= entry.lifetime)
        return entries | {n: Cached(at, entries[n].lifetime) for n in alive}

    changes = {
        "at": max(at, branch.at),
        "ours": renewed(branch.ours),
        "direct": renewed(branch.direct),
    }
    return branch.model_copy(update=changes)


def after(entries: Entries, layout: Layout, marks: dict[int, int], now: float) -> Entries:
    """A cache after a request with these marks and lifetimes. A read renews all within it."""
    renewed = {n: Cached(now, e.lifetime) if n <= layout.read else e for n, e in entries.items()}
    return renewed | {n: Cached(now, lifetime) for n, lifetime in marks.items() if n > layout.read}
