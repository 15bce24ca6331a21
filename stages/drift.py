"""The drift gate: a change that withholds text passes only if enough of the original survives.

Witnesses are taken from the original and looked for in what the model will see, less our own
markers. Some must all survive. Drift is the share lost of the others.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from .text.kinds import Kind
from .text.patterns import ERROR_LINE, JSON_KEY, LINE_NUMBER, error_identity
from .text.reports import may_be_uneventful, plain
from .text.shapes import Shapes
from .text.signatures import signatures

# Other text loses only numbers and ids, of which a long log may well lose nearly all.
LIMITS = {Kind.CODE: 0.85}
CONVERSATION_BUDGET = 12.0

_WORD = re.compile(r"[\w./-]{2,200}")
_SPECIFIC = re.compile(r"\d|\w[_/.]\w|[a-z][A-Z]")
_GAP = re.compile(r"\[… [^\]\n]{1,80}\]")


@dataclass(frozen=True, slots=True)
class Verdict:
    drift: float | None  # None: unmeasurable
    refusal: str | None = None


def judge(original: str, proposed: str, kind: Kind, markers: Iterable[str] = ()) -> Verdict:
    ours = set("\n".join(markers).split("\n")) - {""}
    shown = _GAP.sub(lambda gap: "\n" if gap[0] in ours else gap[0], proposed)
    for marker in sorted((m for m in ours if not _GAP.fullmatch(m)), key=len, reverse=True):
        shown = shown.replace(marker, "\n")
    name, required = _required(original, kind)
    missing = required - _required(shown, kind)[1]
    others = _witnesses(original)
    drift = len(others - _witnesses(shown)) / len(others) if others else None
    if missing:
        return Verdict(drift, f"{len(missing)} of {len(required)} {name} would be lost")
    if drift is None:
        return Verdict(None, "the text has no witnesses, so its drift can't be measured")
    if drift >= (limit := LIMITS.get(kind, 1)):
        return Verdict(drift, f"drift {drift:.2f} reaches the limit of {limit} for {kind}")
    return Verdict(drift)


def _witnesses(text: str) -> set[str]:
    """Identifiers, numbers and paths. Line numbers are the tool's, not the text's."""
    pieces = " ".join(set(LINE_NUMBER.sub("", text).split()))
    return set(filter(_SPECIFIC.search, {word.strip("./-") for word in _WORD.findall(pieces)}))


def _required(text: str, kind: Kind) -> tuple[str, set[str]]:
    if kind is Kind.JSON:
        return "keys", set(JSON_KEY.findall(text))
    if kind is Kind.CODE:
        return "signatures", signatures(LINE_NUMBER.sub("", text))
    lines = [line for line in text.split("\n") if not may_be_uneventful(plain(line))]
    shapes = Shapes("\n".join(lines)).rows
    errors = (row for shape, rows in shapes.items() if ERROR_LINE.search(shape) for row in rows)
    return "errors and shapes of line", {*shapes, *(error_identity(lines[row]) for row in errors)}
