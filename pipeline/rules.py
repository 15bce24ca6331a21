"""The provider's rules that thinwire leans on, and what a live check has found of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Rule(StrEnum):
    REWRITTEN_HISTORY = "rewritten_history"
    ADDED_MARKS = "added_marks"
    LENGTHENED_MARKS = "lengthened_marks"
    REFRESH = "refresh"
    FRESH_START = "fresh_start"


@dataclass(frozen=True, slots=True)
class Findings:
    """For one host and model. A documented rule holds until it is refuted."""

    refuted: frozenset[Rule] = frozenset()


FindingsByModel = Mapping[tuple[str, str], Findings]  # by host, and model
NOTHING_FOUND = Findings()
