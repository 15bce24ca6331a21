"""Bring a bundle within a number of tokens: elide first, then leave files out."""

from collections import Counter
from collections.abc import Sequence

from ...pipeline.ledger.records import RECALL_ID_LENGTH
from ...pipeline.tokens import count_tokens
from ...stages.contract import Mode
from .bundle import Section, left_out_notice
from .code.languages import Language
from .detect import Shape
from .documents import Goal
from .imports import distances, import_graph

_WORTH_PER_STEP = 0.25  # of a token, for each import further from a pinned file
_FURTHEST = 8
_SHARE_FOR_COMMENTS = 0.25
_REMAINS = {
    Shape.JSON: "JSON at its smallest",
    Shape.LOG: "output that is folded and cut as far as it may be",
    Shape.PROSE: "prose, which is never shortened",
    Shape.TEXT: "text that is neither output nor code in a supported language",
    Shape.BYTES: "text that is not UTF-8",
}
_REASONS_SHOWN = 4


def fit(entries: list[Section], budget: int, goal: Goal) -> None:
    _rank(entries)
    first_choice = {entry: entry.version for entry in entries}
    movable = [entry for entry in entries if not entry.document.is_pinned]
    movable.sort(key=lambda entry: (entry.closeness, -entry.tokens))
    excess = size(entries, goal) - budget
    for entry in movable:
        if excess > 0 and not (goal.mode is Mode.MAX and entry.versions.is_code):
            before = entry.tokens
            entry.version = entry.versions.tight(tokens=count_tokens(entry.version.text) - excess)
            excess -= before - entry.tokens
    if excess <= 0 or len(entries) == 1:
        return
    _reserve_directives(movable, budget - sum(e.tokens for e in entries if e.document.is_pinned))
    _leave_out(entries, movable, budget, goal)
    room = budget - size(entries, goal)
    for entry in reversed(movable):
        extra = count_tokens(entry.section_of(first_choice[entry])) - entry.tokens
        if not entry.is_left_out and 0 < extra <= room:
            entry.version, room = first_choice[entry], room - extra


def size(entries: list[Section], goal: Goal) -> int:
    notice = left_out_notice([entry for entry in entries if entry.is_left_out], goal)
    return sum(entry.tokens for entry in entries) + count_tokens(notice)


def shortfall(entries: list[Section], budget: int, goal: Goal) -> str | None:
    tokens = size(entries, goal)
    if tokens <= budget:
        return None
    verdict = f"the budget was not met: the output has {tokens} tokens, and the budget is {budget}"
    if goal.mode in (Mode.OBSERVE, Mode.LOSSLESS):
        return f"{verdict}. {goal.mode} mode withholds nothing; try --mode balanced."
    remains: Counter[str] = Counter()
    for entry in entries:
        remains[_why_it_stays(entry, goal)] += entry.tokens
    largest = (+remains).most_common(_REASONS_SHOWN)
    return f"{verdict}. What is left: " + "; ".join(f"{n} tokens of {why}" for why, n in largest)


def _rank(entries: list[Section]) -> None:
    """With nothing pinned, the files that others import most are worth most."""
    shapes = {entry.document: entry.versions.shape for entry in entries}
    graph = import_graph({d: shape for d, shape in shapes.items() if isinstance(shape, Language)})
    pinned = [document for document in shapes if document.is_pinned]
    found = distances(graph, pinned)
    importers = Counter(document for imported in graph.values() for document in imported)
    for entry in entries:
        entry.distance = found.get(entry.document)
        steps = _FURTHEST + 1 if entry.distance is None else min(entry.distance, _FURTHEST)
        entry.closeness = _WORTH_PER_STEP**steps if pinned else 1 + importers[entry.document]


def _reserve_directives(movable: list[Section], room: int) -> None:
    """Those of prose always stay. Those in code are about that code, and get a share only."""
    for entry in movable:
        entry.keeps_directives = entry.versions.shape is Shape.PROSE
    allowance = (room - sum(count_tokens(e.remainder) for e in movable)) * _SHARE_FOR_COMMENTS
    others = (entry for entry in movable if not entry.keeps_directives)
    for entry in sorted(others, key=lambda entry: len(entry.directives)):
        allowance -= count_tokens(entry.directives)
        entry.keeps_directives = allowance >= 0


def _leave_out(entries: list[Section], movable: list[Section], budget: int, goal: Goal) -> None:
    weights = {entry: entry.tokens - count_tokens(entry.remainder) for entry in movable}
    optional = [entry for entry in movable if weights[entry] > 0]
    for entry in optional:
        entry.is_left_out = True
    # The id in the final notice may take more tokens than the id in this one.
    room = budget - size(entries, goal) - RECALL_ID_LENGTH
    sizes = [weights[entry] for entry in optional]
    chosen = choose(sizes, [weights[entry] * entry.closeness for entry in optional], room)
    if not chosen and len(optional) == len(entries):
        chosen = {sizes.index(min(sizes))}  # a notice alone would be of no use
    for index in chosen:
        optional[index].is_left_out = False


def _why_it_stays(entry: Section, goal: Goal) -> str:
    shape = entry.versions.shape
    if entry.is_left_out:
        return "directives from files that are left out"
    if entry.document.is_pinned:
        return "pinned files, which stay whole"
    if entry.version.obstacle:
        kind = "code" if entry.versions.is_code else "output"
        return f"{kind} that goes out whole ({entry.version.obstacle})"
    if isinstance(shape, Language):
        docs = "docstrings, " if goal.keep_docstrings else ""
        return f"signatures, {docs}directives, markers and code outside function bodies"
    return _REMAINS[shape]


_CELLS = 2000  # weights are rounded up to this many steps, which bounds the work


def choose(weights: Sequence[int], values: Sequence[float], capacity: int) -> set[int]:
    """Indexes. Exact up to a capacity of `_CELLS`; above it, the room that rounding left is
    filled with the best value for weight."""
    if capacity < 0:
        return set()
    step = capacity // _CELLS + 1
    sizes = [-(-weight // step) for weight in weights]
    best, taken = [0.0] * (capacity // step + 1), []
    for size, value in zip(sizes, values, strict=True):
        with_item = [-1.0] * min(size, len(best)) + [b + value for b in best[: len(best) - size]]
        taken.append(bytes(new > old for new, old in zip(with_item, best, strict=False)))
        best = list(map(max, best, with_item))
    chosen, room = set(), len(best) - 1
    for index in reversed(range(len(sizes))):
        if taken[index][room]:
            chosen.add(index)
            room -= sizes[index]
    room = capacity - sum(weights[index] for index in chosen)
    for index in sorted(range(len(sizes)), key=lambda n: -values[n] / max(1, weights[n])):
        if index not in chosen and weights[index] <= room:
            chosen.add(index)
            room -= weights[index]
    return chosen
