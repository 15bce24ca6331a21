"""The provider's rules that thinwire leans on, and what a live check has found of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from pydantic import BaseModel

SHORT_RESULT = 48  # characters: Claude Code's own clearing passes over anything shorter


class Rule(StrEnum):
    REWRITTEN_HISTORY = "rewritten_history"
    ADDED_MARKS = "added_marks"
    LENGTHENED_MARKS = "lengthened_marks"
    REFRESH = "refresh"
    FRESH_START = "fresh_start"
    KEEP = "keep"


class KeepCount(BaseModel, frozen=True):
    """Which results the `keep` of Anthropic's `clear_tool_uses` counts. No document says."""

    excluded_tools: bool = True
    short_results: bool = True

    def counts(self, is_excluded: bool, is_short: bool) -> bool:
        return (self.excluded_tools or not is_excluded) and (self.short_results or not is_short)


@dataclass(frozen=True, slots=True)
class Findings:
    """For one host and model. A documented rule holds until refuted; `keep` must be confirmed."""

    refuted: frozenset[Rule] = frozenset()
    keep: KeepCount | None = None


FindingsByModel = Mapping[tuple[str, str], Findings]  # by host, and model
NOTHING_FOUND = Findings()
