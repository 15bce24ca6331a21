"""Leave the redundant part out of bulky output, and say how to get the whole of it."""

import re

from .contract import MIN_TOKENS_TO_CUT, BlockInput, Proposal, Unable
from .text.cut_json import cut_json
from .text.cut_lines import cut_lines
from .text.kinds import Kind, kind_of
from .text.markers import cut_marker
from .text.patterns import USERS_WORDS
from .text.relevance import terms_asked_for
from .tools.calls import Call
from .tools.commands import Origin

# A recall costs a call, which reads the whole history again, and then all of the text as well.
_MAX_SHARE_KEPT = 0.5
_UNWRAPPED = re.compile(r'(\{"[^\n]{0,400}:<<(\w+)\n)(.*)(\n\2\n[^\n]{0,400}\}\n?)', re.DOTALL)


def may_be_cut(call: Call) -> bool:
    return not (call.is_left_alone or call.origin is Origin.MATCHES or call.lists_paths)


def cut_bulk(block: BlockInput) -> Proposal | Unable | None:
    call = block.call
    if not may_be_cut(call):
        return None
    tokens = block.count_tokens(block.text)
    if tokens < MIN_TOKENS_TO_CUT or USERS_WORDS.search(block.text):
        return None
    wrapped = _UNWRAPPED.fullmatch(block.text)
    opening, text, closing = wrapped.group(1, 3, 4) if wrapped else ("", block.text, "")
    kind = kind_of(text)
    if kind in (Kind.CODE, Kind.PROSE):
        return None
    kind = kind if kind is Kind.JSON else Kind.LOG
    if kind in block.spared:
        return Unable(f"this conversation keeps recalling output of the kind {kind}")
    terms = terms_asked_for(block)
    # Unwrapping, or a terminal's moves, may have given the lines other numbers than a recall has.
    is_aligned = not wrapped and text.count("\n") == (block.original or text).count("\n")
    cut, what = cut_lines(text, terms, 1 if is_aligned else None, call.answers_in_json), "lines"
    if kind is Kind.JSON and call.answers_in_json and not cut.omitted:
        cut, what = cut_json(text, terms), "characters"
    marker = cut_marker(cut.omitted, cut.total, block.recall, what)
    shown = f"{marker}\n{opening}{cut.text}{closing}"
    if not cut.omitted or block.count_tokens(shown) > _MAX_SHARE_KEPT * tokens:
        return None
    return Proposal(
        shown,
        f"withheld {cut.omitted} of {cut.total} {what} ({kind})",
        {f"{what}_withheld": cut.omitted, f"{what}_seen": cut.total},
        markers=(marker, *cut.markers),
        kind=kind,
    )
