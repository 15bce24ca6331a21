"""Find the lines of a test's or a build's report that say only that something went well.

A mark of success is no evidence alone: data, lists of jobs and health checks have such marks too.
Lines count as passed tests only if the same output has totals of tests which account for them,
and as steps of a build only if it also says how the build ended.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median

from .outcomes import Pass, Totals, is_build_step, pass_in, plain, says_more, seconds_in, totals_in

PASSES, PROGRESS = "lines of passes", "lines of progress"

_MIN_SHARE_LISTED = 0.9  # of a total, which may count skipped tests too
_SLOW_FACTOR, _SLOW_SECONDS = 10, 0.1
_GO_VERDICT = re.compile(r"(?:ok|FAIL) \S+ (?:[\d.]+s|\(cached\)).*")
_BUILD_ENDED = re.compile(
    r"\[(?:100%|(\d+) ?/ ?\1)\] |Finished .* in \d|error: could not compile|ninja: build stopped"
    r"|(?:\[\w+\] )?BUILD (?:SUCCESS|FAIL)|g?make(?:\[\d+\])?: \*\*\*"
)
_CAPTURED = re.compile(r"-{3,} .*(?:Captured|stdout|stderr).* -{3,}")
_CAPTURE_ENDS = ("====", "test result:")
_ANNOUNCES = re.compile(
    r"(?:=== (?:RUN|PAUSE|CONT)|\[ RUN \]|Start \d+:|(?:\[INFO\] )?Running|# Subtest:) (.+)"
    r"|((?>\S+?::).+)"
)
_TAP_DETAIL = re.compile(r"duration_ms: ([\d.]{1,20})|type: '\w+'")


def find_uneventful(lines: list[str], runs_tests: bool, is_partial: bool) -> dict[int, str]:
    """Their rows, each with what it reports. `is_partial` says that some passes may be missing."""
    texts = [plain(line) for line in lines]
    totals = {row: tally for row, text in enumerate(texts) if (tally := totals_in(text))}
    own = [row for row in _runners_rows(texts) if row not in totals]
    passes = _accounted_for(texts, own, list(totals.values()), runs_tests, is_partial)
    has_ended = passes or any(t.names_tests for t in totals.values())
    has_ended = has_ended or any(map(_BUILD_ENDED.match, texts))
    steps = [row for row in own if is_build_step(texts[row])] if has_ended else []
    found = dict.fromkeys(_unremarkable(steps, texts, lines), PROGRESS)
    quiet = {row: passes[row] for row in _unremarkable(list(passes), texts, lines)}
    return found | dict.fromkeys([*quiet, *_belonging_to(quiet, texts, own)], PASSES)


def may_be_uneventful(text: str) -> bool:
    """By its look alone, for the drift gate. Such a line's name is not required to survive."""
    if text in ("", "---", "...") or _TAP_DETAIL.fullmatch(text) or is_build_step(text):
        return True
    started = _ANNOUNCES.fullmatch(text)
    return bool(started or pass_in(text)) and not says_more(text, "") and not totals_in(text)


def _runners_rows(texts: list[str]) -> Iterator[int]:
    """What a test printed itself is evidence, whatever it looks like."""
    is_captured = False
    for row, text in enumerate(texts):
        is_captured = not text.startswith(_CAPTURE_ENDS) and bool(
            is_captured or _CAPTURED.fullmatch(text)
        )
        if not is_captured:
            yield row


def _accounted_for(
    texts: list[str], rows: list[int], totals: list[Totals], runs_tests: bool, is_partial: bool
) -> dict[int, Pass]:
    has_go_verdict = any(map(_GO_VERDICT.fullmatch, texts))
    if not (totals or has_go_verdict):
        return {}
    marked = {row: found for row in rows if (found := pass_in(texts[row]))}
    listed = Counter(found.spelling for found in marked.values())
    counts = _counts(totals)
    suites = sum(sum(each.counts) for each in totals if each.wording.endswith("suites"))
    is_of_tests = runs_tests or any(each.names_tests for each in totals)

    def agrees(lines: int) -> bool:
        least = 0 if is_partial else _MIN_SHARE_LISTED
        return is_of_tests and any(least * count <= lines <= count + suites for count in counts)

    agreed = {spelling for spelling, lines in listed.items() if agrees(lines)}
    return {row: p for row, p in marked.items() if p.is_runners_own or p.spelling in agreed}


def _counts(totals: list[Totals]) -> set[int]:
    """Each count, and its sum over the parts of a run that has totals for each part."""
    sums: dict[tuple[str, int], int] = defaultdict(int)
    for each in totals:
        for place, count in enumerate(each.counts):
            sums[each.wording, place] += count
    return {*sums.values(), *(count for each in totals for count in each.counts)}


def _unremarkable(rows: list[int], texts: list[str], lines: list[str]) -> list[int]:
    """Those that report nothing else, and took no longer than is usual."""
    seconds = [max(seconds_in(texts[row]), _tap_details(texts, row)[1]) for row in rows]
    slow = max(_SLOW_SECONDS, _SLOW_FACTOR * median(seconds or [0]))
    quick = (row for row, taken in zip(rows, seconds, strict=True) if taken <= slow)
    return [row for row in quick if not says_more(texts[row], lines[row])]


def _belonging_to(passes: dict[int, Pass], texts: list[str], rows: list[int]) -> Iterator[int]:
    """Some runners announce a test on a line of its own, or give its time on further lines."""
    passed = Counter(found.name for found in passes.values())
    started = {row: m[1] or m[2] for row in rows if (m := _ANNOUNCES.fullmatch(texts[row]))}
    # Of two tests with one name, only one may have passed.
    starts = Counter(name for row, name in started.items() if not texts[row].startswith("==="))
    yield from (row for row, name in started.items() if passed[name] >= max(1, starts[name]))
    for row in passes:
        yield from _tap_details(texts, row)[0]
        if not texts[row - 1] and row and texts[row].startswith("[gw"):
            yield row - 1


def _tap_details(texts: list[str], row: int) -> tuple[range, float]:
    """The block under a line of TAP, if it holds nothing but a time, and that time in seconds."""
    block = texts[row + 1 : row + 5]
    if block[:1] == ["---"] and "..." in block:
        details = [_TAP_DETAIL.fullmatch(text) for text in block[1 : block.index("...")]]
        if all(details):
            taken = sum(seconds_in(f"{found[1]}ms") for found in details if found and found[1])
            return range(row + 1, row + 3 + len(details)), taken
    return range(0), 0
