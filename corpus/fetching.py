"""Find the turns on which an agent would have had to fetch withheld text again.

No model runs in a replay, but the recorded reply shows what the agent drew on. If it holds a name
or a line that only withheld text had, the agent would first have spent a call on reading that text.
"""

import json
import re
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from ..stages.text.envelope import open_envelope
from .simulation.prompt import Prompt
from .simulation.segments import Segment

_WORD = re.compile(r"\w{5,}")
# A model could have thought of a plain word by itself, but hardly of `parse_row` or `a41f09c`.
_MADE_UP = re.compile(r"[^\W\d_]_+[^\W_]|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]")
_LINE_NUMBER = re.compile(r"(?m)^(?: *\d+[\t→]|(?:[^\s:]+:)?\d+:)")
_SHORTEST_LINE = 20


class Fetched(NamedTuple):
    """In o200k tokens."""

    carried: int = 0  # what earlier turns fetched, which has stayed in the history
    new: int = 0


class Fetcher:
    """Follows one conversation."""

    def __init__(self) -> None:
        self._terms: dict[int, frozenset[str]] = {}  # of the original, by the form's identity
        self._fetched: set[int] = set()

    def needed(self, direct: list[Segment], sent: Prompt, reply: Sequence[Segment]) -> Fetched:
        """`direct` holds the results as the client sent them."""
        if not self._fetched and not any(map(attrgetter("has_marker"), sent.results)):
            return Fetched()
        pairs = zip(direct, sent.results, strict=False)
        changed = [(old, new) for old, new in pairs if old.identity != new.identity]
        held = [old for old, _ in changed if old.identity in self._fetched]
        withheld = [(old, terms) for old, new in changed if (terms := self._withheld(old, new))]
        carried, new = sum(block.tokens for block in held), 0
        used = _terms_used(reply) if withheld else set()
        for original, terms in reversed(withheld):  # of two that would do, the later one
            if original.identity in self._fetched or not (wanted := used & terms):
                continue
            used -= wanted
            if not all(_is_in(term, held) or _is_in(term, sent.blocks) for term in wanted):
                self._fetched.add(original.identity)
                new += original.tokens
        return Fetched(carried, new)

    def _withheld(self, original: Segment, form: Segment) -> frozenset[str]:
        """The original's words and lines, if the form withholds any of it."""
        if (terms := self._terms.get(form.identity)) is None:
            terms = frozenset()
            if original.part and form.part and form.has_marker:
                text = open_envelope(original.part.text).body
                terms = frozenset((*_WORD.findall(text), *_lines(_LINE_NUMBER.sub("", text))))
            self._terms[form.identity] = terms
        return terms


def _terms_used(reply: Sequence[Segment]) -> set[str]:
    """The names in a reply, and the lines in its calls, such as those that an edit replaces."""
    terms: set[str] = set()
    for part in (block.part for block in reply if block.part):
        for text in _texts(part.call.arguments.values()) if part.call else [part.text]:
            terms.update(filter(_MADE_UP.search, set(_WORD.findall(text))))
            terms.update(_lines(text) if part.call else ())
    return terms


def _texts(values: Iterable[object]) -> Iterable[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            yield from _texts(value.values() if isinstance(value, dict) else value)


def _lines(text: str) -> Iterable[str]:
    """Without their indentation, or the signs of a patch."""
    stripped = (line.strip("+- \t\r") for line in text.split("\n"))
    return (line for line in stripped if len(line) >= _SHORTEST_LINE and " " in line)


def _is_in(term: str, blocks: Sequence[Segment]) -> bool:
    """A call's input, and some results, are JSON."""
    spellings = {term, json.dumps(term)[1:-1]}
    texts = (block.part.text for block in reversed(blocks) if block.part)
    return any(spelling in text for text in texts for spelling in spellings)
