"""Drive the engine with no server, as a client and a provider would."""

import json
from datetime import date

from tests.support.conversation import Conversation
from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.engine import Engine
from thinwire.pipeline.ledger.ledger import Ledger
from thinwire.pipeline.ledger.store import MemoryStore, StoreError
from thinwire.pipeline.options import Context, Options
from thinwire.pipeline.prices import PriceList
from thinwire.pipeline.tokens import count_tokens
from thinwire.pipeline.usage import Reply, Usage
from thinwire.stages.contract import BlockInput
from thinwire.stages.tools.calls import Call

PRICES = PriceList(date(2026, 12, 1))
RECALL_FOLDER = "/state/recall/project"


class Wire:
    """An engine with a clock. `send` returns the outcome, whose `body` went upstream."""

    def __init__(self, store=None, stages=(), **options):
        self.engine = Engine(Options(**options), Ledger(store), PRICES, *stages)
        self.now = 1_000_000.0
        self._cached = {}

    def send(self, conversation, after=10, path=None, reply=None, **context):
        self.now += after
        body, route = conversation.body(), route_of(path or conversation.path)
        outcome = self.engine.optimize(body, route, Context(now=self.now, **context))
        reply = reply or Reply(200, self._usage(outcome))
        outcome.finish(reply)
        return outcome

    def _usage(self, outcome):
        """As from a cache that holds each conversation's last request for its lifetime."""
        tokens, sent = len(outcome.body) // 4, outcome.sent
        is_warm = sent and sent.likely_cause.by != "expiry"
        read = min(tokens, self._cached.get(outcome.trace.conversation, 0)) if is_warm else 0
        self._cached[outcome.trace.conversation] = tokens
        long = tokens - read if sent and sent.state.lifetime == 3600 else 0
        return Usage(cache_read=read, cache_write=tokens - read, cache_write_long=long)


class FlakyStore(MemoryStore):
    writable = readable = True

    def commit(self, batch):
        if not self.writable:
            raise StoreError("disk full")
        return super().commit(batch)

    def facts(self, user, names):
        if not self.readable:
            raise StoreError("gone")
        return super().facts(user, names)


def taught(pause, mark="5m", turns=4, path=None, **options):
    """A gateway that has seen a caller's conversations, each with pauses of this length."""
    wire = Wire(**options)
    for n in range(4):
        conversation = Conversation(prompt=f"{n} " + "Follow the house rules. " * 200, mark=mark)
        if path:  # which names the model
            del conversation.fields["model"]
        wire.send(conversation, 86_400, path)
        for _ in range(turns):
            wire.send(conversation.chat(), pause, path)
    return wire


def lifetimes(body):
    """Of the cache marks, in the order in which the provider reads them."""
    request = json.loads(body)
    contents = [request.get("system"), *(m["content"] for m in request.get("messages", ()))]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    holders = [*request["tools"], *blocks, request]
    return [h["cache_control"].get("ttl", "5m") for h in holders if "cache_control" in h]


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
    return BlockInput(text, Call("call", tool, arguments), count_tokens, **fields)
