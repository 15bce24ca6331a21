"""What the call or the user's request points at, so that a cut can keep it."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..tools.calls import Call

_TERM = re.compile(r"\w(?:[\w./-]{0,80}\w)?", re.ASCII)
_WORD = re.compile(r"\w{1,80}")
_SPECIFIC_NAME = re.compile(r"\w[_./-]\w|[a-z][A-Z]|\d")
_READ = 4000  # characters of the request, and of the call
_MAX_TERMS = 64
_MAX_HINTED = 12  # a hint that matches more lines than this singles nothing out
_MAX_SHARE_NAMED = 0.9  # what nearly all lines hold is their format, such as a key


class Terms(NamedTuple):
    named: Sequence[str] = ()  # every line that holds one stays
    hints: Sequence[str] = ()  # the lines that hold one stay if they are few


def terms_asked_for(text: str, call: Call, user_request: str, is_data: bool) -> Terms:
    """In data, any word of the user's may be a value. In a report, only a name can be a test's."""
    request = user_request[-_READ:]
    words = _TERM.findall(request)
    specific = [word for word in words if _SPECIFIC_NAME.search(word)]
    asked = " ".join(each[:_READ] for each in (call.command, *call.texts))
    hints = [term for term in _TERM.findall(asked) if len(term) > 2]
    if is_data:
        named = specific + _WORD.findall(request)
    else:
        named, hints = [word for word in specific if not word.isdigit()], specific + hints
    return Terms(_held(named, text), _held(hints, text))


def _held(terms: Iterable[str], text: str) -> list[str]:
    candidates = list(dict.fromkeys(terms))[: 4 * _MAX_TERMS]
    return [term for term in candidates if term in text][:_MAX_TERMS]


def pointed_at(pieces: Sequence[str], terms: Terms) -> set[int]:
    found: set[int] = set()
    for each, most in ((terms.named, _MAX_SHARE_NAMED * len(pieces)), (terms.hints, _MAX_HINTED)):
        for term in each:
            whole = _as_whole_value(term)
            rows = [n for n, piece in enumerate(pieces) if term in piece and whole.search(piece)]
            found.update(rows if len(rows) <= most else ())
    return found


def _as_whole_value(term: str) -> re.Pattern[str]:
    """57 is not in 157 or 570, and "on" is not in "done". The `m` ends a colour code."""
    before = r"(?<!\d)" if term[0].isdigit() else r"(?:(?<![A-Za-z])|(?<=\dm))"
    after = r"(?!\d)" if term[-1].isdigit() else r"(?![a-z])"
    return re.compile(before + re.escape(term) + after)
