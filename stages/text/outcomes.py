"""Read one line of a test's or a build's report: a pass, a step of a build, or the totals.

A line says only what it looks like. Whether it is that depends on the report: see `reports`.
"""

import re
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


def pass_in(line: str) -> Pass | None:
    if not _MAY_PASS.search(line):
        return None
    for index, pattern in enumerate(_PASSES):
        if found := pattern.fullmatch(line):
            mark = found.groupdict().get("mark", "")
            return Pass(f"{index}{mark}", found["name"] or "", not mark)
    return None


def is_build_step(line: str) -> bool:
    return _BUILD_STEP.fullmatch(line) is not None and not ERROR_LINE.search(line)


def says_more(line: str, as_written: str) -> bool:
    """Whether a line that reports a pass or a step also reports something else."""
    return bool(
        _ALARM.search(_NONE_FAILED.sub("", line)) or _MARK_IN_ALARM_COLOUR.search(as_written)
    )


def totals_in(line: str) -> Totals | None:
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


def seconds_in(line: str) -> float:
    found = _SECONDS.findall(line)
    return float(found[-1][0]) / (1000 if found[-1][1] == "ms" else 1) if found else 0
