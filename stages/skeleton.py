"""Show a large source file as its skeleton: every declaration, without the function bodies.

An agent quotes source in its edits, so this takes only a file that it seems to be looking
around in: read whole, for the first time, and not named by the user.
"""

import re

from .code.gaps import find_gaps, with_gaps
from .code.languages import language_of_path
from .code.signatures import declares
from .contract import BlockInput, Proposal, Unable
from .text.kinds import Kind
from .text.markers import cut_marker
from .text.wording import counted
from .tools.calls import Role
from .tools.reads import path_read_whole, whole_read

MIN_TOKENS = 2000
MIN_SHARE_SAVED = 0.3  # less does not pay for the chance of a recall
KEEP_DOCS = True
MIN_NAME_LENGTH = 4  # of a word in the user's request that may name a function

_REQUEST_READ = 50_000  # characters
_WORD = re.compile(r"[A-Za-z_$][\w$]{0,100}")
_IDENTIFIER = re.compile(r"[A-Za-z\d]_[A-Za-z\d]|[a-z][A-Z]")
_NAME_AND_PARAMETERS = re.compile(r"\b([\w$]{1,100})(?: = (?:async )?)?[(<\[]")


def elide_bodies(block: BlockInput) -> Proposal | Unable | None:
    path = path_read_whole(block.call)
    language = language_of_path(path or "")
    if not path or not language or Kind.CODE in block.spared:
        return None
    tokens = block.count_tokens(block.text)
    if tokens < MIN_TOKENS or _is_being_worked_on(re.split(r"[/\\]", path)[-1], block):
        return None
    read = whole_read(block.text)
    if read is None:
        return None
    spared = _rows_pointed_at(read.code, block.user_request)
    gaps = find_gaps(read.code, language, keep_docs=KEEP_DOCS, spared_rows=spared)
    if isinstance(gaps, Unable):
        return gaps
    omitted = sum(gap.end - gap.start for gap in gaps)
    notice = cut_marker(omitted, len(read.lines) - (read.lines[-1] == ""), block.recall)
    shown = with_gaps(read.lines, gaps)
    shown.insert(len(shown) - (shown[-1] == ""), f"{language.comment} {notice}")
    text = "\n".join([*read.head, *shown, *read.tail])
    if block.count_tokens(text) > tokens * (1 - MIN_SHARE_SAVED):
        return None
    return Proposal(
        text,
        f"elided {counted(omitted, 'line')} of function bodies, in {counted(len(gaps), 'gap')}",
        {"lines": omitted, "gaps": len(gaps)},
        markers=(notice, *(gap.marker for gap in gaps)),
        kind=Kind.CODE,
    )


def _is_being_worked_on(file_name: str, block: BlockInput) -> bool:
    """An edit can hide in any shell command, and a second look is a wish to see the text."""
    calls = (call for call in block.answered if call.role in (Role.EDIT, Role.READ, Role.SHELL))
    texts = (text for call in calls for text in (call.command, *call.texts))
    return file_name in block.user_request or any(file_name in text for text in texts)


def _rows_pointed_at(code: str, request: str) -> list[int]:
    """Where the code declares a word of the request, or uses one that can only be an identifier."""
    words = {
        word for word in _WORD.findall(request[-_REQUEST_READ:]) if len(word) >= MIN_NAME_LENGTH
    }
    identifiers = set(filter(_IDENTIFIER.search, words))
    return [
        row
        for row, line in enumerate(code.split("\n"))
        if (identifiers and not identifiers.isdisjoint(_WORD.findall(line)))
        or (declares(line) and not words.isdisjoint(_NAME_AND_PARAMETERS.findall(line)))
    ]
