"""Which traces a query is about."""

import time
from dataclasses import dataclass

from .totals import QUARTER

SHOWN_DIGITS = 8  # the shortest start of an id that thinwire shows

_CONDITIONS = {
    "user": "user = ?",
    # The plus keeps SQLite off the index, which is slower than a scan when it selects most rows.
    "since": "+at >= ?",
    "until": "+at < ?",
    "client": "client = ?",
    "project": "project = ?",
    "session": "session = ?",
    "run": "(SELECT json_extract(summary, '$.run') FROM bodies b WHERE b.seq = traces.seq) = ?",
    "model": "instr(lower(model), lower(?))",
    "exact_model": "model = ?",
    "kind": "kind = ?",
    "outcome": "outcome = ?",
    "after": "seq > ?",
    "before": "seq < ?",
}


@dataclass(frozen=True, slots=True)
class TraceFilter:
    """None means any."""

    user: str | None = None
    since: float | None = None  # Unix time
    conversation: str | None = None  # the start of its id, its session's, or one of its traces'
    model: str | None = None  # a part of its name
    kind: str | None = None
    outcome: str | None = None
    errors: bool = False
    misses: bool = False
    after: int | None = None  # positions in the order of storing
    before: int | None = None
    until: float | None = None
    client: str | None = None
    project: str | None = None
    session: str | None = None
    run: str | None = None
    exact_model: str | None = None

    def where(self) -> tuple[str, list[object]]:
        """An SQL condition, and its parameters."""
        chosen = {sql: getattr(self, name) for name, sql in _CONDITIONS.items()}
        chosen = {sql: value for sql, value in chosen.items() if value is not None}
        conditions, parameters = list(chosen), list(chosen.values())
        if self.conversation is not None:
            named, bounds = _named(self.conversation)
            conditions.append(named)
            parameters += bounds
        flags = ["failed"] * self.errors + ["miss_by IS NOT NULL"] * self.misses
        return " AND ".join([*conditions, *flags]) or "1", parameters


def days_ago(days: float) -> float:
    """Rounded down to a quarter-hour, since expired requests are known only by theirs."""
    return max(0, time.time() - days * 86_400) // QUARTER * QUARTER


def starting(prefix: str) -> tuple[str, str]:
    """The bounds, for BETWEEN, of the texts that start with `prefix`."""
    return prefix, prefix + "\U0010ffff"


def _named(start: str) -> tuple[str, list[str]]:
    """A client's ids can have capitals. Ours have none."""
    ours = starting(start.lower())
    named, bounds = (
        "conversation BETWEEN ? AND ? OR session BETWEEN ? AND ?",
        [*ours, *starting(start)],
    )
    if len(start) >= SHOWN_DIGITS:  # fewer would also match some trace by chance
        named += " OR conversation IN (SELECT conversation FROM traces WHERE id BETWEEN ? AND ?)"
        bounds += ours
    return f"({named})", bounds


EVERY_TRACE = TraceFilter()
