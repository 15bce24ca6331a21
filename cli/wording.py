"""Figures and users' text as they are printed. It imports little, for the status bar's sake."""

import re

from ..stages.text.wording import counted as counted
from ..stages.text.wording import money as money

UNKNOWN = "-"

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Tool output must not drive the user's terminal, and a lone surrogate can't be printed."""
    printable = text.encode(errors="backslashreplace").decode()
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", printable)


def percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{round(value, 1) + 0.0:.1f}%"  # never "-0.0%"


def number(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"
