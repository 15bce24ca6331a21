"""The adviser: which levers to pull, given what each set of them saves.

`tune`, `audit`, `replay --compare` and the dashboard price levers from different evidence. All of
them leave the choice to `recommend`, so the same figures always get the same advice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ...stages.contract import Mode

# What a lever must save, in percent of its client's bill.
MARGIN = 1.0
_MAX_MODE_MARGIN = 2.0  # no replay sees a model think again
_TOOL_MARGIN = 0.05  # little is lost with a tool that is never called


@dataclass(frozen=True, eq=False, kw_only=True)
class Offer:
    """A lever that could be recommended."""

    is_on: bool = False
    held_back: str | None = None  # why it is not offered, whatever it saves
    mode: Mode | None = None  # that it chooses
    removes_tool: bool = False

    @property
    def may_lose_work(self) -> bool:
        """Such as the user's instructions, or the model's reasoning."""
        return self.mode is Mode.MAX

    @property
    def margin(self) -> float:
        if self.removes_tool:
            return _TOOL_MARGIN
        return _MAX_MODE_MARGIN if self.mode is Mode.MAX else MARGIN


Offered = TypeVar("Offered", bound=Offer)


def modes_beside(present: Mode) -> dict[Mode, bool]:
    """The modes to offer, and whether each is on. Everything is priced on top of the first."""
    if present is Mode.LOSSLESS:
        return {Mode.LOSSLESS: True, Mode.BALANCED: False, Mode.MAX: False}
    return {
        Mode.BALANCED: present is not Mode.OBSERVE,
        Mode.LOSSLESS: False,
        Mode.MAX: present is Mode.MAX,
    }


def mode_of(offers: Sequence[Offer]) -> Mode | None:
    """A later mode takes the place of an earlier one."""
    return next((offer.mode for offer in reversed(offers) if offer.mode), None)


def recommend(
    offers: Sequence[Offered],
    saved: Callable[[Sequence[Offered]], float],
    share: Callable[[Offered], float] = lambda _: 1,
    doubt: Callable[[Sequence[Offered], Offered], str | None] = lambda *_: None,
) -> dict[Offered, str | None]:
    """For each offer that is not on: None if it is recommended, and otherwise why not.

    `saved` is what some offers save together, in percent of the direct bill, and `share` the part
    of that bill which an offer bears on. `doubt` may object to one that pays beside the others.

    An offer must beat its margin both alone and beside those that are on or chosen before it. The
    mode is chosen first, and then the rest from the largest saving down. Those that may lose work
    come last, so that the others make a whole choice without them.
    """
    base = [offer for offer in offers if offer.mode][:1]
    taken = [offer for offer in offers if offer.is_on]
    alone = {
        offer: saved(base) if offer in base else saved([*base, offer]) - saved(base)
        for offer in offers
        if not offer.is_on
    }

    def objection(offer: Offered) -> str | None:
        margin = offer.margin * share(offer)
        if alone[offer] <= margin:
            return "it would cost more" if alone[offer] < 0 else "it saves too little for its risk"
        if offer.held_back or offer.removes_tool:  # no other lever makes that one needless
            return offer.held_back
        if saved([*taken, offer]) - saved(taken) <= margin:
            return "it adds too little beside the other levers"
        return doubt(taken, offer)

    objections: dict[Offered, str | None] = {}
    for offer in sorted(
        alone, key=lambda o: (o.may_lose_work, not o.mode, 0 if o.mode else -alone[o])
    ):
        if (reason := objection(offer)) is None:
            if offer.mode:
                beaten = (other for other in taken if other.mode and not other.is_on)
                objections |= dict.fromkeys(beaten, "another mode saves more")
            taken.append(offer)
        objections[offer] = reason
    return objections
