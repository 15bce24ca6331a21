"""Tell what a document is. What is not clearly code, JSON or a tool's output is left alone."""

import re
from collections import Counter
from enum import StrEnum
from pathlib import PurePosixPath

from ...pipeline.rewrite.forms import MAX_CHARACTERS
from ...stages.text.json_text import documents
from ...stages.text.kinds import Kind, kind_of
from .code.languages import LANGUAGES, Language, first_bad_line, language_of_path, parse
from .documents import Document

BOM = "\ufeff"


class Shape(StrEnum):
    """For a document that is in none of the programming languages."""

    JSON = "json"
    LOG = "log"  # any output of a tool: listings and search hits too
    PROSE = "prose"
    TEXT = "text"  # configuration, tables, diffs, code in other languages
    BYTES = "bytes"  # not UTF-8


CHOICES: dict[str, Language | Shape] = {
    **LANGUAGES,
    **{shape.value: shape for shape in Shape if shape is not Shape.BYTES},
}
_ALIASES = {
    **{ext[1:]: name for name, language in LANGUAGES.items() for ext in language.extensions},
    "golang": "go",
    "markdown": "prose",
    "md": "prose",
}
_PROSE_EXTENSIONS = (".md", ".mdx", ".mdc", ".markdown", ".rst", ".adoc")
_OPEN_EXTENSIONS = re.compile(r"(?:\.(?:txt|log|out|output|err|\w*jsonl?|\d+))?")
_SCRIPT = r"\bfunction\b|=>|^[ \t]*(?:export|class|interface) "
# A grammar is slow on text that is not its own, so it is tried only after a sign of it.
_SIGNS = {
    name: re.compile(sign, re.MULTILINE)
    for name, sign in {
        "python": r"^[ \t]{0,16}(?:(?:async )?def \w+[(\[]|class \w+[(:\[])",
        "go": r"^func [\w(]",
        "rust": r"\bfn \w+[(<]",
        "javascript": _SCRIPT,
        "java": r"^(?:package [\w.]+;|import [\w. *]+;|(?:\w+ ){0,3}(?:class|enum|record) \w)",
        "typescript": _SCRIPT,
        "tsx": _SCRIPT,
    }.items()
}
_NOT_UTF8 = re.compile("[\x00\ud800-\udfff]")
_SAMPLE_LINES, _SAMPLE_WIDTH = 400, 400
_LEVEL = re.compile(r"\b(?:INFO|DEBUG|TRACE|WARN(?:ING)?|ERROR|PASS(?:ED)?|FAIL(?:ED)?)\b")
_LOG_LINE = re.compile(
    r"^[^*#]{0,40}\d\d:\d\d:\d\d|^\s*(?:ok|not ok|test|[✓✔✗✖]|=== RUN|\[[ \d/%]+\]) |\.\.\. ok$"
    r"|^\s*(?:Compiling|Downloading|Collecting|Installing|Unpacking|Setting up|npm \w+|g?cc) "
)
_COLOUR = re.compile(r"\x1b\[[\d;?]{0,32}[A-Za-z]")
_TALLY = re.compile(r"\b\d+ (?:passed|failed|passing|failing|errors?|warnings?|problems?)\b")
_SECTION = re.compile(r"^#{2,6} \S", re.MULTILINE)
_COUNTED = re.compile(r"(?<!\S)[^\s\d]*\d\S*")
_MIN_REPEATS = 5
_WORDS_IN_A_ROW = re.compile(r"(?:(?<!\S)[^\W\d_]{1,30}[,.'?!]?\w? ){7}")


def language_named(name: str) -> str | None:
    name = _ALIASES.get(name.lower(), name.lower())
    return name if name in CHOICES else None


def detect(document: Document, language: str | None = None) -> Language | Shape:
    """A file's extension can only make this more careful, or name the programming language."""
    text, suffix = document.text.removeprefix(BOM), PurePosixPath(document.name).suffix.lower()
    if _NOT_UTF8.search(text):
        return Shape.BYTES
    if language:
        return CHOICES[language]
    if suffix in _PROSE_EXTENSIONS:
        return Shape.PROSE
    if named := language_of_path(suffix):
        return named
    if not _OPEN_EXTENSIONS.fullmatch(suffix):
        return Shape.TEXT
    if _is_json(text):
        return Shape.JSON
    return _language_of(text) or _shape_of(text.replace("\r\n", "\n"))


def _is_json(text: str) -> bool:
    text, position = trimmed_lines(text), 0
    for start, end, _ in documents(text):
        if text[position:start].strip():
            return False
        position = end
    return 0 < position == len(text)


def trimmed_lines(json_text: str) -> str:
    """No JSON string holds a line break, so this changes no value."""
    return "\n".join(line.strip(" \t\r") for line in json_text.split("\n")).strip("\n")


def _language_of(text: str) -> Language | None:
    if len(text) > MAX_CHARACTERS:
        return None
    source = text.encode()
    candidates = (LANGUAGES[name] for name, sign in _SIGNS.items() if sign.search(text))
    return next((c for c in candidates if not first_bad_line(parse(source, c), c)), None)


def _shape_of(text: str) -> Shape:
    text, colours = _COLOUR.subn("", text)
    whole = [line for line in text.split("\n") if line.strip()]
    lines = [line[:_SAMPLE_WIDTH] for line in whole[:: len(whole) // _SAMPLE_LINES + 1]]

    def share(pattern: re.Pattern[str]) -> float:
        return sum(len(line) for line in lines if pattern.search(line)) / sum(map(len, lines))

    if not lines or _is_table(whole[:_SAMPLE_LINES]):
        return Shape.TEXT
    kind = kind_of(text)
    ends_in_tally = any(_TALLY.search(line[:_SAMPLE_WIDTH]) for line in whole[-5:])
    if (colours and ends_in_tally) or kind is Kind.HITS:
        return Shape.LOG
    if kind is Kind.LOG and share(_LEVEL) >= 0.3:
        return Shape.LOG
    if kind in (Kind.CODE, Kind.JSON):
        return Shape.TEXT
    # `kind_of` takes whatever it can't place for a log: a changelog, a transcript, or Russian.
    if kind is Kind.PROSE or share(_WORDS_IN_A_ROW) >= 0.25 or _SECTION.search(text):
        return Shape.PROSE
    is_log = (
        (kind is Kind.LISTING and not any(map(_WORDS_IN_A_ROW.search, lines)))
        or share(_LOG_LINE) >= 0.3
        or ends_in_tally
        or colours
        or _is_templated(lines)
    )
    return Shape.LOG if is_log else Shape.TEXT


def _is_templated(lines: list[str]) -> bool:
    """Most lines are one of a few, but for their numbers. A list or a macro is not output."""
    forms = Counter(_COUNTED.sub("0", line) for line in lines if line.lstrip()[:1] not in "#*-")
    return sum(count for count in forms.values() if count >= _MIN_REPEATS) >= 0.7 * len(lines)


def _is_table(lines: list[str]) -> bool:
    """Rows of data under a line of column names, which a title may precede."""
    for separator in ",;\t|":
        width, rows = Counter(line.count(separator) for line in lines).most_common(1)[0]
        header = next(line for line in lines if line.count(separator) == width)
        if width and rows >= 0.6 * len(lines) and not re.search(r"\d[\d:./-]{3}", header):
            is_sentence = _WORDS_IN_A_ROW.search(header[:_SAMPLE_WIDTH])
            return len(lines) > 2 and not is_sentence
    return False
