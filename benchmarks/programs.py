"""What thinwire saves programs on an API key, simulated on the traffic in corpus/programs.py.

    python benchmarks/programs.py [--requests 100] [--seeds 3] [--split-text]

Each program meets a new thinwire, so its figure includes the cost of learning. `fixed marks` is
what a 5-minute mark after the system prompt and another at the end would save without thinwire.
"""

import argparse
from dataclasses import replace
from datetime import date
from statistics import mean

from thinwire.corpus.assumptions import Assumptions
from thinwire.corpus.programs import PROGRAMS, traffic_of
from thinwire.corpus.recordings import read_recordings
from thinwire.corpus.replay import replay
from thinwire.pipeline.options import Options
from thinwire.stages.history import SHORT_MARK


def savings(name: str, requests: int, seed: int, options: Options) -> tuple[float, float]:
    """In percent of the direct bill: through thinwire, and with fixed marks."""
    assumed = Assumptions(date.today(), options)
    with read_recordings([], made=[traffic_of(name, requests, seed)]) as recordings:
        (bill,), (fixed,) = replay(recordings, [assumed, replace(assumed, lifetime=SHORT_MARK)])
    direct = bill.direct.cost_usd
    return 100 * (1 - bill.sent.cost_usd / direct), 100 * (1 - fixed.direct.cost_usd / direct)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--requests", type=int, default=100, help="of each program")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split-text", action="store_true")
    parser.add_argument("--only", default="", metavar="WORDS", help="in a program's name")
    chosen = parser.parse_args()
    options = Options(splits_text=chosen.split_text)
    print(f"{'percent of the bill saved':<28}{'mean':>8}{'worst seed':>12}{'fixed marks':>13}")
    for name in (name for name in PROGRAMS if chosen.only in name):
        runs = [savings(name, chosen.requests, seed, options) for seed in range(chosen.seeds)]
        ours, fixed = zip(*runs, strict=True)
        others = f"{mean(fixed):.1f}" if PROGRAMS[name][0] == "anthropic" else "-"
        print(f"{name:<28}{mean(ours):>8.1f}{min(ours):>12.1f}{others:>13}", flush=True)


if __name__ == "__main__":
    main()
