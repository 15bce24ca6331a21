"""Figures and users' text as they are printed. It imports little, for the status bar's sake."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Tool output must not drive the user's terminal, and a lone surrogate can't be printed."""
    printable = text.encode(errors="backslashreplace").decode()
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", printable)


def money(usd: float | None) -> str:
    if usd is None:
        return "-"
    return f"{'-' if usd < 0 else ''}${abs(usd):,.{2 if abs(usd) >= 1 else 4}f}"
