"""Write cache marks into a request's bytes, in the form that its dialect takes."""

import json
from collections.abc import Iterator

from ...stages.history import LONG_MARK
from ...stages.registry import CACHE_MARKS as STAGE
from ..dialects.contract import MarkForm, Part
from ..ledger.records import AddedMarks, Split
from ..request.entries import digest
from ..request.request import Request
from ..wire.spans import Json, Node, Path
from ..wire.splice import Edit, encode, set_member
from .prompt import Holder, Prompt


def mark_edits(
    request: Request, form: MarkForm, prompt: Prompt, marks: AddedMarks, split: Split | None = None
) -> list[Edit]:
    """The edits that add and lengthen these marks, and that make the split."""
    edits: list[Edit] = []
    cut = _find(request, split) if split else None
    halves: dict[bool, Json] = {}  # the marks of the split text, by whether on its first half
    for place in marks.places:
        block, mark = prompt.blocks[place], _mark(form, place <= marks.long_end)
        if cut and block.part is cut[1]:
            halves[bool(block.cut)] = mark
        elif block.part.mark_at is not None:
            node, offset = _node(request, block.holder, block.part.mark_at)
            edits += (edit.shifted(offset) for edit in _marked(request, form, node, mark))
    for place, holder, path, lifetime in prompt.marks:
        if place > marks.long_end or lifetime == LONG_MARK:
            continue
        if cut and path and prompt.blocks[place].part is cut[1] and form is not MarkForm.POINT:
            halves[False] = _mark(form, is_long=True)
        else:
            node, offset = _node(request, holder, path)
            edits.append(set_member(node, "ttl", "1h", STAGE).shifted(offset))
    if marks.is_explicit:
        member = b',"prompt_cache_options":{"mode":"explicit"}'
        edits.append(Edit(request.closing_brace, request.closing_brace, member, STAGE))
    return edits + split_edits(request, split, halves)


def split_edits(
    request: Request, split: Split | None, marks: dict[bool, Json] | None = None
) -> list[Edit]:
    """Makes two parts of one text. `marks` are theirs, by whether for the first."""
    if split is None or (found := _find(request, split)) is None:
        return []
    (holder, part), marks = found, marks or {}
    node, offset = _node(request, holder, part.mark_at or ())
    whole = json.loads(request.body[offset + node.start : offset + node.end])
    whole = {"type": request.dialect.text_type} if node.is_string else whole
    first = {"type": whole["type"]} if "type" in whole else {}
    parts: list[Json] = []
    for half, text in ((first, part.text[: split.at]), (whole, part.text[split.at :])):
        mark = marks.get(half is first, {})
        half = half | {"text": text}
        parts += [half, mark] if MarkForm.POINT.value in mark else [half | mark]
    data = encode(parts) if node.is_string else encode(parts)[1:-1]
    return [Edit(offset + node.start, offset + node.end, data, STAGE)]


def _find(request: Request, split: Split) -> tuple[Holder, Part] | None:
    places: list[tuple[Holder, list[Part]]]
    places = [(name, request.parts_of(name)) for name in request.dialect.system_fields]
    opening = request.entries[: request.replies[0]] if request.replies else request.entries
    places += enumerate(entry.parts for entry in opening)
    found = ((holder, part) for holder, parts in places for part in parts if part.is_prose)
    return next((each for each in found if digest(each[1].text) == split.text), None)


def _mark(form: MarkForm, is_long: bool) -> Json:
    if form is MarkForm.BREAKPOINT:
        return {form.value: {"mode": "explicit"}}
    kind = "default" if form is MarkForm.POINT else "ephemeral"
    return {form.value: {"type": kind} | ({"ttl": "1h"} if is_long else {})}


def _marked(request: Request, form: MarkForm, node: Node, mark: Json) -> Iterator[Edit]:
    if form is MarkForm.POINT:  # a block of its own, after the one that it marks
        yield Edit(node.end, node.end, b"," + encode(mark), STAGE)
    elif node.is_string:  # only a block can carry a mark, and one text block means the same
        opening = b'[{"type":' + encode(request.dialect.text_type) + b',"text":'
        yield Edit(node.start, node.start, opening, STAGE)
        yield Edit(node.end, node.end, b"," + encode(mark)[1:] + b"]", STAGE)
    else:
        yield set_member(node, form.value, mark[form.value], STAGE)


def _node(request: Request, holder: Holder, path: Path) -> tuple[Node, int]:
    """With the offset of its holder in the body."""
    if isinstance(holder, str):
        return request.fields[holder].node.at(path), request.field_starts[holder]
    return Node.of(request.entries[holder].raw).at(path), request.starts[holder]
