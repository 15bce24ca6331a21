"""A provider's prompt cache, simulated: a request and its time in, the usage it would report out.

The rules are those that the providers document. There are three kinds of cache:
- marked (Claude): entries are written at the request's marks, and found within a look-back;
- by turn (GPT-5.6 on): entries are written where the input ends and at marks, at an extra cost;
- by prefix (all others): any earlier prefix is found, in steps, and writing is free.

In all of them, an entry can be read only once the reply that writes it has begun.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import repeat
from typing import NamedTuple

from ...pipeline.cache.prompt import RUN_KINDS
from ...pipeline.dialects.contract import PartKind, as_object
from ...pipeline.prices import Model
from ...pipeline.request.request import Request
from ...pipeline.usage import Reply, Usage
from .prompt import Prompt, PromptReader
from .segments import Segment, SizedEntries, mark_of

_FIRST_SWEEP = 10_000


class Unseen(NamedTuple):
    """What a log leaves out of a prompt, up to one of its replies. In the provider's tokens."""

    tokens: int
    reasoning: int  # the part that goes when the replies lose their reasoning


@dataclass(frozen=True, slots=True)
class Scale:
    """From the o200k tokens that a request shows to those that the provider counts."""

    ratio: float = 1
    unseen: int = 0  # tokens that a log leaves out, such as reminders and hidden reasoning
    unseen_preamble: int = 0  # the part of `unseen` that stands before the history
    shared: int = 0  # tokens at the start that other conversations keep warm
    by_replies: Sequence[Unseen] = ()  # for a history of no replies, of one, and so on

    def size(self, prompt: Prompt, at: int) -> int:
        """Of the prompt up to the end of that block."""
        running, known = prompt.totals[at], self.by_replies
        unseen = known[min(running.replies, len(known) - 1)].tokens if known else None
        if at == len(prompt.totals) - 1:
            unseen = self.unseen
        unseen = self.unseen_preamble if unseen is None else min(unseen, self.unseen)
        bare = running.replies if running.before_reasoning is None else running.before_reasoning
        dropped = known[min(bare, len(known) - 1)].reasoning if known else 0
        return round(running.tokens * self.ratio) + max(0, unseen - dropped)


@dataclass(frozen=True, slots=True)
class Observed:
    """How a log shows the real cache departing from its rules on one turn. Both sides get it."""

    sure: int = 0  # tokens at the start that a miss did not touch
    share_read: float = 1  # of the rest that should have been read
    outlived: bool = False  # the cache was still there after its lifetime
    is_absent: bool = False  # nothing was read or written


BY_THE_RULES = Observed()


@dataclass(slots=True)
class _Held:
    tokens: int
    lifetime: int
    used_at: float
    written_at: float


@dataclass(frozen=True, slots=True)
class _Plan:
    # A block and the least lifetime that counts there, from the last block to the first.
    searched: Iterable[tuple[int, int]] = ()
    written: Sequence[tuple[int, int]] = ()  # a block, and the lifetime of its entry
    step: int = 0  # where writing is free, and every earlier prefix is written too


class SimulatedCache:
    """One account's cache. Requests must come in the order of their times."""

    def __init__(self) -> None:
        self._models: defaultdict[str, _Entries] = defaultdict(_Entries)

    def answer(
        self, request: Request, model: Model, now: float, scale: Scale, output: int = 0
    ) -> Reply:
        """For a request on its own. `serve` is quicker on a whole conversation."""
        reader = PromptReader(SizedEntries(request.dialect))
        reader.read(request, (), model.instructions_come_last)
        usage = self.serve(reader, model, now, scale, output)
        return Reply(200, usage, results_cleared=reader.results_cleared)

    def serve(
        self,
        reader: PromptReader,
        model: Model,
        now: float,
        scale: Scale,
        output: int,
        observed: Observed = BY_THE_RULES,
        first_byte: float = 0,
    ) -> Usage:
        """Answers the request that `reader` has just read.

        What was written in the last `first_byte` seconds cannot be read yet.
        """
        prompt, entries = reader.prompt, self._models[model.name]
        total = scale.size(prompt, len(prompt.blocks) - 1)
        total += round(reader.uncached_tokens * scale.ratio)
        plan = _Plan() if observed.is_absent else _plan(reader, model)
        hit, found = entries.read(prompt.keys, plan.searched, now, observed.outlived, first_byte)
        places = plan.written
        if plan.step:
            places = [*((at, places[-1][1]) for at in range(hit + 1, places[-1][0])), *places]
        sized = ((at, _Held(scale.size(prompt, at), life, now, now)) for at, life in places)
        written = [(at, held) for at, held in sized if held.tokens >= model.minimum_tokens]
        entries.write([(prompt.keys[at], held) for at, held in written], now)
        cacheable = written[-1][1].tokens if written else 0
        found -= round(max(0, found - observed.sure) * (1 - observed.share_read))
        read = min(cacheable, max(scale.shared, found))
        if plan.step:
            read -= read % plan.step
            cacheable = long_end = read
        else:
            ends = (held.tokens for _, held in written if held.lifetime > model.lifetime)
            long_end = min(cacheable, max(ends, default=0))
        return Usage(
            input=total - cacheable,
            cache_read=read,
            cache_write=cacheable - read,
            cache_write_long=max(0, long_end - read),
            output=output,
        )


class _Entries:
    """The prefixes that one model holds, by their hashes."""

    def __init__(self) -> None:
        self._held: dict[int, _Held] = {}
        self._sweep_at = _FIRST_SWEEP

    def read(
        self,
        keys: list[int],
        searched: Iterable[tuple[int, int]],
        now: float,
        outlived: bool,
        first_byte: float,
    ) -> tuple[int, int]:
        """The last block and the size of the longest entry found. It renews the shorter ones."""
        for at, least in searched:
            found = self._held.get(keys[at]) if outlived else self._alive(keys[at], now)
            if found and found.lifetime >= least and not 0 <= now - found.written_at < first_byte:
                for held in filter(None, map(self._held.get, keys[: at + 1])):
                    if outlived or now - held.used_at <= held.lifetime:
                        held.used_at = now
                return at, found.tokens
        return -1, 0

    def write(self, written: list[tuple[int, _Held]], now: float) -> None:
        for key, new in written:
            held = self._alive(key, now)
            # A request that adds nothing reads a short entry, and does not lengthen it.
            if held is None or (held.lifetime < new.lifetime and new is not written[-1][1]):
                self._held[key] = new
        if len(self._held) > self._sweep_at:
            self._held = {key: held for key, held in self._held.items() if self._alive(key, now)}
            self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._held))

    def _alive(self, key: int, now: float) -> _Held | None:
        held = self._held.get(key)
        return held if held and now - held.used_at <= held.lifetime else None


def _plan(reader: PromptReader, model: Model) -> _Plan:
    frame, blocks = reader.frame, reader.prompt.blocks
    if model.takes_marks:
        end_mark = mark_of({"cache_control": frame.value("cache_control")})
        return _marked(reader.prompt, end_mark, model)
    lifetime = model.long_lifetime if frame.traits.long_lifetime else model.lifetime
    if not model.charges_for_writes:
        last = len(blocks) - 1
        return _Plan(((at, 0) for at in range(last, -1, -1)), [(last, lifetime)], model.cache_step)
    is_explicit = as_object(frame.value("prompt_cache_options")).get("mode") == "explicit"
    places = sorted({*reader.prompt.marked, *(() if is_explicit else _implicit_places(blocks))})
    searched = ((at, lifetime) for at in range(max(places, default=0), 0, -1))
    return _Plan(searched, [(at, lifetime) for at in places])


def _marked(prompt: Prompt, end_mark: int, model: Model) -> _Plan:
    blocks = prompt.blocks
    lifetimes = {at: blocks[at].mark for at in prompt.marked}
    marks = list((lifetimes | ({len(blocks) - 1: end_mark} if end_mark else {})).items())
    # A long mark can't build on a short entry.
    searched = (
        zip(_looking_back(blocks, at, model.look_back), repeat(lifetime)) for at, lifetime in marks
    )
    return _Plan(merge([(at, 0) for at, _ in marks[-1:]], *searched, reverse=True), marks)


def _looking_back(blocks: Sequence[Segment], mark: int, reach: int) -> Iterator[int]:
    for at in range(mark, 0, -1):
        yield at
        reach -= blocks[at].kind not in RUN_KINDS or blocks[at - 1].kind != blocks[at].kind
        if not reach:
            return


def _implicit_places(blocks: Sequence[Segment]) -> tuple[int, int]:
    """Where the opening instructions end, and where the input does."""
    others = (at for at, block in enumerate(blocks) if block.kind is not PartKind.SYSTEM)
    end = next(at for at in range(len(blocks) - 1, -1, -1) if not blocks[at].from_model)
    return next(others, len(blocks)) - 1, end
