"""Drive the engine with no server, as a client and a provider would."""

import json
from datetime import date

from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.engine import Engine
from thinwire.pipeline.ledger import Ledger
from thinwire.pipeline.options import Context, Options
from thinwire.pipeline.prices import PriceList
from thinwire.pipeline.tokens import count_tokens
from thinwire.pipeline.usage import Reply, Usage
from thinwire.stages.calls import Call
from thinwire.stages.contract import Block

PRICES = PriceList(date(2026, 12, 1))
RECALL_FOLDER = "/state/recall/project"


class Wire:
    """An engine with a clock. `send` returns the outcome, whose `body` went upstream."""

    def __init__(self, store=None, stages=(), **options):
        self.engine = Engine(Options(**options), Ledger(store), PRICES, *stages)
        self.now = 1_000_000.0

    def send(self, conversation, after=10, path=None, reply=None, **context):
        self.now += after
        body, route = conversation.body(), route_of(path or conversation.path)
        outcome = self.engine.optimize(body, route, Context(now=self.now, **context))
        reply = reply or Reply(200, Usage(cache_write=len(outcome.body) // 4))
        self.engine.accountant.settle(outcome.trace, outcome.pending, reply)
        return outcome


def stage_of(outcome, name):
    return next(stage for stage in outcome.trace.stages if stage.name == name)


def history_of(body):
    """The history as a provider's cache sees it: without marks, and with text in blocks."""

    def plain(value):
        if isinstance(value, list):
            return [plain(item) for item in value]
        if not isinstance(value, dict):
            return value
        kept = {key: plain(item) for key, item in value.items() if key != "cache_control"}
        if isinstance(kept.get("content"), str):
            kept["content"] = [{"type": "text", "text": kept["content"]}]
        return kept

    request = json.loads(body)
    return plain(request.get("messages") or request["input"])


def extends(later, earlier):
    before = history_of(earlier)
    return history_of(later)[: len(before)] == before


def block(text, command="make", tool="Bash", **fields):
    arguments = {"command": command} if tool == "Bash" else {"file_path": command}
    return Block(text, Call("call", tool, arguments), count_tokens, **fields)
