"""Audit the stored traffic: the observer's summaries, with the traces' usage and costs."""

from ...gateway.stores.storage import Storage
from ...pipeline.ledger.ledger import Ledger
from ...pipeline.prices import PriceList
from ...pipeline.survey.summary import summary_fact
from .conclusions import conclude
from .report import AuditReport
from .traffic import BilledTurn, TrafficAudit

_MAX_CONVERSATIONS = 1000
_CONVERSATIONS = (
    "SELECT user, id FROM conversations WHERE turns AND last_at >= ? ORDER BY last_at DESC"
)
_TURNS = (
    "SELECT at, coalesce(model, ''), input + cache_read + cache_write, cache_read, cache_read_usd,"
    " input_usd + cache_write_usd FROM traces WHERE conversation = ? AND user = ? AND is_turn"
)


def audit_stored(
    storage: Storage, since: float, skip: tuple[str, ...] = (), prices: PriceList | None = None
) -> AuditReport | None:
    """Of the whole of each conversation that had a request at or after `since`, if any did."""
    ledger, audit, read = (
        Ledger(storage.ledger),
        TrafficAudit(skip, prices),
        storage.traces.database.read,
    )
    conversations, audited = read(_CONVERSATIONS, (since,)), 0
    latest = conversations[:_MAX_CONVERSATIONS]
    for user, conversation in latest:
        summary = ledger.fact(user, summary_fact(conversation))
        turns = [BilledTurn(*row) for row in read(_TURNS, (conversation, user))]
        if summary and turns:
            audit.add(summary, turns)
            audited += 1
    if not audited:
        return None
    report = audit.report()
    if len(conversations) > len(latest):
        report.add_caveats(f"Only the latest {len(latest):,} conversations were read.")
    if missing := len(latest) - audited:
        report.add_caveats(f"{missing:,} conversations have no summary stored, and are left out.")
    return conclude(report)
