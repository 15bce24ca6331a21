"""Find the parts of an opening text that a client put there for a file, a tool or a server.

Clients join these into one string, so they are known by how they begin. What is not
recognised stays with the text around it.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from .pieces import Bucket, Piece, label, server_of

_SEARCHED = 1 << 20  # characters of one text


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
    (_lines(r"^Contents of (.{1,500}?)(?:(?<=\.md)| \(.{1,200}\)):$"), "</system-reminder>"),
    (_lines(r"^# (AGENTS\.md) instructions\b"), "</INSTRUCTIONS>"),
    (_lines(r"^--- Context from: (.{1,500}) ---$"), "\n--- End of Context from:"),
    (_lines(r"^Instructions from: (.{1,500})$"), "\nSkills provide"),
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
_TAGS = "system-reminder|environment_context|session_context|user_instructions|INSTRUCTIONS"
_FROM_CLIENT = re.compile(rf"\s*(?:<(?:{_TAGS})>|# AGENTS\.md instructions\b)")
_CLOSING_TAG = re.compile(rf"</(?:{_TAGS})>\s*")


def users_words_start(text: str) -> int:
    """Of a text in a user's message, which the client may begin with words of its own."""
    if not _FROM_CLIENT.match(text):
        return 0
    return max((tag.end() for tag in _CLOSING_TAG.finditer(text, 0, _SEARCHED)), default=len(text))


def deferred_names(text: str) -> list[str]:
    return [section.item for section in _deferred(text[:_SEARCHED])]


def divide(whole: Piece, tools: Collection[str]) -> list[Piece]:
    """`whole` begins its source. It keeps whatever lies between the sections."""
    source, text = whole.source, whole.text[:_SEARCHED]
    sections = [*_files(text), *_deferred(text), *_listings(text, tools)]
    sections += _server_notes(text, tools, [section.start for section in sections])
    pieces, position = [], 0
    for start, end, bucket, item, server in sorted(sections):
        if start >= position:  # or it is quoted inside another section
            pieces.append(replace(whole, start=position, end=start))
            pieces.append(Piece(source, bucket, item, server, start, end))
            position = end
    pieces.append(replace(whole, start=position, end=whole.length))
    return [piece for piece in pieces if piece.length]


def _files(text: str) -> Iterator[_Section]:
    for beginning, ending in _FILES:
        found = list(beginning.finditer(text))
        for match, limit in zip(found, _next_starts(found, text), strict=True):
            end = text.find(ending, match.end(), limit)
            name = "/".join(re.split(r"[/\\]", match[1])[-2:])
            yield _Section(match.start(), limit if end < 0 else end, Bucket.FILES, label(name))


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
