"""The result of a replay. Every saving in it is simulated."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import median

from pydantic import BaseModel

from ..pipeline.charges import Totals
from ..pipeline.options import Options
from .totals import FETCHING, KEEP_WARM, Replayed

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


def report_of(bills: Sequence[Replayed], options: Options) -> Report:
    rows = [
        Row(
            name=bill.name,
            label=_label(bill),
            project=bill.about.project or None,
            started=_started(bill),
            is_subagent=bill.about.is_subagent,
            dialect=bill.dialect,
            model=bill.models.most_common(1)[0][0],
            **dict(_figures([bill])),
        )
        for bill in bills
    ]
    savings = [row.bill_saved for row in rows if row.bill_saved is not None]
    accuracy = _accuracy(bills)
    return Report(
        **dict(_figures(bills)),
        mode=options.mode,
        keep_warm=options.keep_warm,
        conversations=len(rows),
        dearer=sum(saved < 0 for saved in savings),
        worst_saved=min(savings, default=None),
        median_saved=round(median(savings), 2) if savings else None,
        accuracy=accuracy,
        accuracy_reason=None if accuracy else "no usage was recorded for these models and marks",
        warnings=sum((bill.warnings for bill in bills), Counter()),
        rows=rows,
    )


def percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 2) + 0.0 if whole else None  # the sum turns -0.0 into 0.0


def _started(bill: Replayed) -> datetime | None:
    """In local time. Requests that came with no time are counted from 1970."""
    if not bill.about.is_dated or not _EARLIEST <= bill.started <= _LATEST:
        return None
    return datetime.fromtimestamp(int(bill.started), UTC).astimezone()


def _label(bill: Replayed) -> str:
    started, about = _started(bill), bill.about
    if started is None:
        return bill.name
    words = (about.project or about.client, f"{started:%Y-%m-%d %H:%M}")
    return " ".join(filter(None, words)) + " sub-agent" * about.is_subagent


def _figures(bills: Sequence[Replayed]) -> Figures:
    turns = sum(bill.models.total() for bill in bills)
    unpriced = sum((bill.unpriced for bill in bills), Counter())
    is_priced = unpriced.total() < turns
    direct_usd, usd = (
        sum(b.direct.cost_usd or 0 for b in bills),
        sum(b.sent.cost_usd or 0 for b in bills),
    )
    direct_tokens = sum(_prompt_tokens(b.direct) for b in bills)
    tokens = sum(_prompt_tokens(b.sent) - _left_out(b, FETCHING) for b in bills)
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
            sum(b.withheld.total() for b in bills), sum(b.result_tokens for b in bills)
        ),
        refreshes=sum(bill.sent.keep_warm_requests for bill in bills),
        fetches=sum(bill.sent.recalls for bill in bills),
        logged_turns=sum(bill.logged_turns for bill in bills),
        stages=_stages(bills, direct_usd, is_priced),
    )


def _prompt_tokens(totals: Totals) -> int:
    return sum(tokens for tier, tokens in (totals.usage or {}).items() if tier != "output")


def _left_out(bill: Replayed, stage: str) -> int:
    if stage == KEEP_WARM:
        return -bill.refresh_tokens
    return bill.sent.tokens_saved_by_stage.get(stage, 0)


def _stages(bills: Sequence[Replayed], direct_usd: float, is_priced: bool) -> list[StageShare]:
    shares = []
    for name in sorted({name for bill in bills for name in bill.sent.saved_usd_by_stage}):
        usd = round(sum(bill.sent.saved_usd_by_stage.get(name, 0) for bill in bills), 6)
        share = StageShare(
            name=name,
            tokens=sum(_left_out(bill, name) for bill in bills),
            usd=usd if is_priced else None,
            bill_saved=percent(usd, direct_usd),
            withheld_tokens=sum(bill.withheld[name] for bill in bills),
        )
        if share.tokens or share.bill_saved:
            shares.append(share)
    return sorted(shares, key=lambda share: (-(share.usd or 0), -share.tokens))


def _accuracy(bills: Sequence[Replayed]) -> Accuracy | None:
    recorded = sum(bill.recorded_usd for bill in bills)
    simulated = sum(bill.simulated_usd for bill in bills)
    if not recorded:
        return None
    return Accuracy(
        turns=sum(bill.checked_turns for bill in bills),
        recorded_usd=round(recorded, 6),
        simulated_usd=round(simulated, 6),
        difference=percent(simulated - recorded, recorded),
    )
