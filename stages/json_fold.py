"""Fold JSON output: drop padding, unescape long texts, and name uniform objects' keys once."""

import re
from collections import Counter
from itertools import islice

from .contract import BlockInput, Proposal
from .text.json_text import MIN_TEXT_LINES, Members, Value, compact, documents, heredoc
from .text.patterns import ERROR_LINE, JSON_MEMBER
from .text.wording import counted

_MIN_ROWS = 4
_MAX_COLUMNS = 16  # in a wider table a reader loses track of which value is which
_MIN_BROKEN_MEMBERS = 20
_MAX_COMPARED = 200  # documents, each with the text around them
_JSON_LINE = re.compile(r'[ \t]{1,200}["\[\]{}]')
_WRAPPER = re.compile(r'^\{"[^\n]{0,400}:<<(\w+)$|^(?:TEXT|EOF|END_OF_TEXT)\n[^\n]{0,400}\}$', re.M)
_INVISIBLE = re.compile(r"\\[rbfu]")


def fold_json(block: BlockInput) -> Proposal | None:
    if not ("{" in block.text or "[" in block.text) or not block.call.answers_in_json:
        return None
    # With the call out of sight, a final newline is the one sign that this is a file's text.
    if not block.call.name and block.text.endswith("\n"):
        return None
    found = list(documents(block.text))
    if not _is_answer(block, found):
        return None
    metrics: Counter[str] = Counter(documents=0, tables=0, strings_unescaped=0)
    text = _Folder(metrics).text(block.text, found)
    if not metrics["documents"]:
        return None if found else _unindent(block.text)
    note = (
        f"compacted {counted(metrics['documents'], 'JSON document')},"
        f" with {counted(metrics['tables'], 'table')}"
        f" and {counted(metrics['strings_unescaped'], 'string')} unescaped"
    )
    return Proposal(text, note, metrics)


def is_json_the_answer(block: BlockInput) -> bool:
    return block.call.answers_in_json and _is_answer(block, list(documents(block.text)))


def _is_answer(block: BlockInput, found: list[tuple[int, int, Value]]) -> bool:
    """In a report, or beside the same data spaced otherwise, JSON is evidence: spacing counts."""
    text = block.text
    edges = [0, *(edge for start, end, _ in found for edge in (start, end)), len(text)]
    rest = "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    rest = _WRAPPER.sub("", rest).strip()
    if rest and (
        block.call.runs_tests or (found and (block.call.builds or ERROR_LINE.search(rest)))
    ):
        return False
    sources = {text[start:end] for start, end, _ in found}
    unspaced = {"".join(source.split()) for source in sources}
    if len(unspaced) < len(sources):
        return False
    rest = "".join(rest.split())
    return not any(source in rest for source in islice(unspaced, _MAX_COMPARED))


def _unindent(text: str) -> Proposal | None:
    """JSON that the client has truncated can't be parsed, but its padding is still padding."""
    lines = text.split("\n")
    members = sum(bool(JSON_MEMBER.match(line)) for line in lines)
    if members < max(_MIN_BROKEN_MEMBERS, len(lines) / 2) or "truncated" not in text:
        return None
    folded = [line.lstrip(" \t") if _JSON_LINE.match(line) else line for line in lines]
    count = sum(map(str.__ne__, lines, folded))
    note = f"unindented {counted(count, 'line')} of truncated JSON"
    return Proposal("\n".join(folded), note, {"lines_unindented": count}) if count else None


class _Folder:
    def __init__(self, metrics: Counter[str]) -> None:
        self._metrics = metrics

    def text(self, text: str, found: list[tuple[int, int, Value]]) -> str:
        pieces, position = [], 0
        for start, end, value in found:
            folded = self._value(value)
            if folded != text[start:end]:
                self._metrics["documents"] += 1
                pieces += [text[position:start], folded]
                position = end
        return "".join(pieces) + text[position:]

    def _value(self, value: Value) -> str:
        if isinstance(value, Members):
            return "{" + ",".join(f"{compact(k)}:{self._value(v)}" for k, v in value) + "}"
        if isinstance(value, list):
            return self._table(value) or "[" + ",".join(map(self._value, value)) + "]"
        if isinstance(value, str) and _is_heavily_escaped(value) and (plain := heredoc(value)):
            self._metrics["strings_unescaped"] += 1
            return plain
        return compact(value)

    def _table(self, items: list[Value]) -> str | None:
        rows = [item for item in items if isinstance(item, Members)]
        if len(rows) < max(_MIN_ROWS, len(items)) or not 2 <= len(rows[0]) <= _MAX_COLUMNS:
            return None
        keys = [key for key, _ in rows[0]]
        if any([key for key, _ in row] != keys for row in rows):
            return None
        if any(isinstance(v, str) and _is_heavily_escaped(v) for row in rows for _, v in row):
            return None
        self._metrics["tables"] += 1
        columns = ",".join(map(compact, keys))
        lines = (",".join(compact(cell) for _, cell in row) for row in rows)
        return (
            f"[<{len(rows)} objects, one per line, with keys {columns}>\n"
            + "\n".join(lines)
            + "\n]"
        )


def _is_heavily_escaped(spelling: str) -> bool:
    """A return or a control code stays an escape, where it can be seen."""
    is_long = spelling.count("\\n") >= MIN_TEXT_LINES or spelling.count('"') >= 4 * MIN_TEXT_LINES
    return is_long and not _INVISIBLE.search(spelling)
