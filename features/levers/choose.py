"""Price the candidates, have the adviser choose among them, and report.

Savings are percent of the direct bill.
"""

import time
from collections.abc import Iterator, Mapping, Sequence

from pydantic import BaseModel, Field

from ...gateway.reports.advice import LeverState, PricedLever, Tuning
from ...gateway.reports.adviser import MARGIN, recommend
from ...stages.contract import Mode
from ...store.config.sources import Config
from ..clients.levers import OptionalTool
from .candidates import candidates_for
from .catalogue import CATALOGUE, CLIENT_LEVERS, ENOUGH_CONVERSATIONS, matches_any
from .follow_up import Followed
from .price.compaction import HARSH
from .price.pricer import Candidate, Gain, Levers, Part, Pricer, variant_of
from .price.traffic import DIRECT, Conversation, Payer, Sample
from .save import Prediction

ENOUGH_REQUESTS = 50

_ORDER: tuple[LeverState, ...] = ("recommended", "applied", "not recommended", "needs a trial")
_NEEDS_A_TRIAL = "it changes what the agent does, which no replay can show"


class BillPart(BaseModel):
    name: str
    usd: float
    share: float


class TuneReport(Tuning):
    """What `thinwire tune` reports."""

    reason: str | None = None  # why nothing was priced
    conversations: int = 0
    requests: int = 0
    payers: list[Payer] = Field(default_factory=list)
    bill: list[BillPart] = Field(default_factory=list)
    subagent_share: float | None = None
    worst_saved: float | None = None
    harsh_saved: float | None = None  # if compactions cost far more than is assumed
    more_compactions: int = 0
    already_saved: float | None = None  # the part of `bill_saved` that the applied levers make
    applied: list[Followed] = Field(default_factory=list)
    saved: list[str] = Field(default_factory=list)  # the levers that this run saved
    caveats: list[str] = Field(default_factory=list)


def shortfall(sample: Sample) -> str | None:
    """Why this traffic is too little to advise on."""
    count = sum(not conversation.is_subagent for conversation in sample.conversations)
    requests = sum(conversation.requests for conversation in sample.conversations)
    if not requests:
        return f"there are no conversations in {sample.source}"
    if count < ENOUGH_CONVERSATIONS or requests < ENOUGH_REQUESTS:
        return (
            f"there is too little in {sample.source}: it takes {ENOUGH_CONVERSATIONS}"
            f" conversations and {ENOUGH_REQUESTS} requests, and there are {count} and {requests}"
        )
    return None


def propose(
    sample: Sample,
    config: Config,
    tools: Mapping[str, Sequence[OptionalTool]],
    skip: Sequence[str] = (),
) -> tuple[TuneReport, list[Prediction]]:
    """The report, and the levers that it recommends."""
    report = TuneReport(
        made_at=time.time(),
        source=sample.source,
        reason=shortfall(sample),
        conversations=len(sample.conversations),
        requests=sum(conversation.requests for conversation in sample.conversations),
        caveats=list(sample.caveats),
    )
    if report.reason:
        return report, []
    candidates = _played(sample, candidates_for(sample, config, tools))
    pricer = Pricer(sample, candidates)
    bills = [pricer.bill(conversation, DIRECT) for conversation in sample.conversations]
    unpriced = ", ".join(sorted({name for bill in bills for name in bill.unpriced_models}))
    if not any(bill.usd for bill in bills):
        report.reason = f"no price is known for {unpriced or 'this traffic'}"
        return report, []
    if unpriced:
        report.caveats.append(f"No price is known for {unpriced}, so that traffic is left out.")

    base, *others = priced = [candidate for candidate in candidates if not candidate.unpriced]
    alone = {base: pricer.gain((), [base])} | {c: pricer.gain([base], [base, c]) for c in others}
    objections = _objections(pricer, priced, skip)
    chosen = [candidate for candidate, objection in objections.items() if objection is None]
    _add_totals(report, pricer, [candidate for candidate in priced if candidate.is_on], chosen)
    _add_bill(report, sample, pricer)
    report.levers = [_row(c, alone.get(c), c.unpriced or objections.get(c)) for c in candidates]
    report.levers += _for_a_trial(sample, config, pricer)
    report.levers.sort(key=lambda row: (_ORDER.index(row.state), -_size(row)))
    # Traces show only what a mode saves as a whole, so that is what is predicted for one.
    gains = {c: pricer.gain((), [c]) if c.mode else alone[c] for c in chosen}
    return report, [
        Prediction(c.client, c.lever, c.tokens or None, _rounded(gains[c].total)) for c in chosen
    ]


def _played(sample: Sample, candidates: list[Candidate]) -> list[Candidate]:
    """Plays all variants in one pass. A milder mode is left out unless it could win."""
    base, *others = candidates
    usual = [base, *(candidate for candidate in others if candidate.mode is not Mode.LOSSLESS)]
    if sample.play:
        applied = [candidate for candidate in usual if candidate.is_on and not candidate.unpriced]
        alone = ([base, candidate] for candidate in usual if not candidate.unpriced)
        sample.play([variant_of(levers) for levers in (*alone, applied)])
    lost = -sum(each.withholding_usd for each in sample.conversations)
    direct = sum(each.direct_usd for each in sample.conversations)
    return candidates if 100 * lost > MARGIN * direct else usual


def _objections(pricer: Pricer, priced: Levers, skip: Sequence[str]) -> dict[Candidate, str | None]:
    def share(candidate: Candidate) -> float:
        return pricer.direct_usd(candidate.client) / pricer.direct_usd()

    def doubt(others: Levers, candidate: Candidate) -> str | None:
        if candidate in skipped:
            return skipped[candidate]
        if (
            candidate.lever.compacts_at
            and pricer.gain(others, [*others, candidate], HARSH).total < 0
        ):
            return "it would cost more if the agent has much to read again after a summary"
        return None

    unwanted = (c for c in priced if not c.is_on and matches_any(c.lever.name, skip))
    skipped = dict.fromkeys(unwanted, "you left it out with --skip")
    offers = [priced[0], *(candidate for candidate in priced[1:] if candidate not in skipped)]
    return recommend(offers, lambda levers: pricer.gain((), levers).total, share, doubt) | skipped


def _add_totals(report: TuneReport, pricer: Pricer, applied: Levers, chosen: Levers) -> None:
    levers = [*applied, *chosen]
    together = pricer.gain((), levers)
    report.bill_saved, report.worst_saved = _rounded(together.total), _rounded(together.worst)
    report.already_saved = _rounded(pricer.gain((), applied).total)
    if any(candidate.lever.compacts_at for candidate in levers):
        report.harsh_saved = _rounded(pricer.gain((), levers, HARSH).total)
        report.more_compactions = together.more_compactions


def _add_bill(report: TuneReport, sample: Sample, pricer: Pricer) -> None:
    report.payers, report.bill_usd = sample.payers, pricer.direct_usd()
    report.subscription = any(payer.subscription for payer in sample.payers)
    shares = _shares(pricer, sample, sample.conversations)
    report.subagent_share = _rounded(100 * shares.pop(Part.SUBAGENTS))
    report.bill = [
        BillPart(name=part, usd=share * report.bill_usd, share=_rounded(100 * share))
        for part, share in sorted(shares.items(), key=lambda item: -item[1])
    ]


def _shares(pricer: Pricer, sample: Sample, some: Sequence[Conversation]) -> dict[Part, float]:
    """Each part of some conversations' bill, as a fraction of the whole sample's."""
    whole, own = pricer.parts(sample.conversations), pricer.parts(some)
    total = sum(usd for part, usd in whole.items() if part is not Part.SUBAGENTS)
    return {part: own[part] / total for part in Part}


def _row(candidate: Candidate, gain: Gain | None, objection: str | None) -> PricedLever:
    advice: LeverState = "not recommended" if objection else "recommended"
    return PricedLever(
        name=candidate.lever.name,
        client=candidate.client,
        summary=candidate.lever.summary,
        state="applied" if candidate.is_on else advice,
        bill_saved=_rounded(gain.total) if gain else None,
        worst_saved=_rounded(gain.worst) if gain else None,
        reason=objection,
        risk=candidate.lever.risk,
    )


def _for_a_trial(sample: Sample, config: Config, pricer: Pricer) -> Iterator[PricedLever]:
    for client in filter(sample.of, CLIENT_LEVERS):
        mode, applied = config.settings.mode, config.settings.levers.get(client, {})
        for lever in (
            lever
            for lever in CATALOGUE[client]
            if lever.measured_by == "trial" and "{}" not in lever.summary
        ):
            yield PricedLever(
                name=lever.name,
                client=client,
                summary=lever.summary,
                state="applied" if lever.name in applied else "needs a trial",
                reason=_NEEDS_A_TRIAL,
                risk=lever.risk,
                command=f"thinwire trial --example {client} --arm {mode} --arm {mode}+{lever.name}",
            )


def _size(row: PricedLever) -> float:
    return row.bill_saved if row.bill_saved is not None else (row.ceiling or 0) - 1000


def _rounded(percent: float) -> float:
    return round(percent, 2) + 0.0  # and no negative zero
