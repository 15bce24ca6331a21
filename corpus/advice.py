"""Put the settings that a replay has compared before the adviser."""

from collections.abc import Sequence

from pydantic import BaseModel

from ..gateway.reports.adviser import MARGIN, Offer, mode_of, modes_beside, recommend
from ..pipeline.options import Options
from ..stages.contract import Mode
from .report import Report


class Recommendation(BaseModel):
    mode: str | None  # None where thinwire would not pay
    keep_warm: bool = False
    reason: str


def recommend_setting(reports: Sequence[Report], own: Options) -> Recommendation:
    """`own` are the user's present settings, which stay unless others win clearly."""
    figures = {(r.mode, r.keep_warm): r.bill_saved for r in reports if r.bill_saved is not None}
    if not figures:
        return Recommendation(mode=None, reason="the bill is unknown")
    warm = Offer(is_on=own.keep_warm)
    offers = [*(Offer(mode=mode, is_on=on) for mode, on in modes_beside(own.mode).items()), warm]

    def saved(some: Sequence[Offer]) -> float:
        mode = mode_of(some)
        return figures.get((mode, warm in some), figures[mode, False]) if mode else 0

    chosen = [offer for offer, objection in recommend(offers, saved).items() if not objection]
    taken = [*(offer for offer in offers if offer.is_on), *chosen]
    if (best := saved(taken)) <= MARGIN:
        return Recommendation(mode=None, reason=f"thinwire would save under {MARGIN:.0f}% here")
    reason = f"it saves {best:.1f}%"
    if mode_of(taken) is not Mode.MAX:
        more = saved([*taken, Offer(mode=Mode.MAX)]) - best
        reason += f", and max would add only {more:.1f} points" if more > 0 else ", as much as max"
    if warm in taken:
        reason += ". Keep-warm needs an API key, and does nothing on a subscription"
    return Recommendation(mode=mode_of(taken), keep_warm=warm in taken, reason=reason)
