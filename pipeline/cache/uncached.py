"""Find what a request paid for again in full, and why. A cause is named only on evidence.

The planner knows which prefixes of whole blocks came again. What came again behind a change, or
inside one text, is found here, from hashes of lines that stay in this process's memory.
"""

import re
import threading
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ..dialects.contract import PartKind
from ..prices import PriceList
from ..tokens import BYTES_PER_TOKEN
from ..trace import Trace, Uncached
from ..usage import Reply, Usage
from .causes import Cause, cause_of
from .planner import Plan
from .prompt import Prompt

_CODING_CLIENTS = ("claude", "codex", "gemini", "opencode")  # their users don't write the prompts
_REMEMBERED = 50_000  # hashes. Up to twice as many are held, which take about 8 MB.
_MOST_READ = 400_000  # characters of one request
_SLICE = 512  # characters; a longer line is known by its slices
_LEAST_TOKENS = 256  # fewer are within the error of the estimates
_LEAST_SHARE = 1 / 3  # of what follows a change. Less may be a passage that recurs by chance.
_SHORT_CHANGE = 1200  # characters, in which a time or an id is worth naming
_TIME = re.compile(r"\d:\d\d|\d{4}-\d\d-\d\d|\b1\d{9}")
_ID = re.compile(r"\b(?=[\w-]{0,40}\d)[\w-]{16,}")
_NOTHING = re.compile(r"^nothing (?:new )?to save")


class _Piece(NamedTuple):
    """A line of a text, a slice of a long line, or a block that is no text."""

    size: int  # characters
    keys: tuple[int, ...]  # it has been seen if one of them has


class _Found(NamedTuple):
    cause: Cause
    tokens: int
    block: int | None = None  # where the request differed


class Diagnosis:
    """Fills in each trace's `uncached`. Threads may share it."""

    def __init__(self, prices: PriceList) -> None:
        self._prices = prices
        self._recent: dict[int, float] = {}  # when each hash was last sent
        self._older: dict[int, float] = {}
        self._lock = threading.Lock()

    def enter_in(self, trace: Trace, plan: Plan, reply: Reply) -> None:
        """Call it once the trace has its price and its `repeat`."""
        usage, rates = reply.usage, trace.rates
        if not usage or not rates or not trace.is_answered:
            return
        is_program = trace.client not in _CODING_CLIENTS
        found = [_of_prefix(trace, plan, usage)] if is_program or plan.visit.goes_on else []
        if is_program:
            with self._lock:
                found += [self._of_text(plan, usage), self._of_instructions(plan, usage)]
        unread = usage.model_copy(update={"cache_read": 0, "output": 0})
        extra = rates.usd(unread) - rates.usd(Usage(cache_read=unread.prompt))
        for cause, tokens, block in sorted(filter(None, found), key=lambda each: -each.tokens):
            if (tokens := min(tokens, unread.prompt)) >= _LEAST_TOKENS and extra > 0:
                place = "" if block is None else plan.visit.prompt.locate(block)[0]
                usd = extra * tokens / unread.prompt
                trace.uncached.append(Uncached(cause=cause, place=place, tokens=tokens, usd=usd))
                said = f"{tokens:,} tokens were paid for again: {cause_of(cause, place)}"
                trace.reason = _NOTHING.sub(said, trace.reason)
        if is_program and not reply.awaits_tool:
            trace.uncached += self._of_batch(trace, plan, usage)

    def _of_text(self, plan: Plan, usage: Usage) -> _Found | None:
        """What follows the longest prefix that was sent before."""
        visit, blocks = plan.visit, plan.visit.prompt.blocks
        first, model = visit.first_unseen, visit.turn.model
        request = visit.turn.request
        asked = None if visit.turn.past.parent else request.last_call_before(len(request.entries))
        is_joined_late = asked and asked.has_own_id  # so its history has not come this way before
        if visit.goes_on or is_joined_late or first >= len(blocks):
            return None
        tools = tuple(sorted(block.part.text for block in blocks if block.holder == "tools"))
        whole = [(hash(tools),), (hash(blocks[first].part.text),)]
        others = [(hash(block.part.text),) for block in blocks[first + 1 :]]
        pieces = list(_pieces(visit.prompt, first))
        keys = [*whole, *(piece.keys for piece in pieces), *others]
        same_tools, same_block, *seen = self._seen(plan, keys)
        seen = seen[: len(pieces)]
        runs = groupby(zip(seen, pieces, strict=True), key=lambda pair: pair[0])
        sizes = [(is_seen, sum(piece.size for _, piece in run)) for is_seen, run in runs]
        longest = max(((size, -n) for n, (was, size) in enumerate(sizes) if was), default=None)
        if longest is None:
            return None
        size, before = longest[0], sum(size for _, size in sizes[: -longest[1]])
        rate, start = usage.prompt / blocks[-1].size, visit.prompt.size(first - 1)
        covered = max(start * rate, usage.cache_read)  # some providers cache inside a text
        tokens = round(min(size * rate, (start + before + size) * rate - covered))
        if blocks[first].holder == "tools" and same_tools:
            return _Found(Cause.TOOL_ORDER, round(rate * sum(size for was, size in sizes if was)))
        if tokens < model.minimum_tokens:
            return None
        if not before and not same_block:
            takes_marks = visit.rules.form and not visit.turn.options.splits_text
            return _Found(Cause.INSIDE_TEXT, tokens, first) if takes_marks else None
        if size < _LEAST_SHARE * sum(size for _, size in sizes):
            return None
        lead = sizes[0][1] if sizes[0][0] else 0
        changed = blocks[first].part.text[lead:before] if before - lead <= _SHORT_CHANGE else ""
        cause = Cause.MOVED if same_block else _kind_of_change(changed)
        return _Found(cause, tokens, first)

    def _of_instructions(self, plan: Plan, usage: Usage) -> _Found | None:
        turn = plan.visit.turn
        text = turn.request.value("instructions") if turn.model.instructions_come_last else None
        if isinstance(text, str) and self._seen(plan, [(hash(text),)])[0]:
            return _Found(Cause.INSTRUCTIONS, min(usage.input, len(text) // BYTES_PER_TOKEN))
        return None

    def _of_batch(self, trace: Trace, plan: Plan, usage: Usage) -> Iterator[Uncached]:
        """What a batch would save if it never found the cache, which may be less than nothing."""
        turn, terms = plan.visit.turn, trace.terms
        is_plain = not (terms.tier or terms.on_bedrock or trace.subscription or trace.cost_reason)
        is_streamed = turn.request.value("stream") is True or "stream" in trace.path.lower()
        if is_plain and not is_streamed and not turn.past.parent and trace.cost_usd:
            batch = self._prices.model(turn.model.name, tier="batch", region=terms.region)
            usd = batch.usd(Usage(input=usage.prompt, output=usage.output))
            if usd is not None and not batch.doubt:
                has_window = trace.dialect == "openai-responses" and turn.model.takes_breakpoints
                cause = Cause.WINDOW if has_window else Cause.BATCH
                yield Uncached(cause=cause, tokens=usage.prompt, usd=trace.cost_usd - usd)

    def _seen(self, plan: Plan, keys: list[tuple[int, ...]]) -> list[bool]:
        """Whether this user sent each to this model while a cache could have kept it."""
        visit, recent, older = plan.visit, self._recent, self._older
        scope, now = hash((visit.turn.context.user, visit.caller)), visit.now
        since = now - visit.rules.limits.lifetimes.long
        seen = [
            any(recent.get(key ^ scope, older.get(key ^ scope, since)) > since for key in some)
            for some in keys
        ]
        recent.update((key ^ scope, now) for some in keys for key in some)
        if len(recent) > _REMEMBERED:
            self._recent, self._older = {}, recent
        return seen


def _of_prefix(trace: Trace, plan: Plan, usage: Usage) -> _Found | None:
    """Why a prefix that came again was not read."""
    repeat, visit, model = trace.repeat, plan.visit, plan.visit.turn.model
    if repeat is None or repeat.unread_tokens <= max(model.cache_step, repeat.tokens // 10):
        return None
    if trace.cache_miss and trace.cache_miss.by == "thinwire":  # a pruning, which was priced
        return None
    pause, is_unmarked = repeat.after_seconds or 0, not (usage.cache_read or usage.cache_write)
    was_marked = plan.ours.layout.read >= visit.prompt.place_at(visit.first_unseen - 1)
    if repeat.tokens < model.minimum_tokens:
        cause = Cause.TOO_SHORT if 2 * repeat.tokens >= model.minimum_tokens else None
    elif model.takes_marks and is_unmarked and not repeat.takes_marks:
        cause = Cause.NO_MARKS
    elif pause > visit.rules.limits.lifetimes.long:
        cause = Cause.EXPIRED
    elif pause > model.lifetime:
        cause = Cause.PAUSED
    elif plan.is_unaided:
        cause = Cause.PARALLEL
    elif not model.charges_for_writes or (was_marked and repeat.takes_marks):
        cause = Cause.PROVIDER if repeat.unread_tokens >= model.minimum_tokens else None
    elif not repeat.takes_marks:
        cause = Cause.NO_MARKS
    else:
        cause = Cause.LEARNING if visit.rules.may_change else Cause.LEFT_ALONE
    return _Found(cause, repeat.unread_tokens) if cause else None


def _pieces(prompt: Prompt, first: int) -> Iterator[_Piece]:
    """A line counts as seen only behind the line that it followed before."""
    room, previous = _MOST_READ, ""
    for number, block in enumerate(prompt.blocks[first:], first):
        if not block.part.only_text or block.part.kind is PartKind.OTHER:  # such as an image
            yield _Piece(block.size - prompt.size(number - 1), (hash(block.part.text),))
            continue
        text = "" if block.cut else block.part.text[:room]
        room -= len(text)
        for line in text.splitlines(keepends=True):
            yield _Piece(min(len(line), _SLICE), (hash((previous, line[:_SLICE])),))
            # From both ends, since what changes at one end may also change in length.
            for start in range(_SLICE, len(line), _SLICE):
                end = len(line) - (len(line) - start - 1) // _SLICE * _SLICE
                slices = (line[start : start + _SLICE], line[end - _SLICE : end])
                yield _Piece(len(slices[0]), tuple(map(hash, slices)))
            previous = line[-_SLICE:]


def _kind_of_change(text: str) -> Cause:
    if _TIME.search(text):
        return Cause.TIMESTAMP
    return Cause.ID if _ID.search(text) else Cause.CHANGING
