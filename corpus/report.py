"""The result of a replay. Every saving in it is simulated."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import median

from pydantic import BaseModel

from ..pipeline.options import Options
from .totals import ConversationBill

_EARLIEST, _LATEST = 1e9, 1e10  # Unix times, in the years 2001 and 2286


class StageShare(BaseModel):
    name: str
    tokens: int  # left out, over every prompt sent
    usd: float | None
    bill_saved: float | None  # percent of the direct bill
    withheld_tokens: int


class Figures(BaseModel):
    """Savings are percentages, and can be negative."""

    turns: int
    direct_cost_usd: float | None
    cost_usd: float | None
    bill_saved: float | None
    cost_reason: str | None  # why money is null, or leaves turns out
    direct_tokens: int
    tokens: int
    tokens_saved: float | None
    withheld: float | None  # percent of the tool output that was cut or later pruned
    refreshes: int
    fetches: int  # calls that the agent would have spent on reading withheld text
    logged_turns: int  # whose direct bill is the log's own usage. That of the rest is simulated.
    stages: list[StageShare]


class Row(Figures):
    name: str  # of its log
    label: str  # its project and date, as far as they are known
    project: str | None
    started: datetime | None
    is_subagent: bool
    dialect: str
    model: str


class Accuracy(BaseModel):
    """The simulated bill against the log's own usage, over the turns that have it.

    It is the direct bill, except for captured requests that thinwire had changed.
    """

    turns: int
    recorded_usd: float
    simulated_usd: float
    difference: float | None  # percent of the recorded bill


class Report(Figures):
    simulated: bool = True
    mode: str
    keep_warm: bool
    conversations: int
    dearer: int  # conversations that cost more through thinwire
    worst_saved: float | None
    median_saved: float | None
    accuracy: Accuracy | None
    accuracy_reason: str | None
    warnings: dict[str, int]
    rows: list[Row]


def report_of(accounts: Sequence[ConversationBill], options: Options) -> Report:
    rows = [
        Row(
            name=account.name,
            label=_label(account),
            project=account.about.project or None,
            started=_started(account),
            is_subagent=account.about.is_subagent,
            dialect=account.dialect,
            model=account.models.most_common(1)[0][0],
            **dict(_figures([account])),
        )
        for account in accounts
    ]
    savings = [row.bill_saved for row in rows if row.bill_saved is not None]
    accuracy = _accuracy(accounts)
    return Report(
        **dict(_figures(accounts)),
        mode=options.mode,
        keep_warm=options.keep_warm,
        conversations=len(rows),
        dearer=sum(saved < 0 for saved in savings),
        worst_saved=min(savings, default=None),
        median_saved=round(median(savings), 2) if savings else None,
        accuracy=accuracy,
        accuracy_reason=None if accuracy else "no usage was recorded for these models and marks",
        warnings=sum((account.warnings for account in accounts), Counter()),
        rows=rows,
    )


def percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 2) + 0.0 if whole else None  # the sum turns -0.0 into 0.0


def _started(account: ConversationBill) -> datetime | None:
    """In local time. Requests that came with no time are counted from 1970."""
    if not account.about.is_dated or not _EARLIEST <= account.started <= _LATEST:
        return None
    return datetime.fromtimestamp(int(account.started), UTC).astimezone()


def _label(account: ConversationBill) -> str:
    started, about = _started(account), account.about
    if started is None:
        return account.name
    words = (about.project or about.client, f"{started:%Y-%m-%d %H:%M}")
    return " ".join(filter(None, words)) + " sub-agent" * about.is_subagent


def _figures(accounts: Sequence[ConversationBill]) -> Figures:
    turns = sum(account.models.total() for account in accounts)
    unpriced = sum((account.unpriced for account in accounts), Counter())
    is_priced = unpriced.total() < turns
    direct_usd, usd = sum(a.direct_usd for a in accounts), sum(a.usd for a in accounts)
    direct_tokens, tokens = sum(a.direct_tokens for a in accounts), sum(a.tokens for a in accounts)
    models = ", ".join(sorted(name or "a model with no name" for name in unpriced))
    return Figures(
        turns=turns,
        direct_cost_usd=round(direct_usd, 6) if is_priced else None,
        cost_usd=round(usd, 6) if is_priced else None,
        bill_saved=percent(direct_usd - usd, direct_usd),
        cost_reason=f"{unpriced.total():,} turns have no known price: {models}" if models else None,
        direct_tokens=direct_tokens,
        tokens=tokens,
        tokens_saved=percent(direct_tokens - tokens, direct_tokens),
        withheld=percent(
            sum(a.withheld.total() for a in accounts), sum(a.result_tokens for a in accounts)
        ),
        refreshes=sum(account.refreshes for account in accounts),
        fetches=sum(account.fetches for account in accounts),
        logged_turns=sum(account.logged_turns for account in accounts),
        stages=_stages(accounts, direct_usd, is_priced),
    )


def _stages(
    accounts: Sequence[ConversationBill], direct_usd: float, is_priced: bool
) -> list[StageShare]:
    shares = []
    for name in sorted({name for account in accounts for name in account.stage_usd}):
        usd = round(sum(account.stage_usd.get(name, 0) for account in accounts), 6)
        share = StageShare(
            name=name,
            tokens=sum(account.stage_tokens[name] for account in accounts),
            usd=usd if is_priced else None,
            bill_saved=percent(usd, direct_usd),
            withheld_tokens=sum(account.withheld[name] for account in accounts),
        )
        if share.tokens or share.bill_saved:
            shares.append(share)
    return sorted(shares, key=lambda share: (-(share.usd or 0), -share.tokens))


def _accuracy(accounts: Sequence[ConversationBill]) -> Accuracy | None:
    recorded = sum(account.recorded_usd for account in accounts)
    simulated = sum(account.simulated_usd for account in accounts)
    if not recorded:
        return None
    return Accuracy(
        turns=sum(account.checked_turns for account in accounts),
        recorded_usd=round(recorded, 6),
        simulated_usd=round(simulated, 6),
        difference=percent(simulated - recorded, recorded),
    )
