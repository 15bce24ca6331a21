"""Fetch a withheld text by the id in its marker, and the part of it that a reader asks for."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import regex  # type: ignore[import-untyped]

from ..pipeline.ledger.records import RECALL_ID_LENGTH
from ..pipeline.ledger.store import StoreError
from ..stages.text.wording import counted
from ..store.config.settings import Settings
from ..store.config.sources import Config
from ..store.errors import UserError
from ..store.storage import open_storage
from ..store.trace_filter import SHOWN_DIGITS

_ID = re.compile(rf"(?:^|[/\\])([0-9a-f]{{{SHOWN_DIGITS},24}})(?:\.txt|-pruned)?$")

# Codex cuts the middle out of a tool result of more than 40,000 bytes.
PAGE_BYTES = 36_000

_RANGE = re.compile(r"\s*(\d{1,9})?\s*([-:,])?\s*(\d{1,9})?\s*")
_SEARCH_SECONDS = 5
_LONG_LINE = 2000
_AROUND_MATCH = 200
# The matcher expands a counted repeat when it compiles it, before any timeout applies.
_COUNT = re.compile(r"\{(\d+)(?:,\d*)?\}")
_MAX_EXPANSION = 100_000


def parse_recall_id(text: str) -> str:
    """Takes a recall file's path too, and the start of the id that the dashboard shows."""
    found = _ID.search(text.strip().lower())
    if found is None:
        raise UserError(f'"{text}" is not a recall id, which has {RECALL_ID_LENGTH} hex digits')
    return found[1]


def recall(config: Config, recall_id: str) -> str:
    """For a command, which has no store open and may see every user's text."""
    return look_up(recall_id, partial(_from_here, config), config.settings)


def look_up(recall_id: str, stored: Callable[[str], str | None], settings: Settings | None) -> str:
    """Asks `stored`, and then the team's gateway if there is one. Raises `UserError`."""
    key = parse_recall_id(recall_id)
    team = settings if settings and settings.url else None
    try:
        text = stored(key)
    except (StoreError, UserError) as error:
        if team is None:
            raise UserError(f"the text with id {key} could not be fetched: {error}") from error
        text = None
    if text is None and team:
        text = _from_team(team, key)
    if text is None:
        raise UserError(
            f"the text with id {key} is gone, or was never stored here, and will not come back."
            " Run the original command again."
        )
    return text


def _from_here(config: Config, key: str) -> str | None:
    if config.settings.url and not config.home.ledger.exists():
        return None
    with open_storage(config.home, config.settings) as storage:
        return storage.ledger.original(None, key)


def _from_team(settings: Settings, key: str) -> str | None:
    from .remote import Remote  # a local recall is spared the HTTP client's import

    try:
        with ThreadPoolExecutor(1) as thread:  # a framework may call a tool on its event loop
            return thread.submit(Remote(settings).recall, key).result()
    except UserError as error:
        raise UserError(f"the text with id {key} could not be fetched: {error}") from error


def excerpt(text: str, lines: str | None = None, pattern: str | None = None) -> str:
    """A range comes back exactly. Matches come with their line numbers, as from `grep -n`."""
    # splitlines() also splits at characters that the markers don't count as line ends.
    numbered = list(enumerate(re.findall(r"[^\n]*\n|[^\n]+", text), 1))
    if lines:
        first, last = _parse_range(lines, len(numbered))
        numbered = numbered[first - 1 : last]
    if pattern:
        return "".join(_matches(numbered, pattern))
    return "".join(line for _, line in numbered)


def page_of(text: str, page: int) -> str:
    """Pages end at a line's end where they can, and say how to go on."""
    pages = list(_pages(text.encode(errors="backslashreplace"))) or [""]
    if page > len(pages):
        raise UserError(f"there is no page {page}; the last is {len(pages)}")
    if page == len(pages):
        return pages[-1]
    return f"{pages[page - 1]}\n[Page {page} of {len(pages)}. Call again with page {page + 1}.]"


def _parse_range(lines: str, total: int) -> tuple[int, int]:
    found = _RANGE.fullmatch(lines[:100])
    if not found or not (found[1] or found[3]) or (found[3] and not found[2]):
        raise UserError(f'"{lines}" is not a line range; write it as 10-40, 10- or 10')
    first = int(found[1] or 1)
    last = int(found[3] or total) if found[2] else first
    if first > total:
        raise UserError(f"the text has only {counted(total, 'line')}")
    if not 1 <= first <= last:
        raise UserError(f'"{lines}" holds no line; the first line is 1, and a range runs upward')
    return first, last


def _matches(numbered: list[tuple[int, str]], pattern: str) -> Iterator[str]:
    """A model writes the pattern, so the search has a time limit, which `re` can't give it."""
    compiled, deadline = _compile(pattern), time.monotonic() + _SEARCH_SECONDS
    try:
        for number, whole in numbered:
            line, shown_to = whole.rstrip("\r\n"), -1
            for match in compiled.finditer(line, timeout=max(0, deadline - time.monotonic())):
                if len(line) <= _LONG_LINE:
                    yield f"{number}:{line}\n"
                    break
                if match.end() > shown_to:
                    start = max(0, match.start() - _AROUND_MATCH)
                    shown_to = match.end() + _AROUND_MATCH
                    before, after = "…" * (start > 0), "…" * (shown_to < len(line))
                    yield f"{number}:{before}{line[start:shown_to]}{after}\n"
    except TimeoutError:
        raise UserError("the search took too long; use a simpler pattern") from None


def _compile(pattern: str) -> "regex.Pattern[str]":
    expansion = 1
    for count in _COUNT.findall(pattern):
        expansion *= max(1, int(count[:9]))
    if expansion > _MAX_EXPANSION and re.search(r"\)\{|\{\d{5}", pattern):
        raise UserError("the pattern's repeat counts are too large; use a simpler pattern")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise UserError(f"the pattern is not a regular expression: {error}") from error


def _pages(data: bytes) -> Iterator[str]:
    start = 0
    while start < len(data):
        end = start + PAGE_BYTES
        if end < len(data):
            end = data.rfind(b"\n", start + PAGE_BYTES // 2, end) + 1 or end
            while data[end] & 0xC0 == 0x80:  # inside a character
                end -= 1
        yield data[start:end].decode()
        start = end
