"""Write once what many consecutive log lines start with, such as a CI job or a test file."""

import re
from os.path import commonprefix

from .contract import BlockInput, Proposal
from .repeated_lines import counted_rows
from .text.kinds import Kind, is_log_entry, kind_of
from .text.patterns import ERROR_LINE, is_diff
from .text.wording import counted
from .tools.calls import Call
from .tools.commands import Origin

# A prefix ends between fields, never inside a word, a number or a time.
_FIELD_END = re.compile(r"\t|::|[:\]>|] |(?<=[A-Za-z])[:/](?![:/ ])")
_PLACE = re.compile(r"(?:[\w./@-]++:)*[\w./@-]*")
_FOUND_IN = re.compile(r"[\w.@-]*/[\w./@-]*(?::(?!//)|-\d)")
_LIST_ITEM = re.compile(r"[-*+>|#•]+ |\*\*")
_SENTENCE_WORDS = 7
_MIN_PREFIX = 16
_MAX_PREFIX = 300
_MIN_RUN = 4
_MAX_RUN = 100  # the prefix is said again before it is far out of sight
_MIN_CHARACTERS_SAVED = 100


def fold_line_prefixes(block: BlockInput) -> Proposal | None:
    if len(block.text) <= _MIN_CHARACTERS_SAVED or block.text.count("\n") < _MIN_RUN - 1:
        return None
    if block.call.is_left_alone or is_diff(block.text):
        return None
    lines = block.text.split("\n")
    fixed = counted_rows(lines)
    free = ["" if row in fixed else line for row, line in enumerate(lines)] if fixed else lines
    folded: list[str] = []
    index = runs = shortened = 0
    while index < len(lines):
        prefix, length = _run_at(free, index)
        if prefix and not _is_label(prefix, lines[index : index + length], block.call):
            prefix = ""
        if prefix:
            folded.append(f'[each of the next {length} lines starts with "{prefix}"]')
            runs, shortened = runs + 1, shortened + length
        folded += (line[len(prefix) :] for line in lines[index : index + length])
        index += length
    if not runs:
        return None
    note = f"wrote the shared start of {shortened} lines once, in {counted(runs, 'run')}"
    return Proposal("\n".join(folded), note, {"runs": runs, "lines": shortened})


def _is_label(prefix: str, lines: list[str], call: Call) -> bool:
    """Whether a program put it there. The start of a sentence or a statement belongs to it."""
    if call.origin is Origin.MATCHES:
        return bool(_PLACE.fullmatch(prefix)) and all(map(_FOUND_IN.match, lines))
    if all(map(is_log_entry, lines)):
        return True
    if call.origin is not Origin.REPORT or _LIST_ITEM.match(prefix) or _is_sentence(lines[0]):
        return False
    return kind_of("\n".join(lines)) not in (Kind.CODE, Kind.PROSE)


def _is_sentence(line: str) -> bool:
    words = line.split()
    plain = sum(word.strip(".,:;!?").isalpha() for word in words)
    return plain >= max(_SENTENCE_WORDS, 0.7 * len(words))


def _run_at(lines: list[str], start: int) -> tuple[str, int]:
    first = lines[start]
    if start + _MIN_RUN > len(lines) or first[:1].isspace() or first[:1].isdigit():
        return "", 1
    if len(first) < _MIN_PREFIX or not lines[start + _MIN_RUN - 1].startswith(first[:_MIN_PREFIX]):
        return "", 1
    shared = commonprefix(lines[start : start + _MIN_RUN])[:_MAX_PREFIX]  # noqa: RUF071
    ends = [field.end() for field in _FIELD_END.finditer(first, 0, len(shared) + 1)]
    ends = [end for end in ends if _MIN_PREFIX <= end <= len(shared)]
    if not ends:
        return "", 1
    prefix, length = first[: ends[-1]], 0
    for line in lines[start : start + _MAX_RUN]:
        if not line.startswith(prefix) or ERROR_LINE.search(line):
            break
        length += 1
    worth_it = length >= _MIN_RUN and len(prefix) * (length - 1) >= _MIN_CHARACTERS_SAVED
    return (prefix, length) if worth_it else ("", 1)
