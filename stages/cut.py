"""Cut bulky output that is not source text, and say how to get the whole of it."""

import re

from .calls import Call, Role
from .contract import MIN_TOKENS_TO_CUT, Block, Mode, Proposal, Unable
from .cut_json import cut_json
from .cut_lines import cut_lines
from .kinds import Kind, kind_of
from .markers import cut_marker
from .patterns import ERROR_LINE, USERS_WORDS
from .relevance import terms_asked_for

_BUDGETS = {Mode.BALANCED: 3600, Mode.MAX: 2400}  # characters, beyond what must stay
_DIAGNOSTIC = re.compile(r"\d: (?:fatal )?error(?:\[\w{1,20}\])?: ")
_UNWRAPPED = re.compile(r'(\{"[^\n]{0,400}:<<(\w+)\n)(.*)(\n\2\n[^\n]{0,400}\}\n?)', re.DOTALL)


def cut_bulk(block: Block) -> Proposal | Unable | None:
    call = block.call
    if call.prints_source or call.role is Role.REPORT or USERS_WORDS.search(block.text):
        return None
    if block.count_tokens(block.text) < MIN_TOKENS_TO_CUT:
        return None
    wrapped = _UNWRAPPED.fullmatch(block.text)
    opening, text, closing = wrapped.group(1, 3, 4) if wrapped else ("", block.text, "")
    kind = kind_of(text)
    if kind is Kind.HITS and _are_diagnostics(text, call):
        kind = Kind.LOG
    if kind is Kind.CODE or (kind is Kind.PROSE and not _fetches_page(call)):
        return None
    if kind in block.spared:
        return Unable(f"this conversation keeps asking back output of the kind {kind}")
    budget = _BUDGETS[block.mode]
    by_structure = cut_json(text, block, budget) if kind is Kind.JSON else None
    cut = by_structure or cut_lines(text, kind, terms_asked_for(block), budget)
    what = "characters" if by_structure else "lines"
    if not cut.omitted:
        return None
    marker = cut_marker(cut.omitted, cut.total, block.way_back, what)
    return Proposal(
        f"{marker}\n{opening}{cut.text}{closing}",
        f"withheld {cut.omitted} of {cut.total} {what} ({kind})",
        {f"{what}_withheld": cut.omitted, f"{what}_seen": cut.total},
        markers=(marker, *cut.markers),
        kind=kind,
    )


def _are_diagnostics(hits: str, call: Call) -> bool:
    """Compilers and linters print `path:line:` too, and their errors must all stay."""
    is_no_search = call.role is Role.SHELL and not call.lists_paths
    return bool((ERROR_LINE if is_no_search else _DIAGNOSTIC).search(hits))


def _fetches_page(call: Call) -> bool:
    """Other prose is instructions or documentation that the agent chose to read."""
    return (
        call.role is Role.WEB
        or "url" in call.arguments
        or call.command.startswith(("curl", "wget"))
    )
