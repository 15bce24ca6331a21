"""Check that planning the cache takes no longer, and little memory, as prefixes pile up.

    python benchmarks/planner.py [--prefixes 1000]

It sends that many distinct prompts through an engine with a SQLite ledger, and then nine times as
many more. After each round it times new prompts and an agent's turns, in CPU time. It exits with 1
if a turn has slowed by half, or if the planner's branches take more than their budget.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from datetime import date
from itertools import count, islice
from pathlib import Path

from thinwire.pipeline.cache.memory import BUDGET
from thinwire.pipeline.dialects import ANTHROPIC, Route
from thinwire.pipeline.engine import Engine
from thinwire.pipeline.ledger.ledger import Ledger
from thinwire.pipeline.options import Context, Options
from thinwire.pipeline.prices import PriceList
from thinwire.pipeline.usage import Reply, Usage
from thinwire.store.sqlite_ledger import SqliteLedger

TIMED = 150
MOST_SLOWING = 1.5
RULES = "Follow the house rules for every change. " * 80
Messages = list[dict[str, object]]


def said(role: str, *texts: str) -> dict[str, object]:
    return {"role": role, "content": [{"type": "text", "text": text} for text in texts]}


def size_of(value: object, seen: set[int]) -> int:
    """Bytes, of the object and all that it holds."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    held: Iterable[object] = value if isinstance(value, list | tuple | set) else ()
    if isinstance(value, dict):
        held = [*value, *value.values()]
    elif hasattr(value, "model_fields_set"):
        held = [vars(value), value.model_fields_set]
    return sys.getsizeof(value) + sum(size_of(each, seen) for each in held)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--prefixes", type=int, default=1000)
    first, clock = parser.parse_args().prefixes, count()
    prompts = ([said("user", f"Document {n}. {RULES}", "Sum it up.")] for n in count())
    with tempfile.TemporaryDirectory() as folder:
        store = SqliteLedger(Path(folder, "ledger.db"))
        engine = Engine(Options(), Ledger(store), PriceList(date.today()))

        def send(messages: Messages) -> float:
            body = json.dumps({"model": "claude-opus-5-5", "system": RULES, "messages": messages})
            start, context = time.process_time(), Context(now=next(clock) / 10)
            exchange = engine.optimize(body.encode(), Route(ANTHROPIC, generates=True), context)
            exchange.finish(Reply(200, Usage(cache_read=800, input=800)))
            return (time.process_time() - start) * 1000

        rows = []
        for total, more in ((first, first), (10 * first, 9 * first)):
            for messages in islice(prompts, more):
                send(messages)
            new, history = statistics.median(map(send, islice(prompts, TIMED))), next(prompts)
            turns = []
            for step in range(TIMED):
                turns.append(send(history))
                history = [*history, said("assistant", "Done."), said("user", f"Step {step}.")]
            held = size_of(engine.planner.memory.branches.values(), set())
            rows.append((new, statistics.median(turns), held))
            figures = f"a new one {new:.2f} ms, a turn {rows[-1][1]:.2f} ms"
            print(f"{total:,} prompts: {figures}, branches {held / 2**20:.1f} MiB")
        store.close()
    (new, turn, _), (later_new, later_turn, held) = rows
    return int(max(later_new / new, later_turn / turn) > MOST_SLOWING or held > BUDGET)


if __name__ == "__main__":
    sys.exit(main())
