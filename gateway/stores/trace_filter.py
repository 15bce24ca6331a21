"""Which traces a query is about."""

from dataclasses import dataclass

_CONDITIONS = {
    "user": "user = ?",
    # The plus keeps SQLite off the index, which is slower than a scan when it selects most rows.
    "since": "+at >= ?",
    "model": "instr(lower(model), lower(?))",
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
    conversation: str | None = None  # the start of its id
    model: str | None = None  # a part of its name
    kind: str | None = None
    outcome: str | None = None
    errors: bool = False
    misses: bool = False
    after: int | None = None  # positions in the order of storing
    before: int | None = None

    def where(self) -> tuple[str, list[object]]:
        """An SQL condition, and its parameters."""
        chosen = {sql: getattr(self, name) for name, sql in _CONDITIONS.items()}
        if self.conversation is not None:
            chosen["conversation >= ?"] = self.conversation
            chosen["conversation < ?"] = self.conversation + "g"
        chosen = {sql: value for sql, value in chosen.items() if value is not None}
        flags = ["failed"] * self.errors + ["miss_by IS NOT NULL"] * self.misses
        return " AND ".join([*chosen, *flags]) or "1", list(chosen.values())


EVERY_TRACE = TraceFilter()
