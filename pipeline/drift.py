"""The drift gate: a change that withholds text passes only if enough of the original survives.

Witnesses are taken from the original and looked for in what the model will see, less our own
markers. Some must all survive. Drift is the share lost of the others.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..stages.kinds import Kind
from ..stages.patterns import (
    DIRECTIVE,
    ERROR_LINE,
    HEADING,
    JSON_KEY,
    LINE_NUMBER,
    SEARCH_HIT,
    SUMMARY_LINE,
    error_identity,
)
from ..stages.signatures import signatures

LIMITS = {
    Kind.LOG: 0.95,
    Kind.LISTING: 0.9,
    Kind.HITS: 0.9,
    Kind.JSON: 0.9,
    Kind.CODE: 0.85,
    Kind.PROSE: 0.6,
}
CONVERSATION_BUDGET = 12.0

_WORD = re.compile(r"[\w./-]{2,200}")
_SPECIFIC = re.compile(r"\d|\w[_/.]\w|[a-z][A-Z]")
_GAP = re.compile(r"\[… [^\]\n]{1,80}\]")


@dataclass(frozen=True, slots=True)
class Verdict:
    drift: float | None  # None: unmeasurable
    refusal: str | None = None


def judge(original: str, proposed: str, kind: Kind, markers: Iterable[str] = ()) -> Verdict:
    announced = "\n".join(markers)
    ours = set(announced.split("\n")) - {""}
    shown = _GAP.sub(lambda gap: "\n" if gap[0] in ours else gap[0], proposed)
    for marker in sorted((m for m in ours if not _GAP.fullmatch(m)), key=len, reverse=True):
        shown = shown.replace(marker, "\n")
    name, required = _required(original, kind)
    missing = required - _required(shown, kind)[1]
    if kind is Kind.HITS:
        missing -= set(proposed.split("\n"))  # a file with no hit left is named on its own line
    others = _witnesses(original)
    drift = len(others - _witnesses(shown)) / len(others) if others else None
    if missing:
        return Verdict(drift, f"{len(missing)} of {len(required)} {name} would be lost")
    if kind in (Kind.LISTING, Kind.HITS) and not _count_is_stated(original, shown, announced):
        return Verdict(drift, "the number of lines left out is not stated")
    if drift is None:
        return Verdict(None, "the text has no witnesses, so its drift can't be measured")
    if drift >= LIMITS[kind]:
        return Verdict(drift, f"drift {drift:.2f} reaches the limit of {LIMITS[kind]} for {kind}")
    return Verdict(drift)


def _witnesses(text: str) -> set[str]:
    """Identifiers, numbers and paths. Line numbers are the tool's, not the text's."""
    words = {word.strip("./-") for word in set(_WORD.findall(LINE_NUMBER.sub("", text)))}
    return set(filter(_SPECIFIC.search, words))


def _required(text: str, kind: Kind) -> tuple[str, set[str]]:
    if kind is Kind.JSON:
        return "keys", set(JSON_KEY.findall(text))
    if kind is Kind.CODE:
        return "signatures", signatures(LINE_NUMBER.sub("", text))
    lines = set(LINE_NUMBER.sub("", text).split("\n"))
    match kind:
        case Kind.LOG:
            errors = {error_identity(line) for line in lines if ERROR_LINE.search(line)}
            return "error and summary lines", errors | set(filter(SUMMARY_LINE.search, lines))
        case Kind.PROSE:
            kept = {line for line in lines if HEADING.match(line) or DIRECTIVE.search(line)}
            return "headings and directives", kept
        case Kind.HITS:
            return "file names", {hit[1] for line in lines if (hit := SEARCH_HIT.match(line))}
        case _:
            return "count lines", {
                line for line in lines if " " in line and SUMMARY_LINE.search(line)
            }


def _count_is_stated(original: str, shown: str, announced: str) -> bool:
    def size(text: str) -> int:
        return sum(1 for line in text.split("\n") if line.strip())

    return size(original) == size(shown) or any(char.isdigit() for char in announced)
