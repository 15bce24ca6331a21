"""A stand-in for the counters, which gives the same manifest every night."""

import random

SCALES = ["{grams} g"] * 150 + ["{kilos}kg"] * 100 + ["{kilos}"] * 49 + ["{grams} G"]


def manifest(parcels):
    chance = random.Random(7)

    def pick(options):
        return options[int(chance.random() * len(options))]

    for number in range(1, parcels + 1):
        grams = pick(range(210, 9000, 20))
        weight = pick(SCALES).format(grams=grams, kilos=grams / 1000)
        size = "x".join(str(pick(range(8, 30))) for _ in range(3))
        yield f"{number};{pick([1, 2, 3])};{weight};{size};{pick(['standard'] * 4 + ['express'])}"
