"""The manifest: one line for each parcel, as the counters' scales write it."""

import re

from .parcels import Parcel

_WEIGHT = re.compile(r"([\d.]+) ?(\w*)")


def read_grams(text):
    amount, unit = _WEIGHT.fullmatch(text.strip()).groups()
    return round(float(amount) * (1 if unit == "g" else 1000))


def read_line(line):
    number, zone, weight, size, service = line.split(";")
    sides = tuple(int(side) for side in size.split("x"))
    return Parcel(int(zone), read_grams(weight), sides, service == "express", int(number))
