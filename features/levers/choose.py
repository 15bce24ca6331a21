"""Price the candidates, have the adviser choose among them, and report.

Savings are percent of the direct bill.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pydantic import BaseModel, Field

from ...gateway.reports.advice import LeverState, PricedLever, Tuning
from ...gateway.reports.adviser import MARGIN, recommend
from ...gateway.reports.uncached import UncachedRow
from ...stages.contract import Mode
from ...store.config.saved_lever import THINWIRE
from ...store.config.sources import Config
from ..clients.levers import OptionalTool
from .candidates import NO_EVIDENCE, by_evidence, candidates_for
from .catalogue import CLIENT_LEVERS, ENOUGH_CONVERSATIONS, matches_any
from .ceilings import Tried, for_a_trial, proven
from .follow_up import Followed
from .price.compaction import HARSH
from .price.pricer import Candidate, Gain, Levers, Part, Pricer, rounded, variant_of
from .price.traffic import DIRECT, Payer, Sample
from .save import Prediction

ENOUGH_REQUESTS = 50

_ORDER: tuple[LeverState, ...] = ("recommended", "applied", "not recommended", "needs a trial")

# A row that is recommended, and what to save for it.
Offered = tuple[PricedLever, Sequence[Prediction]]


class BillPart(BaseModel):
    name: str
    usd: float
    share: float


class Routes(BaseModel):
    """What one client gains each way, in percent of its own bill. No lever here can lose work."""

    client: str
    subscription: bool
    is_direct: bool  # it is installed without a gateway
    bill_usd: float
    direct_saved: float  # by the levers that are on or recommended, and need no gateway
    through_saved: float  # by those and a gateway
    gateway_saved: float  # by a gateway alone
    best_free: str | None = None  # the one setting of the client's own that saves most alone
    best_free_saved: float | None = None


class TuneReport(Tuning):
    """What `thinwire tune` reports."""

    command: str = "thinwire tune"  # that prices the same traffic again
    reason: str | None = None  # why nothing was priced
    conversations: int = 0
    requests: int = 0
    payers: list[Payer] = Field(default_factory=list)
    bill: list[BillPart] = Field(default_factory=list)
    routes: list[Routes] = Field(default_factory=list)
    subagent_share: float | None = None
    worst_saved: float | None = None
    harsh_saved: float | None = None  # if compactions cost far more than is assumed
    more_compactions: int = 0
    safe_saved: float | None = None  # without the levers that must be accepted by name
    safe_worst_saved: float | None = None
    already_saved: float | None = None  # the part of `bill_saved` that the applied levers make
    applied: list[Followed] = Field(default_factory=list)
    saved: list[str] = Field(default_factory=list)  # the levers that this run saved
    uncached: list[UncachedRow] = Field(default_factory=list)  # in the stored traces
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
    trials: Iterable[Tried] = (),
    only_safe: bool = False,
) -> tuple[TuneReport, list[Offered]]:
    """The report, and what it recommends. `only_safe` leaves out all that may lose work."""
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
    candidates = candidates_for(sample, config, tools)
    everyone, direct = (
        {each.client for each in sample.conversations},
        config.settings.direct_clients,
    )
    pricer = Pricer(sample, candidates).with_direct(direct)
    if only_safe or everyone <= direct:  # `max` is slow to play, and needs a gateway
        candidates = [c for c in candidates if c.mode is not Mode.MAX or c.is_on]
    candidates = _played(sample, candidates)
    bills = [pricer.bill(conversation, DIRECT) for conversation in sample.conversations]
    unpriced = ", ".join(sorted({name for bill in bills for name in bill.unpriced_models}))
    if not any(bill.usd for bill in bills):
        report.reason = f"no price is known for {unpriced or 'this traffic'}"
        return report, []
    if unpriced:
        report.caveats.append(f"No price is known for {unpriced}, so that traffic is left out.")

    candidates += by_evidence(sample, config, pricer)
    base, *others = priced = [candidate for candidate in candidates if not candidate.unpriced]
    alone = {base: pricer.gain((), [base])} | {c: pricer.gain([base], [base, c]) for c in others}
    objections = _objections(pricer, priced, skip)
    chosen = [candidate for candidate, objection in objections.items() if objection is None]
    _add_totals(report, pricer, [candidate for candidate in priced if candidate.is_on], chosen)
    _add_bill(report, sample, pricer)
    report.routes = list(_routes(sample, config, pricer, priced, skip))
    rows = {
        c: _row(c, alone.get(c), c.unpriced or objections.get(c), pricer)
        for c in candidates
        if c.client != THINWIRE or not everyone <= direct
    }
    # Traces show only what a mode saves as a whole, so that is what is predicted for one.
    gains = {c: pricer.gain((), [c]) if c.mode else alone[c] for c in chosen}
    offered: list[Offered] = [
        (rows[c], [Prediction(c.client, c.lever, c.tokens or None, rounded(gains[c].total))])
        for c in chosen
    ]
    known = {(row.client, row.name) for row, _ in offered}
    tried = [each for each in proven(trials, config) if (each[0].client, each[0].name) not in known]
    tried = [each for each in tried if not matches_any(each[0].name, skip)]
    every = (*rows.values(), *for_a_trial(sample, config, pricer), *(row for row, _ in tried))
    report.levers = list({(row.client, row.name): row for row in every}.values())
    report.levers.sort(key=lambda row: (_ORDER.index(row.state), -_size(row)))
    return report, offered + tried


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
        if not candidate.lever.compacts_at:
            return None
        if any(each.lever.compacts_at and each.client == candidate.client for each in others):
            return "another limit saves more"
        if pricer.gain(others, [*others, candidate], HARSH).total < 0:
            return "it would cost more if the agent has much to read again after a summary"
        return None

    unwanted = (c for c in priced if not c.is_on and matches_any(c.lever.name, skip))
    skipped = dict.fromkeys(unwanted, "you left it out with --skip")
    offers = [priced[0], *(candidate for candidate in priced[1:] if candidate not in skipped)]
    return recommend(offers, lambda levers: pricer.gain((), levers).total, share, doubt) | skipped


def _routes(
    sample: Sample, config: Config, pricer: Pricer, priced: Levers, skip: Sequence[str]
) -> Iterator[Routes]:
    base, *others = priced
    safe = [base, *(candidate for candidate in others if not candidate.may_lose_work)]
    through, direct = pricer.with_direct(()), pricer.with_direct(CLIENT_LEVERS)

    def taken(way: Pricer) -> Levers:
        objections = _objections(way, safe, skip)
        return [candidate for candidate in safe if not objections.get(candidate)]

    with_gateway, without = taken(through), taken(direct)
    for client in filter(pricer.direct_usd, CLIENT_LEVERS):

        def saved(way: Pricer, levers: Levers, client: str = client) -> float:
            return rounded(way.gain((), levers, client=client).total)

        free = {c.lever.name: saved(direct, [c]) for c in without if c.client == client}
        best = max(free, key=free.__getitem__, default=None)
        yield Routes(
            client=client,
            subscription=sample.is_subscriber(client),
            is_direct=client in config.settings.direct_clients,
            bill_usd=pricer.direct_usd(client),
            direct_saved=saved(direct, without),
            through_saved=saved(through, with_gateway),
            gateway_saved=saved(through, [base]),
            best_free=best,
            best_free_saved=free[best] if best else None,
        )


def _add_totals(report: TuneReport, pricer: Pricer, applied: Levers, chosen: Levers) -> None:
    levers = [*applied, *chosen]
    together = pricer.gain((), levers)
    report.bill_saved, report.worst_saved = rounded(together.total), rounded(together.worst)
    report.already_saved = rounded(pricer.gain((), applied).total)
    safe = pricer.gain((), [*applied, *(c for c in chosen if not c.may_lose_work)])
    report.safe_saved, report.safe_worst_saved = rounded(safe.total), rounded(safe.worst)
    if any(candidate.lever.compacts_at for candidate in levers):
        report.harsh_saved = rounded(pricer.gain((), levers, HARSH).total)
        report.more_compactions = together.more_compactions


def _add_bill(report: TuneReport, sample: Sample, pricer: Pricer) -> None:
    report.payers, report.bill_usd = sample.payers, pricer.direct_usd()
    report.subscription = any(payer.subscription for payer in sample.payers)
    parts = pricer.parts()
    total = sum(usd for part, usd in parts.items() if part is not Part.SUBAGENTS)
    shares = {part: usd / total for part, usd in parts.items()}
    report.subagent_share = rounded(100 * shares.pop(Part.SUBAGENTS))
    report.bill = [
        BillPart(name=part, usd=share * report.bill_usd, share=rounded(100 * share))
        for part, share in sorted(shares.items(), key=lambda item: -item[1])
    ]


def _row(
    candidate: Candidate, gain: Gain | None, objection: str | None, pricer: Pricer
) -> PricedLever:
    advice: LeverState = "not recommended" if objection else "recommended"
    row = PricedLever(
        name=candidate.lever.name,
        client=candidate.client,
        summary=candidate.lever.summary,
        state="applied" if candidate.is_on else advice,
        bill_saved=rounded(gain.total) if gain else None,
        worst_saved=rounded(gain.worst) if gain else None,
        reason=objection,
        risk=candidate.lever.risk,
        needs_naming=candidate.may_lose_work,
    )
    if objection == NO_EVIDENCE:
        usd = pricer.ceiling_usd(candidate.client, candidate.lever)
        row.ceiling = rounded(100 * usd / pricer.direct_usd())
    return row


def _size(row: PricedLever) -> float:
    figure = row.trial_saved or row.bill_saved
    return figure if figure is not None else (row.ceiling or 0) - 1000
