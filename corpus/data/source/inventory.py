"""What is on the shelves, and what has been promised to orders."""

from __future__ import annotations

import logging
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date

log = logging.getLogger(__name__)


class OutOfStock(Exception):
    def __init__(self, sku: str, wanted: int, available: int) -> None:
        super().__init__(f"{sku}: wanted {wanted}, only {available} available")
        self.sku = sku
        self.wanted = wanted
        self.available = available


@dataclass
class Lot:
    """Units of one product that arrived together."""

    sku: str
    shelf: str
    quantity: int
    received: date
    expires: date | None = None
    reserved: int = 0

    @property
    def free(self) -> int:
        return self.quantity - self.reserved

    def is_usable(self, today: date) -> bool:
        return self.expires is None or self.expires > today


@dataclass
class Reservation:
    order_id: str
    picks: list[tuple[Lot, int]] = field(default_factory=list)

    @property
    def units(self) -> int:
        return sum(count for _, count in self.picks)


class Inventory:
    """Lots are used oldest first, so that nothing expires on the shelf."""

    def __init__(self) -> None:
        self._lots: dict[str, list[Lot]] = defaultdict(list)
        self._reservations: dict[str, Reservation] = {}

    def receive(self, lot: Lot) -> None:
        if lot.quantity <= 0:
            raise ValueError(f"a lot needs a positive quantity, not {lot.quantity}")
        lots = self._lots[lot.sku]
        lots.append(lot)
        lots.sort(key=lambda item: (item.expires or date.max, item.received))
        log.debug("received %d of %s on shelf %s", lot.quantity, lot.sku, lot.shelf)

    def available(self, sku: str, today: date) -> int:
        """Units that an order placed today could get."""
        usable = [lot for lot in self._lots[sku] if lot.is_usable(today)]
        return sum(lot.free for lot in usable)

    def reserve(self, order_id: str, wanted: dict[str, int], today: date) -> Reservation:
        """Reserve all of an order, or none of it."""
        if order_id in self._reservations:
            return self._reservations[order_id]
        for sku, count in wanted.items():
            available = self.available(sku, today)
            if available < count:
                raise OutOfStock(sku, count, available)
        reservation = Reservation(order_id)
        for sku, count in wanted.items():
            for lot in self._lots[sku]:
                if count == 0:
                    break
                if not lot.is_usable(today) or lot.free == 0:
                    continue
                taken = min(count, lot.free)
                lot.reserved += taken
                count -= taken
                reservation.picks.append((lot, taken))
        self._reservations[order_id] = reservation
        log.info("reserved %d units for order %s", reservation.units, order_id)
        return reservation

    def release(self, order_id: str) -> int:
        """Put an order's units back. Returns how many there were."""
        reservation = self._reservations.pop(order_id, None)
        if reservation is None:
            log.warning("order %s had nothing reserved", order_id)
            return 0
        for lot, count in reservation.picks:
            lot.reserved = 0
        return reservation.units

    def ship(self, order_id: str) -> list[tuple[str, str, int]]:
        """Take an order's units off the shelves, and return the pick list."""
        reservation = self._reservations.pop(order_id)
        pick_list = []
        for lot, count in reservation.picks:
            lot.reserved -= count
            lot.quantity -= count
            pick_list.append((lot.shelf, lot.sku, count))
        for sku in {lot.sku for lot, _ in reservation.picks}:
            self._lots[sku] = [lot for lot in self._lots[sku] if lot.quantity]
        log.info("shipped order %s from %d shelves", order_id, len(pick_list))
        return sorted(pick_list)

    def write_off_expired(self, today: date) -> dict[str, int]:
        """Remove what can no longer be sold. Reserved units stay until they are released."""
        lost: dict[str, int] = defaultdict(int)
        for sku, lots in self._lots.items():
            for lot in lots:
                if not lot.is_usable(today) and lot.free:
                    lost[sku] += lot.free
                    lot.quantity = lot.reserved
            lots[:] = [lot for lot in lots if lot.quantity]
        return dict(lost)

    def below(self, minimums: dict[str, int], today: date) -> list[tuple[str, int]]:
        """Products to order again, with the shortfall of each, worst first."""
        shortfalls = []
        for sku, minimum in minimums.items():
            missing = minimum - self.available(sku, today)
            if missing > 0:
                shortfalls.append((sku, missing))
        return sorted(shortfalls, key=lambda pair: (-pair[1], pair[0]))
