"""What kind of text an output is, judged from its content."""

import re
from enum import StrEnum

from .patterns import HEADING, JSON_MEMBER, LINE_NUMBER, SEARCH_HIT, TIME, is_diff, is_path


class Kind(StrEnum):
    CODE = "code"
    PROSE = "prose"
    LOG = "log"
    LISTING = "listing"
    HITS = "hits"
    JSON = "json"


_SAMPLE_LINES = 600
_SAMPLE_WIDTH = 400
_CODE = re.compile(
    r"[{};(,]$|^\s*[})\]]|^\s*(?:def|class|func|fn|function|import|from|return|if|for|while|const"
    r"|let|var|pub|package|export|public|private|#include)\b|^\s*[\w.\[\]]+ :?= |^\s*(?://|/\*)"
    r"|^\s+(?:- )?[\w.-]+:(?: |$)|^\s*</?[a-zA-Z][\w-]*[ >]"
)
_SENTENCE = re.compile(r"(?:(?<!\S)(?:[^\W\d_]|'){1,30}+,? ){6}|[\u0900-\u0eff\u3040-\ud7af]{12}")
_LONG_LISTING = re.compile(r"[-dl.][-rwxsStT]{9}|[│ ]*[├└]─")
_HIT_CONTEXT = re.compile(r"\S+\.\w+-\d+-|--$|\d+[:-](?!\d\d[:-])")
# Many logs open with a number in brackets: `[1/90]`, `[ 5%]`, `[2026-06-18]`.
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*(?:[\[{"]|[\d.]+,))')
_LOG_LINE = re.compile(r"\d\d:\d\d:\d\d|\b(?:INFO|DEBUG|WARN(?:ING)?|ERROR|PASS(?:ED)?|ok)\b")
# What only a running program writes, and where no statement in a script would have it.
_STAMP = (
    r"(?:[^\t|]{1,80}(?:\t[^\t]{1,80}\t| \| ))?"  # the job or the container that logged it
    rf"(?:\[?(?:[A-Z][a-z]{{2}}\b|[\d\s./:,-]){{0,24}}?|[IDWEF]\d{{4}} |(?:time|ts)=\"?){TIME}"
)
_ENTRY = re.compile(
    rf"(?!\s*- ){_STAMP}|[\da-f.:]{{3,40}} \S+ \S+ \[\d\d/\w{{3}}/\d{{4}}:"
    r"|\[?(?:INFO|DEBUG|TRACE|NOTICE|WARN(?:ING)?)(?:\] ?|: ?| +)[^\s=:('\"]"
    r"|\[ *\d+(?:%| ?/ ?\d+|\.\d{6})\] \w"
    r"|\s*(?:[✓✔√]|\(pass\)|(?:--- )?PASS(?:ED)?:?|ok(?= \d| +\t)|\[ +OK \])\s+[^\s=:('\"]"
)
_OUTCOME = re.compile(
    r"(?: (?:in|took) [\d.]+ ?[mµn]?s\.?| [(\[][\d.]+ ?[mµn]?s[)\]]|\.\.\. ok"
    r"|\S PASSED +\[ *\d+%\]|::\S+ PASSED)\s*$"
)
_STATEMENT = re.compile(r"""["'=#]|//|-- |^\s*(?:echo|print|rem|given|when|then|and)\b""", re.I)
_SHEBANG = re.compile(r"^#! ?/", re.MULTILINE)


def is_log_entry(line: str) -> bool:
    """Whether the line opens with a time, a level or a count, or ends with how a step went."""
    if _ENTRY.match(line[:_SAMPLE_WIDTH]):
        return True
    return bool(_OUTCOME.search(line[-_SAMPLE_WIDTH:])) and not _STATEMENT.search(line)


def kind_of(text: str) -> Kind:
    if is_diff(text) or ("#!" in text and _SHEBANG.search(text)):
        return Kind.CODE
    whole = [line for line in text.split("\n") if line.strip()]
    # A document that ends on the first line says nothing of the lines after it.
    if _JSON_START.match(text[:_SAMPLE_WIDTH]) and not whole[0].rstrip().endswith(("}", "]")):
        return Kind.JSON
    if sum(len(line) for line in whole if _JSON_START.match(line[:32])) >= 0.6 * len(text):
        return Kind.JSON
    lines = [line[:_SAMPLE_WIDTH] for line in whole[:: len(whole) // _SAMPLE_LINES + 1]]

    def share(count: int) -> float:
        return count / max(1, len(lines))

    if share(sum(bool(JSON_MEMBER.match(line)) for line in lines)) >= 0.6:
        return Kind.JSON
    hits = sum(bool(SEARCH_HIT.match(line)) for line in lines)
    if hits and share(hits + sum(bool(_HIT_CONTEXT.match(line)) for line in lines)) >= 0.6:
        return Kind.HITS
    if share(sum(is_path(line) or bool(_LONG_LISTING.match(line)) for line in lines)) >= 0.6:
        return Kind.LISTING
    if share(sum(bool(LINE_NUMBER.match(line)) for line in lines)) >= 0.6:
        return Kind.CODE
    if share(sum(bool(_LOG_LINE.search(line)) for line in lines)) >= 0.5:
        return Kind.LOG
    if share(sum(bool(_CODE.search(line.rstrip())) for line in lines)) >= 0.3:
        return Kind.CODE
    worded = sum(len(line) for line in lines if _SENTENCE.search(line) or HEADING.match(line))
    return Kind.PROSE if worded >= 0.35 * sum(map(len, lines)) else Kind.LOG
