"""Patterns that several stages and the drift gate must agree on. All run in linear time."""

import re

LINE_NUMBER = re.compile(r"^ {0,8}(\d{1,7})(?:→|\t|: )", re.MULTILINE)
SEARCH_HIT = re.compile(r"([^\s:]{0,300}[/\\.][^\s:/\\.]{0,100}[A-Za-z]\w{0,20}):(?=\d{1,7}:)")
BARE_PATH = re.compile(r"[^\s:\"'<>|*=(){}]{1,400}")
JSON_MEMBER = re.compile(r'[ \t]{0,200}"((?:[^"\\\n]|\\.){1,100})": ')
JSON_KEY = re.compile(r'"((?:[^"\\\n]|\\.){1,100})"\s?:')
SPECIFIC_NAME = re.compile(r"\w[_./-]\w|[a-z][A-Z]|\d")
HUNK_HEADER = re.compile(r"^@@+ -\d", re.MULTILINE)
ERROR_LINE = re.compile(
    r"(?<![\w/.-])(?:(?i:errors?|fail(?:ed|ures?|ing|s)?|fatal|panic(?:ked)?|exception|traceback"
    r"|segmentation fault|denied|refused|not found|no such file|cannot|unable to|timed out"
    r"|not ok|abort(?:ed)?|undefined reference|core dumped|out of memory)(?![\w/-]|\.\w)"
    r"|ERR!|CRITICAL(?![\w*]))|[A-Za-z](?:Error|Exception)\b|^E {3}|[✗✘✖❌]"
)
SUMMARY_LINE = re.compile(
    r"\b\d+ (?:tests?|passed|pass|passing|skipped|warnings?|problems?|files? changed)\b"
    r"|\b(?:exit(?:ed with)? (?:code|status)|exit_code|build succe\w+|test result)\b"
    r"|^\s{0,8}(?:tests?|test suites|found \d+|total)\b:? |\btruncated\b",
    re.IGNORECASE,
)
_CLOCK_TIME = re.compile(r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?")
USERS_WORDS = re.compile(
    r"\b[Tt]he user (?:sent|said|has|provided|doesn't want|did not|declined|rejected|answered)"
    r"|\bUser (?:has|rejected|cancelled|feedback)|(?:interrupted|rejected|aborted) by (?:the )?user"
    r"|<user[_-]"
)
HEADING = re.compile(r"#{1,6} \S")
DIRECTIVE = re.compile(r"\b(?:must|never|always|shall|do not|don't|required)\b", re.IGNORECASE)


def is_diff(text: str) -> bool:
    return "@@ -" in text and HUNK_HEADER.search(text) is not None


def is_path(line: str) -> bool:
    return "/" in line and BARE_PATH.fullmatch(line) is not None


def error_identity(line: str) -> str:
    """The same error, logged again at another time, is one error."""
    return _CLOCK_TIME.sub("", line).strip()
