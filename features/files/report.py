"""What `optimize` hands back: the text, and what happened to each file."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from ...pipeline.ledger.records import Original
from ...pipeline.trace import StageTrace
from .code.languages import LANGUAGES

FileOutcome = Literal["unchanged", "folded", "elided", "left out"]


@dataclass(frozen=True, slots=True)
class FileReport:
    name: str
    language: str
    outcome: FileOutcome
    original: str
    text: str
    tokens_in: int
    tokens_out: int
    pinned: bool
    distance: int | None  # from the nearest pinned file, in imports
    recall_id: str | None
    drift: float | None
    note: str  # why it went out whole, or what was lost with it
    stages: Sequence[StageTrace]

    @property
    def is_code(self) -> bool:
        return self.language in LANGUAGES

    def as_json(self, with_text: bool) -> dict[str, Any]:
        hidden = ("original", "stages", *(() if with_text else ("text",)))
        shown = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in hidden}
        return shown | {"stages": [stage.model_dump() for stage in self.stages]}


@dataclass(frozen=True, slots=True)
class Optimized:
    """Tokens are o200k_base, and include the line that names each file."""

    text: str
    mode: str
    tokens_in: int
    tokens_out: int
    budget: int | None
    shortfall: str | None  # why the budget was not met, with both numbers
    files: Sequence[FileReport]
    originals: Sequence[Original]  # to store before the text is shown
    would_save_tokens: int | None = None  # in `observe`

    @property
    def tokens_saved(self) -> float:
        """A percentage."""
        return round(100 * (1 - self.tokens_out / self.tokens_in), 1) if self.tokens_in else 0.0

    def as_json(self, with_text: bool = True) -> dict[str, Any]:
        return {
            "mode": self.mode,
            "tokens_in": self.tokens_in,
            "tokens_out": self.tokens_out,
            "tokens_saved": self.tokens_saved,
            "would_save_tokens": self.would_save_tokens,
            "budget": self.budget,
            "budget_met": None if self.budget is None else self.shortfall is None,
            "shortfall": self.shortfall,
            "left_out": [file.name for file in self.files if file.outcome == "left out"],
            "files": [file.as_json(with_text) for file in self.files],
            **({"text": self.text} if with_text else {}),
        }
