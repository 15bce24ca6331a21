"""Parcels, and the zones that they go to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Zone:
    first_step_cents: int
    further_step_cents: int
    working_days: int


ZONES = {1: Zone(390, 40, 2), 2: Zone(520, 65, 3), 3: Zone(875, 110, 5)}


@dataclass(frozen=True)
class Parcel:
    zone: int
    grams: int
    sides_cm: tuple = (10, 10, 10)
    express: bool = False
    number: int = 0

    def __post_init__(self):
        if self.zone not in ZONES:
            raise ValueError(f"there is no zone {self.zone}")
        if self.grams <= 0 or min(self.sides_cm) <= 0:
            raise ValueError("a parcel has a weight and a size")
