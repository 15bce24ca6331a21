"""Choose among the settings that were compared."""

from collections.abc import Sequence

from pydantic import BaseModel

from ..features.tune.traffic import MAX_MARGIN
from ..stages.contract import Mode
from .report import Report

# Points of the bill by which a setting must win. A replay sees only part of what withheld text
# costs an agent, so the more a mode withholds, the more it must save.
_MARGINS = {Mode.BALANCED: 1.0, Mode.MAX: MAX_MARGIN}
_KEEP_WARM_MARGIN = 1.0
_WORTH_IT = 1.0


class Recommendation(BaseModel):
    mode: str | None  # None where thinwire would not pay
    keep_warm: bool = False
    reason: str


def recommend(reports: Sequence[Report]) -> Recommendation:
    saved = {(r.mode, r.keep_warm): r.bill_saved for r in reports if r.bill_saved is not None}
    if not saved:
        return Recommendation(mode=None, reason="the bill is unknown")
    mode = Mode.LOSSLESS
    for other, margin in _MARGINS.items():
        mode = other if saved[other, False] - saved[mode, False] >= margin else mode
    plain = saved[mode, False]
    keep_warm = saved.get((mode, True), plain) - plain >= _KEEP_WARM_MARGIN
    best = saved[mode, keep_warm]
    if best < _WORTH_IT:
        return Recommendation(mode=None, reason=f"thinwire would save under {_WORTH_IT:.0f}% here")
    reason = f"it saves {best:.1f}%"
    if mode is not Mode.MAX:
        more = saved[Mode.MAX, keep_warm] - best
        reason += f", and max would add only {more:.1f} points" if more > 0 else ", as much as max"
    if keep_warm:
        reason += ". Keep-warm needs an API key, and does nothing on a subscription"
    return Recommendation(mode=mode, keep_warm=keep_warm, reason=reason)
