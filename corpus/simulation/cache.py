"""A provider's prompt cache, simulated: a request and its time in, the usage it would report out.

The rules are those that the providers document. There are three kinds of cache:
- marked (Claude): entries are written at the request's marks, and found within a look-back;
- by turn (GPT-5.6 on): an entry is written where the input ends, and writing costs extra;
- by prefix (all others): any earlier prefix is found, in steps, and writing is free.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice

from ...pipeline.dialects.contract import PartKind, as_object
from ...pipeline.prices import Model
from ...pipeline.request.request import Request
from ...pipeline.rewrite.cache_marks import RUN_KINDS
from ...pipeline.usage import Reply, Usage
from .prompt import PromptReader, Segment

_FIRST_SWEEP = 10_000
_ANY_MARK = re.compile(rb'"(?:cache_control|cachePoint)"')


@dataclass(frozen=True, slots=True)
class Scale:
    """From the o200k tokens that a request shows to those that the provider counts."""

    ratio: float = 1
    unseen: int = 0  # tokens that a log leaves out, such as reminders and hidden reasoning
    unseen_preamble: int = 0  # the part of `unseen` that stands before the history
    shared: int = 0  # tokens at the start that other conversations keep warm


@dataclass(slots=True)
class _Held:
    tokens: int
    lifetime: int
    used_at: float


@dataclass(frozen=True, slots=True)
class _Prefixes:
    """For each block of a prompt, the prefix that ends with it."""

    keys: list[int]
    sizes: list[int]


@dataclass(frozen=True, slots=True)
class _Plan:
    searched: Iterable[tuple[int, int]] = ()  # a block, and the least lifetime that counts there
    written: Sequence[tuple[int, int]] = ()  # a block, and the lifetime of its entry
    step: int = 0  # where writing is free


class SimulatedCache:
    """One account's cache. Requests must come in the order of their times."""

    def __init__(self) -> None:
        self._prompts = PromptReader()
        self._held: dict[int, _Held] = {}
        self._sweep_at = _FIRST_SWEEP

    def answer(
        self, request: Request, model: Model, now: float, scale: Scale, output: int = 0
    ) -> Reply:
        prompt = self._prompts.read(request, model.instructions_come_last)
        prefixes = _prefixes(prompt.blocks, model, scale)
        total = prefixes.sizes[-1] + round(prompt.uncached_tokens * scale.ratio)
        plan = _plan(request, prompt.blocks, model)
        written = [
            (at, ttl) for at, ttl in plan.written if prefixes.sizes[at] >= model.minimum_tokens
        ]
        cacheable = prefixes.sizes[written[-1][0]] if written else 0
        read = min(cacheable, max(scale.shared, self._read(prefixes, plan, now)))
        self._write(prefixes, written, now)
        if plan.step:
            read -= read % plan.step
            cacheable = long_end = read
        else:
            ends = (prefixes.sizes[at] for at, lifetime in written if lifetime > model.lifetime)
            long_end = max(ends, default=0)
        usage = Usage(
            input=total - cacheable,
            cache_read=read,
            cache_write=cacheable - read,
            cache_write_long=max(0, long_end - read),
            output=output,
        )
        return Reply(200, usage, results_cleared=prompt.results_cleared)

    def _alive(self, key: int, now: float) -> _Held | None:
        held = self._held.get(key)
        return held if held and now - held.used_at <= held.lifetime else None

    def _read(self, prefixes: _Prefixes, plan: _Plan, now: float) -> int:
        """The longest entry that is found. Reading it renews the shorter ones in it too."""
        for at, least in sorted(plan.searched, reverse=True):
            if (found := self._alive(prefixes.keys[at], now)) and found.lifetime >= least:
                for key in self._held.keys() & prefixes.keys[: at + 1]:
                    if held := self._alive(key, now):
                        held.used_at = now
                return found.tokens
        return 0

    def _write(self, prefixes: _Prefixes, written: Sequence[tuple[int, int]], now: float) -> None:
        for at, lifetime in written:
            held = self._alive(prefixes.keys[at], now)
            # A request that adds nothing reads a short entry, and does not lengthen it.
            if held is None or (held.lifetime < lifetime and at < written[-1][0]):
                self._held[prefixes.keys[at]] = _Held(prefixes.sizes[at], lifetime, now)
        if len(self._held) > self._sweep_at:
            self._held = {key: held for key, held in self._held.items() if self._alive(key, now)}
            self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._held))


def _prefixes(blocks: Sequence[Segment], model: Model, scale: Scale) -> _Prefixes:
    key, keys = hash(model.name), []
    for block in blocks:
        keys.append(key := hash((key, block.identity)))
    totals = accumulate(block.tokens for block in blocks)
    sizes = [round(total * scale.ratio) + scale.unseen_preamble for total in totals]
    sizes[-1] += scale.unseen - scale.unseen_preamble
    return _Prefixes(keys, sizes)


def _plan(request: Request, blocks: Sequence[Segment], model: Model) -> _Plan:
    if model.takes_marks and request.dialect.takes_marks:
        return _marked(blocks, model)
    if model.takes_marks and not _ANY_MARK.search(request.body):  # Claude, in another dialect
        return _Plan()
    lifetime = model.long_lifetime if request.traits.long_lifetime else model.lifetime
    if not model.charges_for_writes:
        places = range(len(blocks))
        return _Plan(
            [(at, 0) for at in places], [(at, lifetime) for at in places], model.cache_step
        )
    is_explicit = as_object(request.value("prompt_cache_options")).get("mode") == "explicit"
    if is_explicit and b'"prompt_cache_breakpoint"' not in request.body:
        return _Plan()
    return _by_turn(blocks, model, lifetime)


def _marked(blocks: Sequence[Segment], model: Model) -> _Plan:
    marks = [(at, block.mark) for at, block in enumerate(blocks) if block.mark]
    searched = [(at, 0) for at, _ in marks[-1:]]
    for at, lifetime in marks:  # a long mark can't build on a short entry
        searched += ((place, lifetime) for place in _looking_back(blocks, at, model.look_back))
    return _Plan(searched, marks)


def _looking_back(blocks: Sequence[Segment], mark: int, reach: int) -> Iterator[int]:
    for at in range(mark, 0, -1):
        yield at
        reach -= blocks[at].kind not in RUN_KINDS or blocks[at - 1].kind != blocks[at].kind
        if not reach:
            return


def _by_turn(blocks: Sequence[Segment], model: Model, lifetime: int) -> _Plan:
    last = len(blocks) - 1
    endings = (
        at
        for at in range(last, -1, -1)
        if not blocks[at].from_model and (at == last or blocks[at + 1].from_model)
    )
    recent = list(islice(endings, model.look_back + 1))
    others = (at for at, block in enumerate(blocks) if block.kind is not PartKind.SYSTEM)
    opening = next(others, last + 1) - 1
    return _Plan(
        searched=[(at, lifetime) for at in (*recent, opening)],
        written=[(at, lifetime) for at in sorted({opening, *recent[:1]})],
    )
