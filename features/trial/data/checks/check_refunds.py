import unittest
from datetime import date

from depot.parcels import Parcel
from depot.refunds import refund_cents

FRIDAY = date(2026, 3, 6)
LONG = (130, 3, 3)
# The parcel, what was paid, the day of delivery in March, and the refund.
REFUNDS = [
    (Parcel(2, 300), 520, 5, 0),
    (Parcel(2, 300), 520, 6, 0),
    (Parcel(2, 300), 520, 9, 52),
    (Parcel(1, 300), 390, 9, 0),
    (Parcel(1, 300), 390, 10, 78),
    (Parcel(2, 300), 520, 27, 260),
    (Parcel(3, 300), 875, 9, 0),
    (Parcel(3, 300), 875, 12, 262),
    (Parcel(2, 300, LONG), 1120, 10, 104),
    (Parcel(3, 300, express=True), 1312, 9, 1312),
    (Parcel(1, 300, LONG, express=True), 1185, 9, 585),
    (Parcel(1, 300, express=True), 585, 7, 0),
]


class Check(unittest.TestCase):
    def test_refunds(self):
        for parcel, paid, day, refund in REFUNDS:
            self.assertEqual(refund_cents(parcel, paid, FRIDAY, date(2026, 3, day)), refund)
