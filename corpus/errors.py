"""The error that reading logs and corpora can end in."""

from pathlib import Path

from ..store.errors import UserError


class BadInput(UserError):
    """The message names the file, the line where there is one, and the cause."""

    def __init__(self, cause: str, path: Path | None = None, line: int | None = None) -> None:
        super().__init__(cause, path, line)
        self.cause, self.path, self.line = cause, path, line

    def __str__(self) -> str:
        line = f", line {self.line}" if self.line else ""
        return f"{self.path}{line}: {self.cause}" if self.path else self.cause
