"""Patterns that several stages and the drift gate must agree on. All run in linear time."""

import re

LINE_NUMBER = re.compile(r"^ {0,8}(\d{1,7})(?:→|\t|: )", re.MULTILINE)
SEARCH_HIT = re.compile(r"([^\s:]{0,300}[/\\.][^\s:/\\.]{0,100}[A-Za-z]\w{0,20}):(?=\d{1,7}:)")
BARE_PATH = re.compile(r"[^\s:\"'<>|*=(){}]{1,400}")
JSON_MEMBER = re.compile(r'[ \t]{0,200}"((?:[^"\\\n]|\\.){1,100})": ')
JSON_KEY = re.compile(r'"((?:[^"\\\n]|\\.){1,100})"\s?:')
HUNK_HEADER = re.compile(r"^@@+ -\d", re.MULTILINE)
# A second guard. No list of such words is complete, so nothing may depend on this one alone.
ERROR_LINE = re.compile(
    r"(?:(?<![\w/.-])|(?<=\dm))"  # the `m` ends a colour code
    r"(?:(?i:errors?|err|fail(?:ed|ures?|ing|s)?|fatal|panic(?:ked)?|exception|traceback|severe"
    r"|segmentation fault|denied|refused|rejected|not found|no such file|cannot|could not|unable to"
    r"|timed out|not ok|abort(?:ed)?|crash(?:ed)?|killed|undefined reference|core dumped"
    r"|out of memory|expected|mismatch|fehler|fehlgeschlagen|erreur|échec|errore|erro"
    r"|fall[oó]|falhou|fout|błąd|hata|ошибка|сбой)(?![\w/-]|\.\w)|CRITICAL(?![\w*]))"
    r"|[A-Za-z](?:Error|Exception)\b|^E {3}|[✗✘✖✕❌]|错误|錯誤|失败|失敗|エラー|오류|실패"
)
COLOUR = re.compile(r"\x1b\[[\d;:]{0,64}m")
TIME = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?"
_LOGGED_AT = re.compile(rf"^\W{{0,2}}(?:[A-Z][a-z]{{2}} [ \d]\d )?{TIME}")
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
    """The same error, logged again later, is one error. A time in its message is a value."""
    return _LOGGED_AT.sub("", line).strip()
