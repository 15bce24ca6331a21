"""Find the lines of a test's or a build's report that say only that something went well.

A mark of success is no evidence alone: data, lists of jobs and health checks have such marks too.
Lines count as passed tests only if the same output has totals of tests which account for them,
and as steps of a build only if it also says how the build ended.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from .patterns import COLOUR, ERROR_LINE, TIME

_MAX_WIDTH = 400
_DURATION = r"(?<![\w.])(\d{1,9}(?:\.\d{1,9})?) ?(ms|s|secs?|seconds)\b"
_AFTER = rf"(?: +[(\[]? ?{_DURATION} ?[)\]]?\.?)?(?: +\[ *\d+(?:%|/\d+)\])?"
# Spellings that only a test runner has. They may stand for a file of tests, or be cut short.
_RUNNERS_OWN = [
    r"(?P<name>(?>\S+?::)\S.*) PASSED(?: +\[ *\d+(?:%|/\d+)\])?",
    r"(?:\[gw\d+\] (?:\[ *\d+(?:%|/\d+)\] )?)?PASSED (?P<name>(?>\S+?::)\S.*)",
    r"(?P<name>\S+\.py )?\.+ +\[ *\d+%\]",
    r"(?P<name>test\w* \([\w.]+\)) \.\.\. ok",
    r"--- PASS: (?P<name>\S+) \([\d.]+s\)",
    r"\d+/\d+ Test +#\d+: (?P<name>\S.*?) \.* +Passed +[\d.]+ sec",
    r"(?:\[INFO\] )?Tests run: \d+, Failures: 0, Errors: 0, Skipped: 0, .* in (?P<name>\S+)",
]
# Any program may put a mark of success before or after a name.
_MARKED = [
    r"(?P<mark>[✓✔√✅]\ufe0f?|\(pass\)|\[ *(?:OK|PASS(?:ED)?) *\]|PASS(?:ED)?:?|Passed|ok(?= +\d))"
    rf"(?: +\d+ -| +\[ *[\d.]+s\])?\s+(?P<name>\S.*?){_AFTER}",
    rf"(?P<name>\S.*?)(?:(?<!\.) ?\.\.++ ?(?=[oOpP])| (?=[OP✓✔]|passed \())"
    rf"(?P<mark>ok|OK|PASS(?:ED)?|[Pp]assed|[✓✔]){_AFTER}",
]
_PASSES = [re.compile(pattern) for pattern in (*_RUNNERS_OWN, *_MARKED)]
_MAY_PASS = re.compile(r"[✓✔√✅]|ok\b|OK|PASS|[Pp]ass|%\]|Failures: 0")
_BUILD_STEP = re.compile(
    r"\[ *\d+(?:%| ?/ ?[\d,]+)\] (?i:building|built|compil(?:ing|ed)|linking|generating|cc|cxx)"
    rf" (?:[A-Za-z+]+ ){{0,3}}(?:\S+[./]\w+|(?:target|executable) \S+)(?: in)?{_AFTER}"
    r"|(?:Compiling|Checking|Downloaded|Fresh|Documenting) [\w-]+ v\d\S*(?: \(\S+\))?"
    r"|(?:\[INFO\] )?Download(?:ing|ed) from [\w.-]+: \S+(?: \([\w ./]+\))?"
    r"|(?:CC|CXX|AR|AS|LD|CCLD|CXXLD)(?: \[M\])? +\S+\.\w+"
    r"|> Task :\S+(?: UP-TO-DATE| FROM-CACHE)?"
)
# In a test's name, "error" and "fails" are ordinary words. As a label or a count they are not.
_ALARM = re.compile(
    r"(?i:(?<![a-z_])(?:skip(?:ped)?|todo|pending|ignored|warn(?:ings?)?|deprecat\w+|flaky"
    r"|retr(?:y|ied|ies)|rerun|leak\w*|slow|not ok)(?![a-z_])"
    r"|(?:\d |[(#] ?)(?:fail|error)|\b(?:fail(?:ed|ures?)?|errors?)[:=])"
    rf"|\b(?:X?FAIL\w*|XPASS|ERROR)\b|Warning\b|[✗✘✖✕❌⚠]|{TIME}"
)
_NONE_FAILED = re.compile(r"\b(?:Failures|Errors|Skipped): 0\b")
_MARK_IN_ALARM_COLOUR = re.compile(r"\x1b\[(?:\d+;)?[39][13]m ?(?:[✓✔√]|ok\b|OK|PASS)")

_TESTS = r"tests|specs|examples|assertions|test cases"
_COUNTED = re.compile(
    rf"\d (?:{_TESTS}|pass(?:ed|ing)?)\b|\b(?:{_TESTS}|tests run|suites|pass(?:ed)?|ok:)[:=]? *\d",
    re.IGNORECASE,
)
_NAMES_TESTS = re.compile(rf"\b(?:{_TESTS}|test (?:result|files|suites))\b", re.IGNORECASE)
_WORD_OF_TOTALS = re.compile(
    r"\b\d+ [a-z]+|\b(?:tests|test(?! \d)|specs|examples|assertions|cases|suites?|files?|ran|runs?"
    r"|ok|pass(?:ed|ing)?|fail(?:ed|ing|ures?)?|errors?|skipped|result|summary|totals?|executed|out"
    r"|completed|finished|duration|of|in|from|with|and|across|all|info|warning|\w+\.dll)\b",
    re.IGNORECASE,
)
_LETTER = re.compile(r"[^\W\d\u2139]")  # Node's sign for information counts as a letter
_PLAN = re.compile(r"1\.\.(\d{1,9})")
_SECONDS = re.compile(_DURATION)
_NO_COUNT = re.compile(rf"{_DURATION}|\b\d++(?:%|m\b|\.\d+)|{TIME}")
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


class Pass(NamedTuple):
    spelling: str  # equal for the lines that one runner writes
    name: str
    is_runners_own: bool


class Totals(NamedTuple):
    counts: list[int]
    wording: str  # the line without its numbers
    names_tests: bool


def plain(line: str) -> str:
    """Without colours and margins. The other functions take this. An overlong line says nothing."""
    line = (COLOUR.sub("", line) if "\x1b" in line else line).strip()
    return " ".join(line.split()) if len(line) <= _MAX_WIDTH else "…"


def _pass_in(line: str) -> Pass | None:
    if not _MAY_PASS.search(line):
        return None
    for index, pattern in enumerate(_PASSES):
        if found := pattern.fullmatch(line):
            mark = found.groupdict().get("mark", "")
            return Pass(f"{index}{mark}", found["name"] or "", not mark)
    return None


def _is_build_step(line: str) -> bool:
    return _BUILD_STEP.fullmatch(line) is not None and not ERROR_LINE.search(line)


def _says_more(line: str, as_written: str) -> bool:
    """Whether a line that reports a pass or a step also reports something else."""
    return bool(
        _ALARM.search(_NONE_FAILED.sub("", line)) or _MARK_IN_ALARM_COLOUR.search(as_written)
    )


def _totals_in(line: str) -> Totals | None:
    """A line of totals has counts, and no word but those that go with them."""
    if plan := _PLAN.fullmatch(line):
        return Totals([int(plan[1])], "1..", True)
    if not _COUNTED.search(line):
        return None
    counted = _NO_COUNT.sub("", line)
    if _LETTER.search(_WORD_OF_TOTALS.sub("", counted)):
        return None
    counts = [int(number) for number in re.findall(r"\d{1,9}", counted)]
    return Totals(
        counts, re.sub(r"[\d\W]+|ok|FAILED", "", counted), bool(_NAMES_TESTS.search(line))
    )


def _seconds_in(line: str) -> float:
    found = _SECONDS.findall(line)
    return float(found[-1][0]) / (1000 if found[-1][1] == "ms" else 1) if found else 0


def find_uneventful(lines: list[str], runs_tests: bool, is_partial: bool) -> dict[int, str]:
    """Their rows, each with what it reports. `is_partial` says that some passes may be missing."""
    texts = [plain(line) for line in lines]
    totals = {row: tally for row, text in enumerate(texts) if (tally := _totals_in(text))}
    own = [row for row in _runners_rows(texts) if row not in totals]
    passes = _accounted_for(texts, own, list(totals.values()), runs_tests, is_partial)
    has_ended = passes or any(t.names_tests for t in totals.values())
    has_ended = has_ended or any(map(_BUILD_ENDED.match, texts))
    steps = [row for row in own if _is_build_step(texts[row])] if has_ended else []
    found = dict.fromkeys(_unremarkable(steps, texts, lines), PROGRESS)
    quiet = {row: passes[row] for row in _unremarkable(list(passes), texts, lines)}
    return found | dict.fromkeys([*quiet, *_belonging_to(quiet, texts, own)], PASSES)


def may_be_uneventful(text: str) -> bool:
    """By its look alone, for the drift gate. Such a line's name is not required to survive."""
    if text in ("", "---", "...") or _TAP_DETAIL.fullmatch(text) or _is_build_step(text):
        return True
    started = _ANNOUNCES.fullmatch(text)
    return bool(started or _pass_in(text)) and not _says_more(text, "") and not _totals_in(text)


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
    marked = {row: found for row in rows if (found := _pass_in(texts[row]))}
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
    seconds = [max(_seconds_in(texts[row]), _tap_details(texts, row)[1]) for row in rows]
    slow = max(_SLOW_SECONDS, _SLOW_FACTOR * median(seconds or [0]))
    quick = (row for row, taken in zip(rows, seconds, strict=True) if taken <= slow)
    return [row for row in quick if not _says_more(texts[row], lines[row])]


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
            taken = sum(_seconds_in(f"{found[1]}ms") for found in details if found and found[1])
            return range(row + 1, row + 3 + len(details)), taken
    return range(0), 0
