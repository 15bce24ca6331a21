"""Programs' traffic, sent through the engine and direct, each to a cache of its own."""

import json
from random import Random

from tests.support.agent import PRICES
from thinwire.corpus.simulation.cache import Scale, SimulatedCache
from thinwire.pipeline.dialects import ANTHROPIC, route_of
from thinwire.pipeline.engine import Engine
from thinwire.pipeline.ledger.ledger import Ledger
from thinwire.pipeline.options import Context, Options
from thinwire.pipeline.request.reading import RequestReader

MODEL = "claude-opus-5-5"
_WORDS = ["crate", "shelf", "order", "pear", "left", "north", "sold", "held", "late", "full"]


def prose(name, words=3000):
    """Lines of text that depend on the name alone."""
    chosen = Random(str(name)).choices(_WORDS, k=words)
    return "\n".join(" ".join(chosen[at : at + 12]) for at in range(0, words, 12))


def text(value, **more):
    return {"type": "text", "text": value} | more


def user(*texts):
    return {"role": "user", "content": [text(each) for each in texts]}


def ask(*messages, **fields):
    return {"model": MODEL, "max_tokens": 100, **fields, "messages": list(messages)}


class Traffic:
    def __init__(self, store=None, **options):
        self.now, self.traces, self.direct = 1000.0, [], []
        self._store, self._options = store, Options(**options)
        self._caches = SimulatedCache(), SimulatedCache()
        self.restart()

    def restart(self):
        self.engine = Engine(self._options, Ledger(self._store, f"at {self.now}"), PRICES)

    def send(self, request, after=5, **context):
        """Returns the request as it went upstream."""
        self.now += after
        body, context = json.dumps(request).encode(), Context(now=self.now, **context)
        exchange = self.engine.optimize(body, route_of("/v1/messages"), context)
        ours, direct = map(self._answer, self._caches, (exchange.body, body))
        self.traces.append(exchange.finish(ours))
        self.direct.append(PRICES.model(MODEL).usd(direct.usage))
        assert not self.traces[-1].warnings
        return json.loads(exchange.body)

    def saved(self, last=0):
        """Percent, of all requests or of the last ones."""
        ours = sum(trace.cost_usd for trace in self.traces[-last:])
        return 100 * (1 - ours / sum(self.direct[-last:]))

    @property
    def claimed(self):
        ours = sum(trace.cost_usd for trace in self.traces)
        return 100 * (1 - ours / sum(trace.direct_cost_usd for trace in self.traces))

    def _answer(self, cache, body):
        request = RequestReader().read(body, ANTHROPIC, "")
        return cache.answer(request, PRICES.model(MODEL), self.now, Scale(), output=20)
