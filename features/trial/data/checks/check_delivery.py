import unittest
from datetime import datetime

from depot.delivery import due_on
from depot.parcels import Parcel

DUE = {
    "2026-03-06 18:30": "2026-03-11",
    "2026-03-06 16:59": "2026-03-10",
    "2026-03-03 17:00": "2026-03-06",
    "2026-03-07 10:00": "2026-03-11",
    "2026-04-30 19:00": "2026-05-06",
}


class Check(unittest.TestCase):
    def test_due_dates(self):
        for handed_in, due in DUE.items():
            self.assertEqual(str(due_on(Parcel(1, 300), datetime.fromisoformat(handed_in))), due)
