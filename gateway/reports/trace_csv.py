"""Traces and totals as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from ...pipeline.charges import TIERS
from ...pipeline.trace import Trace
from .stats import SpendRow

COLUMNS = (
    "id", "time", "user", "conversation", "group", "kind", "method", "path", "model", "status",
    "outcome", "reason", "error", "bytes_in", "bytes_out", *TIERS, "tokens_saved", "cost_usd",
    "direct_cost_usd", "subscription", "cache_miss", "cache_miss_usd", "engine_ms", "total_ms",
    "client", "session", "project", "overage", "estimated_usd",
)  # fmt: skip

_SPEND_COLUMNS = (
    "requests", "optimized", "unpriced_turns", *TIERS, "tokens_saved", "cost_usd",
    "subscription_cost_usd", "direct_cost_usd", "saved_usd", "would_save_usd", "billed_usd",
    "plan_usd", "estimated_usd",
)  # fmt: skip

# A client chooses the model's name and the path. In many locales a spreadsheet splits at ";"
# or a tab and ignores the quotes, so a cell can also begin in the middle of a text.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def csv_line(cells: Iterable[object]) -> str:
    """Without its line ending. Numbers stay numbers, and None is an empty cell."""
    line = io.StringIO()
    safe = (_FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell for cell in cells)
    csv.writer(line).writerow(safe)
    return line.getvalue().removesuffix("\r\n")


def trace_line(trace: Trace) -> str:
    miss = trace.cache_miss
    derived = {
        "time": datetime.fromtimestamp(trace.at, UTC).isoformat(timespec="milliseconds"),
        "cache_miss": miss.cause if miss else None,
        "cache_miss_usd": miss.cost_usd if miss else None,
        **{tier: getattr(trace.usage, tier, None) for tier in TIERS},
    }
    cells = (derived[name] if name in derived else getattr(trace, name) for name in COLUMNS)
    return csv_line(map(_rounded, cells))


def spend_lines(rows: Iterable[SpendRow]) -> Iterator[str]:
    """With the heading, and without line endings."""
    yield csv_line(("key", *_SPEND_COLUMNS))
    for row in rows:
        cells = row.model_dump() | (row.usage or {})
        yield csv_line((row.key, *(_rounded(cells.get(name)) for name in _SPEND_COLUMNS)))


def _rounded(cell: object) -> object:
    return round(cell, 9) if isinstance(cell, float) else cell
