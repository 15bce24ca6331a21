import unittest

from depot.parcels import Parcel
from depot.rates import total_cents


class Check(unittest.TestCase):
    def test_steps(self):
        found = [total_cents(Parcel(2, grams)) for grams in (1, 500, 501, 1000, 1001, 30000)]
        self.assertEqual(found, [520, 520, 585, 585, 650, 4355])

    def test_handling(self):
        self.assertEqual(total_cents(Parcel(3, 700, (121, 2, 2), express=True)), 2077)
        self.assertEqual(total_cents(Parcel(3, 700, (121, 2, 2))), 1585)
        self.assertEqual(total_cents(Parcel(3, 700, (120, 2, 2), express=True)), 1477)
