"""Find the parts of an opening text that a client put there for a file, a tool or a server.

Clients join these into one string, so they are known by how they begin. What is not
recognised stays with the text around it.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from .pieces import Bucket, Piece, Source, server_of


class _Section(NamedTuple):
    start: int
    end: int
    bucket: Bucket
    item: str
    server: str = ""


def _lines(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.MULTILINE)


# How a file begins, and what ends it if no other file does.
_FILES = (
    (_lines(r"^Contents of (\S[^\n]{0,500}?\.\w{1,8})(?: \(.{0,200}\))?:$"), "</system-reminder>"),
    (_lines(r"^# (AGENTS\.md) instructions\b"), "</INSTRUCTIONS>"),
    (_lines(r"^--- Context from: (.{1,500}) ---$"), "\n--- End of Context from:"),
    (_lines(r"^Instructions from: (.{1,500})$"), "<available_skills>"),
)
# A listing, the tools that it leaves the request with, and its name where there is none.
_LISTINGS = (
    (_lines(r"^The following skills are available.*\n+(?:.+\n?)*"), ("Skill",), "skill list"),
    (_lines(r"^Available agent types.*\n(?:.+\n?)*"), ("Agent", "Task"), "agent list"),
    (_lines(r"^When you launch multiple agents.*"), ("Agent", "Task"), "agent list"),
    (_lines(r"^<skills_instructions>\n(?:[^<\n].*\n|\n)*"), (), "skill list"),
)
_DEFERRED = _lines(r"^(?:The following deferred tools|Deferred tool namespaces).*\n((?:.+\n?)*)")
_DEFERRED_NAME = _lines(r"^(?:- )?([\w.-]{1,200})(?::.*)?$\n?")
_SERVER_NOTES = _lines(r"^# MCP Server Instructions$")
_HEADING = _lines(r"^## (.{1,200})$")
_FROM_CLIENT = re.compile(r"\s*<(?:system-reminder|environment_context|session_context)>")


def is_from_client(text: str) -> bool:
    """Of a text in a user's message."""
    return _FROM_CLIENT.match(text) is not None


def deferred_names(text: str) -> list[str]:
    return [section.item for section in _deferred(text)]


def divide(source: Source, bucket: Bucket, item: str, tools: Collection[str]) -> list[Piece]:
    """Covers the whole text: what lies between the sections goes to `bucket` and `item`."""
    text = source.text
    sections = [*_files(text), *_deferred(text), *_listings(text, tools)]
    sections += _server_notes(text, tools, [section.start for section in sections])
    pieces, position = [], 0
    for start, end, *owner in [*sorted(sections), _Section(len(text), len(text), bucket, item)]:
        if start < position:  # quoted inside another section
            continue
        if start > position:
            pieces.append(Piece(source, bucket, item, start=position, end=start))
        if end > start:
            pieces.append(Piece(source, Bucket(owner[0]), owner[1], owner[2], start, end))
        position = end
    return pieces


def _files(text: str) -> Iterator[_Section]:
    for beginning, ending in _FILES:
        found = list(beginning.finditer(text))
        for match, limit in zip(found, _next_starts(found, text), strict=True):
            end = text.find(ending, match.end(), limit)
            name = "/".join(re.split(r"[/\\]", match[1])[-2:])
            yield _Section(match.start(), limit if end < 0 else end, Bucket.FILES, name)


def _deferred(text: str) -> Iterator[_Section]:
    for listing in _DEFERRED.finditer(text):
        for line in _DEFERRED_NAME.finditer(text, *listing.span(1)):
            yield _Section(*line.span(), Bucket.TOOLS, line[1], server_of(line[1]))


def _listings(text: str, tools: Collection[str]) -> Iterator[_Section]:
    for pattern, owners, name in _LISTINGS:
        owner = next((tool for tool in owners if tool in tools), None)
        for match in pattern.finditer(text):
            yield _Section(*match.span(), Bucket.TOOLS if owner else Bucket.SYSTEM, owner or name)


def _server_notes(text: str, tools: Collection[str], others: list[int]) -> Iterator[_Section]:
    if not (opening := _SERVER_NOTES.search(text)):
        return
    servers = set(map(server_of, tools))
    found = [m for m in _HEADING.finditer(text, opening.end()) if _as_in_names(m[1]) in servers]
    for match, limit in zip(found, _next_starts(found, text), strict=True):
        end = min([limit, *(start for start in others if start > match.start())])
        server = _as_in_names(match[1])
        yield _Section(match.start(), end, Bucket.TOOLS, f"notes of {server}", server)


def _as_in_names(server: str) -> str:
    return re.sub(r"[^\w-]", "_", server)


def _next_starts(matches: list[re.Match[str]], text: str) -> list[int]:
    return [*(match.start() for match in matches), len(text)][1:]
