import unittest

from depot.parcels import Parcel
from depot.rates import total_cents

PRINTED_TARIFF = {1: (390, 40), 2: (520, 65), 3: (875, 110)}


class Rates(unittest.TestCase):
    def test_a_full_step_is_one_step(self):
        self.assertEqual(total_cents(Parcel(1, 500)), 390)

    def test_a_bulky_parcel_pays_for_its_volume(self):
        self.assertEqual(total_cents(Parcel(1, 300, (30, 20, 11))), 470)

    def test_express(self):
        self.assertEqual(total_cents(Parcel(3, 300, express=True)), 1312)

    def test_a_long_parcel(self):
        self.assertEqual(total_cents(Parcel(1, 300, (130, 3, 3))), 990)

    def test_a_long_express_parcel(self):
        self.assertEqual(total_cents(Parcel(1, 300, (130, 3, 3), express=True)), 1185)


def add_test(zone, grams, cents):
    def test(self):
        self.assertEqual(total_cents(Parcel(zone, grams)), cents)

    setattr(Rates, f"test_zone_{zone}_at_{grams}_grams", test)


for zone, (first, further) in PRINTED_TARIFF.items():
    for step in range(60):
        add_test(zone, 500 * step + 250, first + step * further)
