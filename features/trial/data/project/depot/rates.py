"""What a parcel costs, in cents."""

import math

from .parcels import ZONES

STEP_GRAMS = 500
CUBIC_CM_PER_GRAM = 5
LONG_SIDE_CM = 120
HANDLING_CENTS = 600


def charged_grams(parcel):
    by_volume = math.ceil(math.prod(parcel.sides_cm) / CUBIC_CM_PER_GRAM)
    return max(parcel.grams, by_volume)


def steps(parcel):
    return charged_grams(parcel) // STEP_GRAMS + 1


def handling_cents(parcel):
    return HANDLING_CENTS if max(parcel.sides_cm) > LONG_SIDE_CM else 0


def total_cents(parcel):
    zone = ZONES[parcel.zone]
    cents = zone.first_step_cents + (steps(parcel) - 1) * zone.further_step_cents
    cents += handling_cents(parcel)
    return cents * 3 // 2 if parcel.express else cents
