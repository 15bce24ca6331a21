"""Price each lever alone, choose those that still pay beside the others, and report."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ...gateway.config.sources import Config
from ...gateway.reports.advice import LeverState, PricedLever
from ...pipeline.prices import PriceList
from ..audit.levers import CATALOGUE
from .breakdown import HISTORY, OPENING, OUTPUT, Breakdown, breakdown_of
from .candidates import ENOUGH_CONVERSATIONS, Candidate, Shortlist
from .client_changes import HARSH
from .report import BillPart, TuneReport
from .scales import Gain, Scales
from .traffic import Sample
from .unused import Spare

ENOUGH_REQUESTS = 50

_ORDER: tuple[LeverState, ...] = ("recommended", "applied", "not recommended", "needs a trial")
_NEEDS_A_TRIAL = "it changes what the agent does, which no replay can show"


@dataclass(slots=True)
class Proposal:
    report: TuneReport
    recommended: dict[Candidate, float] = field(default_factory=dict)  # with what each is to save

    def mark_saved(self, accepted: Sequence[Candidate]) -> None:
        saved = [(candidate.client, candidate.lever.name) for candidate in accepted]
        self.report.saved = [name for _, name in saved]
        for row in self.report.levers:
            row.state = "applied" if (row.client, row.name) in saved else row.state


def shortfall(sample: Sample) -> str | None:
    """Why this traffic is too little to advise on."""
    count = sum(not specimen.is_subagent for specimen in sample.conversations)
    requests = sum(specimen.requests for specimen in sample.conversations)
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
    spares: Mapping[str, Sequence[Spare]],
    skip: Sequence[str] = (),
) -> Proposal:
    prices = config.settings.prices()
    report = TuneReport(
        made_at=time.time(),
        source=sample.source,
        reason=shortfall(sample),
        conversations=len(sample.conversations),
        requests=sum(specimen.requests for specimen in sample.conversations),
        caveats=list(sample.caveats),
    )
    if report.reason:
        return Proposal(report)
    whole = breakdown_of(sample.conversations, prices)
    unpriced = ", ".join(sorted(whole.unpriced_models))
    if not whole.total:
        report.reason = f"no price is known for {unpriced or 'this traffic'}"
        return Proposal(report)
    candidates = Shortlist(sample, config, prices).candidates(spares)
    chooser = _Chooser(Scales(sample, candidates, prices), candidates, skip)
    chooser.fill_in(report)
    report.levers += _for_a_trial(sample, config, whole.total, prices)
    report.levers.sort(key=lambda row: (_ORDER.index(row.state), -_size(row)))
    _describe(report, sample, whole)
    if unpriced:
        report.caveats.append(f"No price is known for {unpriced}, so that traffic is left out.")
    return Proposal(report, chooser.predictions())


class _Chooser:
    def __init__(self, scales: Scales, candidates: list[Candidate], skip: Sequence[str]) -> None:
        self._scales, self._candidates, self._skip = scales, candidates, skip
        base, *others = (candidate for candidate in candidates if not candidate.unpriced)
        scales.prepare([[base], *([base, other] for other in others)])
        self._alone: dict[Candidate, Gain] = {base: scales.gain((), [base])}
        self._alone |= {other: scales.gain([base], [base, other]) for other in others}
        self._applied = [candidate for candidate in self._alone if candidate.is_on]
        self._chosen: list[Candidate] = []
        self._refused: dict[Candidate, str] = {}
        waiting = [candidate for candidate in self._alone if not candidate.is_on]
        waiting.sort(key=lambda c: (not c.mode, 0 if c.mode else -self._alone[c].total))
        for candidate in waiting:
            if objection := self._objection(candidate):
                self._refused[candidate] = objection
            else:
                self._chosen.append(candidate)

    def _objection(self, candidate: Candidate) -> str | None:
        if any(fnmatchcase(candidate.lever.name, pattern) for pattern in self._skip):
            return "you left it out with --skip"
        margin = candidate.margin * self._scales.share_of(candidate.client)
        if (alone := self._alone[candidate].total) <= margin:
            return "it would cost more" if alone < 0 else "it saves too little for its risk"
        if candidate.held_back:
            return candidate.held_back
        if candidate.tokens:  # no other lever does a tool's job, so nothing makes it needless
            return None
        others = [*self._applied, *self._chosen]
        if self._scales.gain(others, [*others, candidate]).total <= margin:
            return "it adds too little beside the other levers"
        if (
            candidate.compacts_at
            and self._scales.gain(others, [*others, candidate], HARSH).total < 0
        ):
            return "it would cost more if the agent has much to read again after a summary"
        return None

    def fill_in(self, report: TuneReport) -> None:
        levers = [*self._applied, *self._chosen]
        together = self._scales.gain((), levers)
        report.bill_usd = self._scales.direct_usd
        report.bill_saved, report.worst_saved = _rounded(together.total), _rounded(together.worst)
        report.already_saved = _rounded(self._scales.gain((), self._applied).total)
        if any(candidate.compacts_at for candidate in levers):
            report.harsh_saved = _rounded(self._scales.gain((), levers, HARSH).total)
            report.more_compactions = together.more_compactions
        report.levers = [self._row(candidate) for candidate in self._candidates]

    def _row(self, candidate: Candidate) -> PricedLever:
        gain, lever = self._alone.get(candidate), candidate.lever
        offer: LeverState = "recommended" if candidate in self._chosen else "not recommended"
        return PricedLever(
            name=lever.name,
            client=candidate.client,
            summary=lever.summary,
            state="applied" if candidate.is_on else offer,
            bill_saved=_rounded(gain.total) if gain else None,
            worst_saved=_rounded(gain.worst) if gain else None,
            reason=candidate.unpriced or self._refused.get(candidate),
            risk=lever.risk,
        )

    def predictions(self) -> dict[Candidate, float]:
        """Traces show only what a mode saves as a whole, so that is what is predicted for one."""
        return {
            c: _rounded((self._scales.gain((), [c]) if c.mode else self._alone[c]).total)
            for c in self._chosen
        }


def _for_a_trial(
    sample: Sample, config: Config, bill: float, prices: PriceList
) -> Iterator[PricedLever]:
    for client in filter(sample.of, CATALOGUE):
        own = breakdown_of(sample.of(client), prices)
        reach = {
            "low-effort": own.parts[OUTPUT],
            "cheap-subagents": own.subagents,
            "terse": own.parts[OUTPUT] + own.parts[HISTORY] + own.parts[OPENING],
        }
        mode, applied = config.settings.mode, config.settings.levers.get(client, {})
        for lever in (lever for lever in CATALOGUE[client] if lever.measured_by == "trial"):
            arms = f"--arm {mode} --arm {mode}+{lever.name}"
            yield PricedLever(
                name=lever.name,
                client=client,
                summary=lever.summary,
                state="applied" if lever.name in applied else "needs a trial",
                reason=_NEEDS_A_TRIAL,
                risk=lever.risk,
                could_touch=_rounded(100 * reach[lever.name] / bill),
                command=f"thinwire trial --example {client} {arms}",
            )


def _describe(report: TuneReport, sample: Sample, whole: Breakdown) -> None:
    report.payers = sample.payers
    report.subscription = any(payer.subscription for payer in sample.payers)
    report.subagent_share = _rounded(100 * whole.subagents / whole.total)
    shares = {name: usd / whole.total for name, usd in whole.parts.items()}
    report.bill = [
        BillPart(name=name, usd=share * (report.bill_usd or 0), share=_rounded(100 * share))
        for name, share in sorted(shares.items(), key=lambda part: -part[1])
    ]


def _size(row: PricedLever) -> float:
    return row.bill_saved if row.bill_saved is not None else (row.could_touch or 0) - 1000


def _rounded(percent: float) -> float:
    return round(percent, 2) + 0.0  # and no negative zero
