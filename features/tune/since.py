"""Set each applied lever's predicted saving beside what the traces show since.

A lever is passed on only through thinwire, so the traces are its evidence, and not the logs. The
figure is what that traffic would have cost more with the lever taken out, so it is an estimate.
"""

from collections.abc import Iterator
from functools import cache
from math import isclose

from ...gateway.config.saved_lever import SavedLever
from ...gateway.config.sources import Config
from ...gateway.stores.storage import Storage
from ...pipeline.prices import PriceList
from ...stages.contract import Mode
from ..audit.levers import COMPACT, COMPACTING, find_lever
from .client_changes import FLEX, ClientChanges, outcome_of
from .from_traces import sample_of_traces
from .report import Followed
from .traffic import DIRECT, Charge, Sample, Specimen, Treatment
from .unused import spare_named

_PLAIN, _WARMED = Treatment(Mode.BALANCED), Treatment(Mode.BALANCED, keep_warm=True)
_AS_IT_WAS = ClientChanges()


def follow_up(config: Config, storage: Storage | None) -> Iterator[Followed]:
    prices = config.settings.prices()

    @cache
    def traffic(since: float) -> Sample:
        return sample_of_traces(storage, prices, _PLAIN.mode, since) if storage else Sample("", [])

    for client, levers in config.settings.levers.items():
        for name, saved in levers.items():
            if saved.applied_at is not None and find_lever(client, name):
                yield _followed(client, name, saved, traffic(saved.applied_at), prices)


def _followed(
    client: str, name: str, saved: SavedLever, sample: Sample, prices: PriceList
) -> Followed:
    row = Followed(
        name=name, client=client, applied_at=saved.applied_at, predicted=saved.predicted_percent
    )
    own = sample.conversations if saved.settings else sample.of(client)
    row.conversations = sum(not specimen.is_subagent for specimen in own)
    savings = [_saved_usd(specimen, name, saved, prices) for specimen in own]
    if not own:
        row.reason = "no such traffic has gone through thinwire since"
    elif None in savings:
        row.reason = "traces can't tell what the traffic would have cost without it"
    else:
        usd = sum(filter(None, savings))
        direct = sum(_usd(specimen, DIRECT, prices) for specimen in sample.conversations)
        without = direct if saved.settings else direct + usd
        row.observed = round(100 * usd / without, 2) + 0.0 if without else 0.0
    return row


def _saved_usd(specimen: Specimen, name: str, saved: SavedLever, prices: PriceList) -> float | None:
    def usd(treatment: Treatment, changes: ClientChanges = _AS_IT_WAS) -> float:
        return _usd(specimen, treatment, prices, changes)

    kind, _, subject = name.partition(":")
    if "mode" in saved.settings:
        return usd(DIRECT) - usd(_PLAIN)
    if "keep_warm" in saved.settings:
        return usd(_PLAIN) - usd(_WARMED) if _was_refreshed(specimen) else 0
    if name == FLEX:
        return sum(_discount(charge, prices) for charge in specimen.runs[_PLAIN]())
    if kind == COMPACT:
        limits, at = COMPACTING[specimen.client], int(subject)
        largest = max(charge.usage.prompt for charge in specimen.runs[_PLAIN]())
        if largest > (at + limits.default) / 2:  # the lever did not reach this client
            return 0
        later, sooner = (ClientChanges(0, size, at) for size in (limits.default, at))
        return usd(_PLAIN, later) - usd(_PLAIN, sooner)
    if not saved.predicted_tokens:
        return None
    spare = spare_named(specimen.client, name, saved.predicted_tokens)
    if specimen.is_subagent or specimen.offered is None or spare.is_among(specimen.offered):
        return 0
    return usd(_PLAIN, ClientChanges(-round(spare.tokens * specimen.ratio))) - usd(_PLAIN)


def _discount(charge: Charge, prices: PriceList) -> float:
    """A trace names no tier, but its cost shows whether it was billed at the flex price."""
    standard, flex = (prices.model(charge.model, tier=t).cost(charge.usage) for t in ("", FLEX))
    is_flex = standard and flex and isclose(standard.total + charge.extra_usd, flex.total)
    return -charge.extra_usd if is_flex else 0


def _was_refreshed(specimen: Specimen) -> bool:
    return any(charge.history is None for charge in specimen.runs[_WARMED]())


def _usd(
    specimen: Specimen, treatment: Treatment, prices: PriceList, changes: ClientChanges = _AS_IT_WAS
) -> float:
    return outcome_of(specimen.runs[treatment](), changes, prices).usd
