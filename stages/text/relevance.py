"""What the call or the user's request points at, so that a cut can keep it."""

import re
from collections.abc import Sequence
from itertools import islice

from ..contract import BlockInput

_TERM = re.compile(r"\w[\w./-]{2,80}")
_SPECIFIC_NAME = re.compile(r"\w[_./-]\w|[a-z][A-Z]|\d")
_READ = 4000  # characters of the request, and of the call
_MAX_TERMS = 64
_MAX_MATCHES = 12  # a term that matches more than this singles nothing out


def terms_asked_for(block: BlockInput) -> list[str]:
    """The names from the call, or from the user's last message, that the output holds."""
    asked = [text[:_READ] for text in (block.call.command, *block.call.texts)]
    from_call = [term.rstrip("./-") for text in asked for term in _TERM.findall(text)]
    from_user = (term.rstrip("./-") for term in _TERM.findall(block.user_request[-_READ:]))
    terms = dict.fromkeys([*from_call, *filter(_SPECIFIC_NAME.search, from_user)])
    return [term for term in list(terms)[: 4 * _MAX_TERMS] if term in block.text][:_MAX_TERMS]


def pointed_at(pieces: Sequence[str], terms: Sequence[str]) -> set[int]:
    """The pieces that hold a term which is rare among them."""
    found: set[int] = set()
    for term in terms:
        holding = (index for index, piece in enumerate(pieces) if term in piece)
        matches = list(islice(holding, _MAX_MATCHES + 1))
        if len(matches) <= _MAX_MATCHES:
            found.update(matches)
    return found
