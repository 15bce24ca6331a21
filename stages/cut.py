"""Leave part of a bulky output out, and say how to get the whole of it.

By default that is only what a test's or a build's report says went well. `max` also thins data
and logs by the shape of their lines, although any of those may be the answer.
"""

import re

from .contract import MIN_TOKENS_TO_CUT, BlockInput, Mode, Proposal, Unable
from .json_fold import is_json_the_answer
from .text.kinds import Kind, kind_of
from .text.markers import cut_marker
from .text.patterns import USERS_WORDS, is_diff
from .text.relevance import pointed_at, terms_asked_for
from .text.reports import find_uneventful
from .text.thinning import Cut, Gap, cut_json, find_redundant, runs, without
from .tools.calls import Call
from .tools.commands import Origin

# A recall costs a call, which reads the whole history again, and then all of the text as well.
_MAX_SHARE_KEPT = 0.5
_MIN_UNEVENTFUL = 5  # lines in a gap
_MAX_TIES_NAMED = 6
_UNWRAPPED = re.compile(r'(\{"[^\n]{0,400}:<<(\w+)\n)(.*)(\n\2\n[^\n]{0,400}\}\n?)', re.DOTALL)
_TRUNCATED = re.compile(r"\d (?:tokens|lines|chars|characters) truncated")


def may_be_cut(call: Call) -> bool:
    return not (call.is_left_alone or call.origin is Origin.MATCHES or call.lists_paths)


def cut_bulk(block: BlockInput) -> Proposal | Unable | None:
    if not may_be_cut(block.call) or is_diff(block.text):
        return None
    tokens = block.count_tokens(block.text)
    if tokens < MIN_TOKENS_TO_CUT or USERS_WORDS.search(block.text):
        return None
    wrapped = _UNWRAPPED.fullmatch(block.text)
    opening, text, closing = wrapped.group(1, 3, 4) if wrapped else ("", block.text, "")
    # Unwrapping, or a terminal's moves, may have given the lines other numbers than a recall has.
    is_aligned = not wrapped and text.count("\n") == (block.original or text).count("\n")
    cut, kind = _cut(text, block, block.lines_above + 1 if is_aligned else None)
    if not cut.omitted:
        return None
    if kind in block.spared:
        return Unable(f"this conversation keeps recalling output of the kind {kind}")
    amount = " and ".join(f"{count} {what}" for what, count in cut.omitted.items())
    marker = cut_marker(amount, block.recall, cut.ties[:_MAX_TIES_NAMED])
    shown = f"{marker}\n{opening}{cut.text}{closing}"
    if block.count_tokens(shown) > _MAX_SHARE_KEPT * tokens:
        return None
    metrics = {f"{what}_withheld": count for what, count in cut.omitted.items()}
    note = f"withheld {amount} ({kind})"
    return Proposal(shown, note, metrics, markers=(marker, *cut.markers), kind=kind)


def _cut(text: str, block: BlockInput, first: int | None) -> tuple[Cut, Kind]:
    lines = text.split("\n")
    gaps = _uneventful_gaps(lines, block)
    if block.mode is not Mode.MAX or (kind := kind_of(text)) in (Kind.CODE, Kind.PROSE):
        return without(lines, gaps, first), Kind.LOG
    terms, has_objects = (
        terms_asked_for(block.text, block.call, block.user_request, is_data=True),
        block.call.answers_in_json,
    )
    redundant, ties = find_redundant(lines, terms, has_objects)
    taken = {row for gap in gaps for row in gap.rows}
    gaps += [Gap(rows, "lines") for rows in redundant if taken.isdisjoint(rows)]
    if kind is Kind.JSON and not gaps and is_json_the_answer(block):
        return cut_json(text, terms), kind
    return without(lines, gaps, first, ties), kind if kind is Kind.JSON else Kind.LOG


def _uneventful_gaps(lines: list[str], block: BlockInput) -> list[Gap]:
    """The first and last line of a run stay, since the output beside them may be theirs."""
    call = block.call
    if call.selects_lines:
        return []
    is_partial = call.takes_an_end or bool(_TRUNCATED.search(block.text))
    found = find_uneventful(lines, call.runs_tests, is_partial)
    if not found:
        return []
    for row in pointed_at(
        lines, terms_asked_for(block.text, block.call, block.user_request, is_data=False)
    ):
        found.pop(row, None)
    reported = runs([found.get(row) for row in range(len(lines))])
    gaps = (Gap(rows[1:-1], what) for what, rows in reported if what)
    return [gap for gap in gaps if len(gap.rows) >= _MIN_UNEVENTFUL]
