"""Send a live check's requests to a real provider, and keep them within a budget."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass

import aiohttp
from multidict import CIMultiDict

from ...gateway.headers import add_betas
from ...gateway.refusal import Refusal
from ...gateway.routing import Destination
from ...gateway.upstream import Upstream, cause_of
from ...pipeline.accounting.suspension import REFUSALS
from ...pipeline.dialects import Route
from ...pipeline.dialects.tap import Tap
from ...pipeline.prices import Model
from ...pipeline.usage import Reply, Usage
from ...pipeline.wire.spans import Json
from .sample import MAX_OUTPUT

BUDGET_USD = 0.75
_SECONDS = 180
_LEAST_BYTES_PER_TOKEN = 2


class NotChecked(Exception):
    """Nothing can be said of a rule. The message says why, in thinwire's own words."""


class Refused(Exception):
    """The provider found a request invalid. Its words may name the account, so none are kept."""

    def __init__(self, status: int) -> None:
        super().__init__(f"the provider answered {status}")


@dataclass(frozen=True, slots=True)
class Answer:
    reply: Reply
    usage: Usage
    document: Json


@dataclass(slots=True)
class Sender:
    upstream: Upstream
    target: Destination
    route: Route
    headers: CIMultiDict[str]
    model: Model
    spent_usd: float = 0
    requests: int = 0

    async def ask(self, body: bytes, betas: Sequence[str] = ()) -> Answer:
        """Raises `Refused` or `NotChecked` for anything but an answer with its usage."""
        most = len(body) // _LEAST_BYTES_PER_TOKEN
        worst = Usage(cache_write=most, cache_write_long=most, output=MAX_OUTPUT)
        if self.spent_usd + self._price(worst) > BUDGET_USD:
            raise NotChecked(f"the next request could have passed the limit of ${BUDGET_USD}")
        status, content_type, data = await self._send(body, betas)
        if status in REFUSALS:
            raise Refused(status)
        if status != 200:
            hint = ", so it does not accept the key" if status in (401, 403) else ""
            raise NotChecked(f"the provider answered {status}{hint}")
        tap = Tap(self.route.dialect, status, content_type, "")
        tap.feed(data)
        reply = tap.finish()
        self.spent_usd += self._price(reply.usage or worst)
        if reply.usage is None:
            raise NotChecked("the provider's reply reported no usage")
        is_whole = "event-stream" not in content_type
        return Answer(reply, reply.usage, json.loads(data) if is_whole else {})

    async def _send(self, body: bytes, betas: Sequence[str]) -> tuple[int, str, bytes]:
        headers = self.headers.copy()
        add_betas(headers, tuple(betas))
        self.requests += 1
        try:
            async with asyncio.timeout(_SECONDS):
                async with await self.upstream.send(
                    "POST", self.target.url, headers, body
                ) as reply:
                    return reply.status, reply.content_type, await reply.read()
        except (Refusal, aiohttp.ClientError, TimeoutError) as error:
            cause = cause_of(error.__cause__ or error if isinstance(error, Refusal) else error)
            raise NotChecked(f"no answer from the provider: {cause}") from None

    def _price(self, usage: Usage) -> float:
        cost = self.model.cost(usage)
        return cost.total if cost else 0
