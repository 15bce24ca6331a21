"""Remove the colours that only repeat what their text says.

A colour may be all that tells an old value from a new one, or a failed job from a passed one.
So a style goes only if every text that has it speaks for itself, as `FAILED` in red does.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .patterns import COLOUR, TIME

Style = frozenset[str]  # the parameters in force, such as "1" for bold and "31" for red

_PLAIN = Style()
_CODES = re.compile(f"({COLOUR.pattern})")
_PARAMETER = re.compile(r"[345]8;5;\d+|[345]8;2;\d+;\d+;\d+|[\d:]+")
_MAX_PARAMETERS = 16
_EMPHASIS = Style(("1", "2", "3", "4", "37", "90", "97"))  # weight, slant, line, and greys
_GREEN, _RED = Style(("32", "92", "42")), Style(("31", "91", "41"))
_INK = re.compile(r"[39]\d.*")
_ENDS = {
    "22": re.compile(r"[12]"),
    "23": re.compile(r"3"),
    "24": re.compile(r"4"),
    "27": re.compile(r"7"),
    "29": re.compile(r"9"),
    "39": _INK,
    "49": re.compile(r"(?:4|10)\d.*"),
}
_STATUS = re.compile(
    r"\W{0,80}(?:\d+ |E {3})?(?:(?P<good>pass(?:ed|ing)?|ok|success|done)"
    r"|(?P<bad>fail(?:ed|ing|ures?)?|\w{0,40}errors?|fatal)"
    r"|warn(?:ings?)?|skip(?:ped)?|info|debug|trace|note)(?:\W*$|[:,\[\]].*| in \d.*)"
    r"|(?:(?P<tick>[✓✔√✅])|(?P<cross>[✗✘✖✕❌])).*|[\u2800-\u28ff]",
    re.IGNORECASE,
)
_TICK_OR_CROSS = frozenset("✓✔√✅✗✘✖✕❌")
_TIMING = re.compile(rf"\W{{0,4}}(?:{TIME}Z?|[\d.]+ ?[mµn]?s)\W{{0,4}}")


class _Span(NamedTuple):
    text: str
    style: Style


def without_idle_colours(text: str) -> tuple[str, int]:
    """The text, and how many codes went."""
    parts = _CODES.split(text)
    spans = [_Span(parts[0], _PLAIN)]
    for code, piece in zip(parts[1::2], parts[2::2], strict=True):
        spans.append(_Span(piece, _after(spans[-1].style, code)))
    speaks = {span: not span.text or _speaks_for_itself(span) for span in set(spans)}
    telling = {span.style for span, says in speaks.items() if span.style and not says}
    contrasted = set(_contrasted([span for span in spans if span.text]))

    def is_idle(span: _Span) -> bool:
        if not (span.text and span.style):
            return True
        is_mark = span.text.strip() in _TICK_OR_CROSS and speaks[span]
        return span not in contrasted and (is_mark or span.style not in telling)

    # The codes from the start of a style to the end of all styles stay or go together.
    removed, start = 0, 1
    for end, span in enumerate(spans[1:], 2):
        if not span.style or end == len(spans):
            if all(map(is_idle, spans[start:end])):
                parts[2 * start - 1 : 2 * end - 1 : 2] = [""] * (end - start)
                removed += end - start
            start = end
    return "".join(parts), removed


def _after(style: Style, code: str) -> Style:
    for written in _PARAMETER.findall(code) or ["0"]:
        parameter = written.lstrip("0")
        if not parameter:
            style = _PLAIN
        elif ended := _ENDS.get(parameter):
            style = Style(part for part in style if not ended.fullmatch(part))
        elif _INK.fullmatch(parameter):
            style = Style(part for part in style if not _INK.fullmatch(part)) | {parameter}
        elif len(style) < _MAX_PARAMETERS:
            style |= {parameter}
    return style


def _speaks_for_itself(span: _Span) -> bool:
    lines = [line for piece in span.text.splitlines() if (line := piece.strip())]
    if not span.style or not lines:  # blank space shows only a background, or a line through it
        return all(part in _EMPHASIS or _INK.fullmatch(part) for part in span.style)
    return all(_agrees(line, span.style) for line in lines)


def _agrees(line: str, style: Style) -> bool:
    status = _STATUS.fullmatch(line)
    if style <= _EMPHASIS:
        return bool(status or _TIMING.fullmatch(line))
    if not status:
        return False
    if status["good"] or status["tick"]:
        return not style.isdisjoint(_GREEN)
    return not style.isdisjoint(_RED) if status["bad"] or status["cross"] else "9" not in style


def _contrasted(spans: list[_Span]) -> Iterator[_Span]:
    """Where a style parts two words, or two colours meet, one text may have replaced the other."""
    previous = coloured = _Span(" ", _PLAIN)
    for span in spans:
        if span.style != previous.style and (previous.text[-1] + span.text[0]).isalnum():
            yield from (previous, span)
        is_coloured = not span.style <= _EMPHASIS
        if is_coloured and coloured.style and span.style != coloured.style:
            yield from (coloured, span)
        if span.text.strip(" "):
            goes_on = is_coloured and not span.text.endswith(("\n", "\r", ", "))
            coloured = span if goes_on else _Span(" ", _PLAIN)
        previous = span
