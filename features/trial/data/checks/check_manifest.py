import unittest

from depot.manifest import read_line


class Check(unittest.TestCase):
    def test_units(self):
        for weight in ("1250 G", "1250G", "1250 g", "1.25kg", "1.25 KG", "1.25"):
            self.assertEqual(read_line(f"1;1;{weight};10x10x10;standard").grams, 1250, weight)
