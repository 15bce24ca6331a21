"""Prices the day's manifest: `python3 nightly.py [PARCELS]`."""

import sys

from depot.counters import manifest
from depot.manifest import read_line
from depot.rates import total_cents

count, takings = int(sys.argv[1]) if sys.argv[1:] else 500, 0
for parcel in map(read_line, manifest(count)):
    takings += (cents := total_cents(parcel))
    print(f"INFO priced parcel {parcel.number} zone={parcel.zone} grams={parcel.grams} {cents=}")
print(f"Done. The takings for {count} parcels are {takings / 100:.2f}.")
