"""Mark the prefixes that the requests of one batch share.

A batch shows all its requests at once, so nothing has to be learnt. They run in no fixed order,
and Anthropic says that as few as three in ten may find the cache. So the marks are short ones,
which pay even then.
"""

from collections import Counter
from functools import cache

from ...stages.contract import Mode
from ...stages.history import MAX_MARKS, Quote
from ...stages.registry import CACHE_MARKS
from ..dialects import ANTHROPIC
from ..dialects.contract import MarkForm
from ..ledger import facts
from ..ledger.ledger import Ledger
from ..ledger.records import AddedMarks
from ..options import NOTHING_FOUND, Context, Options, Rule
from ..prices import PriceList
from ..request.reading import RequestReader
from ..rewrite.cache_state import prefix_of
from ..wire.spans import UNKNOWN_SHAPE, Node, Unreadable, read_value, skip_space
from ..wire.splice import Edit
from .edits import mark_edits
from .prompt import Prompt
from .rules import least_size

_LEAST_HIT_RATE = 0.3


def batch_edits(
    body: bytes, context: Context, options: Options, ledger: Ledger, prices: PriceList
) -> list[Edit]:
    """Raises `Unreadable`."""

    @cache
    def quote_of(name: str) -> Quote | None:
        """None where no mark may be added."""
        model, stop = prices.model(name), ledger.fact(context.user, facts.suspension(name))
        refuted = options.findings.get((context.host, name), NOTHING_FOUND).refuted
        is_stopped = stop is not None and stop.marks_rejected and stop.until > context.now
        may_add = model.takes_marks and not is_stopped and Rule.ADDED_MARKS not in refuted
        return model.quote if may_add else None

    if context.bypass or options.mode is Mode.OBSERVE or CACHE_MARKS in options.disabled_stages:
        return []
    text = body.decode("latin-1")
    start = skip_space(text, 0)
    items = Node(text, start, start + len(read_value(text, start)[1])).children.get("requests")
    if items is None:
        raise Unreadable(UNKNOWN_SHAPE)
    found, uses, reader = [], Counter[int](), RequestReader()
    for node in filter(None, (item.children.get("params") for item in items.children.values())):
        request = reader.read(body[node.start : node.end], ANTHROPIC, context.user)
        if quote := quote_of(request.model):
            prompt = Prompt.of(request, request.dialect.preamble_fields, False, None)
            settings = prefix_of(request)
            dialect = request.dialect
            opening = (request.model, *map(settings.get, dialect.cache_settings))
            history = (opening, *map(settings.get, dialect.history_settings))
            keys = [
                hash((history if b.chain else opening, b.setting, b.chain)) for b in prompt.blocks
            ]
            uses.update(keys)
            found.append((node.start, request, quote, prompt, keys))
    edits: list[Edit] = []
    for offset, request, quote, prompt, keys in found:
        counts = [*(uses[key] for key in keys), 0]
        forks = [n for n in range(len(keys)) if counts[n] > counts[n + 1]]
        hits = ((n, _LEAST_HIT_RATE * (1 - 1 / counts[n])) for n in forks)
        paying = (n for n, hit in hits if hit * quote.read + (1 - hit) * quote.write < 1)
        given = max((mark.block for mark in prompt.marks), default=-1)
        places = {n for n in map(prompt.place_at, paying) if prompt.size(n) >= least_size(quote)}
        chosen = sorted(n for n in places if n > given)[::-1][
            : max(0, MAX_MARKS - len(prompt.marks))
        ]
        marked = mark_edits(request, MarkForm.CONTROL, prompt, AddedMarks(places=tuple(chosen)))
        edits += (edit.shifted(offset) for edit in marked)
    return edits
