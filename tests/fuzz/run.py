"""Fuzz one check. It needs `pip install atheris`, which has wheels for Linux.

python -m tests.fuzz.run index|splice|stages|tap FOLDER [-max_total_time=180]

FOLDER keeps the corpus between runs, and any input that fails. Add that to test_fuzz.py.
"""

import json
import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["thinwire"]):
    from tests.fuzz.checks import CHECKS
    from tests.fuzz.seeds import SEEDS

_ODD_VALUES = (None, True, 0, -1, 1.5, 10**30, "", " ", "\ud800", "é", "{", [], {}, [[]], [{}])


def mutate(data, max_size, seed):
    """Changing bytes seldom leaves JSON valid, so half the time a whole value is changed."""
    chance = random.Random(seed)
    try:
        root = [json.loads(data[1:])]
    except (ValueError, RecursionError):
        root = None
    if root is None or chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    places = list(_places(root))
    (holder, key), (other, other_key) = chance.choice(places), chance.choice(places)
    value = json.loads(json.dumps(chance.choice([other[other_key], chance.choice(_ODD_VALUES)])))
    match chance.randrange(4):
        case 0 if holder is not root:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.insert(key, value)
        case 1:
            holder[str(other_key)] = value
        case _:
            holder[key] = value
    text = json.dumps(root[0], ensure_ascii=False, separators=(",", ":"))
    return (data[:1] + text.encode(errors="backslashreplace"))[:max_size]


def _places(root):
    holders = [root]
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                holders.append(holder[key])


def main(name, folder, *flags):
    corpus = Path(folder) / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[name]):
        (corpus / f"seed-{number}").write_bytes(seed)
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={corpus}-", "-timeout=20", *flags]
    atheris.Setup(arguments, CHECKS[name], custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in CHECKS:
        sys.exit(__doc__)
    main(*sys.argv[1:])
