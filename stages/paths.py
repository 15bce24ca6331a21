"""Write a shared path once: search hits under a heading, as ripgrep does, listings as a tree.

A path that the call itself gave need not be written at all.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from os.path import commonprefix

from .contract import BlockInput, Proposal
from .repeated_lines import counted_rows
from .text.patterns import ERROR_LINE, SEARCH_HIT, is_diff, is_path
from .text.wording import counted
from .tools.calls import Role
from .tools.commands import Origin

_CONTEXT_LINE = re.compile(r"(\S{1,300}?\.[A-Za-z]\w{0,20})-(?=\d{1,7}-)")
_NUMBERED = re.compile(r"\d+[:-]")
_LETTER = re.compile(r"[^\W\d]")
_INDENT = "  "
_MAX_DEPTH = 3  # deeper than this, a reader has to search for a file's folder
_MIN_CHARACTERS_SAVED = 8
_MAX_ECHO = 600


def fold_paths(block: BlockInput) -> Proposal | None:
    if "\n" not in block.text or not ("/" in block.text or ":" in block.text):
        return None
    call = block.call
    may_be_file = call.origin in (Origin.FILE, Origin.UNKNOWN)
    if (may_be_file and not call.searches) or is_diff(block.text):
        return None
    lines = block.text.split("\n")
    headed = list(_with_headings(lines, is_search=call.searches))
    # Beside a file's text, a line that is only a path may be one of the file's own.
    is_listing = call.origin is Origin.REPORT or (call.lists_paths and not may_be_file)
    folded = list(_with_trees(headed)) if is_listing else headed
    if folded == lines:
        return None
    files, folders = len(headed) - len(lines), len(folded) - len(headed)
    note = f"wrote {counted(files, 'file name')} and {counted(folders, 'folder name')} once"
    return Proposal("\n".join(folded), note, {"files": files, "folders": folders})


def _with_headings(lines: list[str], is_search: bool) -> Iterator[str]:
    hits = [SEARCH_HIT.match(line) for line in lines]
    # By name alone, since some tools give a hit a relative path and its context an absolute one.
    known = {_file_name(hit[1]) for hit in hits if hit}
    if not known:
        yield from lines
        return

    fixed = counted_rows(lines)

    def file_of(index: int) -> str:
        line = lines[index]
        # In a search, "error" is a word in somebody's code. Elsewhere it is a diagnostic.
        if index in fixed or (not is_search and ERROR_LINE.search(line)):
            return ""
        context = _CONTEXT_LINE.match(line)
        if context and _file_name(context[1]) in known:
            return context[1]
        return hit[1] if (hit := hits[index]) else ""

    for path, group in groupby(range(len(lines)), file_of):
        run = list(group)
        following = lines[run[-1] + 1] if run[-1] + 1 < len(lines) else ""
        if len(path) * (len(run) - 1) < _MIN_CHARACTERS_SAVED or _NUMBERED.match(following):
            yield from (lines[index] for index in run)
        else:
            yield f"{path}:"
            yield from (lines[index][len(path) + 1 :] for index in run)


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _with_trees(lines: list[str]) -> Iterator[str]:
    position, fixed = 0, counted_rows(lines)
    for listed, group in groupby(range(len(lines)), lambda n: n not in fixed and is_path(lines[n])):
        run = [lines[row] for row in group]
        position += len(run)
        # An indented line after the listing would read as one of its files.
        ends_clearly = position == len(lines) or not lines[position].startswith(_INDENT)
        yield from _tree(run, 0) if listed and ends_clearly else run


def _tree(paths: list[str], depth: int) -> Iterator[str]:
    for top, group in groupby(paths, _top_folder):
        run = list(group)
        shared = commonprefix([path[:-1] for path in run])  # noqa: RUF071
        folder = shared[: shared.rfind("/") + 1]
        saved = (len(folder) - len(_INDENT)) * (len(run) - 1)
        is_date = depth == 0 and not _LETTER.search(run[0])  # or a fraction
        if top and not is_date and depth < _MAX_DEPTH and saved >= _MIN_CHARACTERS_SAVED:
            yield _INDENT * depth + folder
            yield from _tree([path[len(folder) :] for path in run], depth + 1)
        else:
            yield from (_INDENT * depth + path for path in run)


def _top_folder(path: str) -> str:
    """The first named folder, with any `/`, `./` or `../` before it."""
    start = len(path) - len(path.lstrip("./"))
    return path[: path.find("/", start, -1) + 1]


def shorten_echoed_path(block: BlockInput) -> Proposal | None:
    """Names a file briefly where an edit's confirmation only echoes the path that the call gave."""
    call, (first, newline, rest) = block.call, block.text.partition("\n")
    if call.role is not Role.EDIT or len(first) > _MAX_ECHO or "success" not in first.lower():
        return None
    name = call.path.replace("\\", "/").rpartition("/")[2]
    words = first.split(" ")
    if not name or name == call.path or name in words or call.path not in words:
        return None
    text = " ".join(name if word == call.path else word for word in words) + newline + rest
    count = words.count(call.path)
    note = f"shortened {counted(count, 'echo', 'echoes')} of the call's own path"
    return Proposal(text, note, {"paths": count})
