"""Audit one request by difference: count it with each item, and without."""

import json
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from ....pipeline.dialects import dialect_of
from ....pipeline.dialects.contract import as_object
from ....pipeline.prices import PriceList
from ....pipeline.request.reading import RequestReader
from ....pipeline.survey.pieces import Bucket, Piece, ToolDefinition, server_of
from ....pipeline.survey.survey import Survey, survey_of
from ....pipeline.wire.spans import Unreadable
from ....store.config.settings import Settings
from ....store.errors import UserError
from ..catalogue import matches_any
from ..token_cost import ASSUMED_TURNS, TokenPrice
from .counting import LocalCounter, ProviderCounter, TokenCounter, Uncounted, Variation
from .exact import asking
from .report import (
    Additivity,
    AuditReport,
    AuditRow,
    BucketRow,
    Figure,
    Finding,
    ToolRow,
    conclude,
    switched_off,
    uncached_instructions,
    unmeasurable,
)

ESTIMATE = (
    "Token counts are local estimates in o200k_base. The provider's tokenizer and framing differ,"
    " and Anthropic's models count considerably more."
)
HOSTED = "the provider holds its definition"
UNDEFINED = "the request names deferred tools without defining them"
SKIPPED = "left out by --skip"
NO_CALLS_YET = "The model has had no turn yet, so it is not known which tools it calls."
_TOLERANCE = 0.02
_TOKENS_PER_CUT = 2  # words can merge, or part, where a text is cut
_KEPT_FOR_CHECKS = 6  # calls: one for each bucket's additivity, and the search tool's second
MAX_CALLS = 60


def audit_request(
    survey: Survey,
    counter: TokenCounter,
    price: TokenPrice,
    source: str,
    skip: Collection[str] = (),
) -> AuditReport:
    """Raises `Uncounted` if the request itself can't be counted."""
    price = replace(price, ratio=1) if counter.is_exact else price
    return _Audit(survey, counter, price, skip, counter.count(Variation())).report(source)


@dataclass(slots=True)
class _Audit:
    survey: Survey
    counter: TokenCounter
    price: TokenPrice
    skip: Collection[str]
    total: int
    items: dict[Bucket, dict[str, list[Piece]]] = field(default_factory=dict)
    figures: dict[tuple[Bucket, str], Figure] = field(default_factory=dict)

    def report(self, source: str) -> AuditReport:
        self.items = {bucket: self.survey.items(bucket) for bucket in Bucket}
        # The order matters under a bound on calls: buckets, then servers, then the largest items.
        wholes = {bucket: self._whole(bucket) for bucket in Bucket}
        names = {tool.server for tool in self.survey.tools.values()} - {""}
        servers = [self._server_row(name) for name in sorted(names)]
        owned = [(b, name, p) for b, items in self.items.items() for name, p in items.items()]
        for bucket, name, pieces in sorted(owned, key=lambda item: _order(*item)):
            self.figures[bucket, name] = self._item(bucket, name, pieces)
        buckets = [self._bucket_row(bucket, figure) for bucket, figure in wholes.items()]
        loaded = [piece for piece in self.survey.pieces if piece.bucket is not Bucket.DEFERRED]
        costs = [row.cost_usd for row in buckets if row.ledger == "loaded"]
        report = AuditReport(
            source=source,
            model=self.price.model.name or None,
            method="provider" if self.counter.is_exact else "estimate",
            total_tokens=self.total,
            turns=self.price.turns,
            cost_usd=self.price.cost(self.total, loaded)
            if None in costs
            else sum(cost or 0 for cost in costs),
            cost_reason=None if self.price.model.rates else "the model's prices are unknown",
            buckets=buckets,
            tools=[self._tool_row(tool) for tool in self.survey.tools.values()],
            servers=servers,
        )
        report.add_caveats(*self._caveats(report))
        report.findings += self._uncached()
        return report

    def _difference(
        self, bucket: Bucket, pieces: Iterable[Piece], reserved: int = _KEPT_FOR_CHECKS
    ) -> Figure:
        """A deferred piece is measured by loading it, and any other by removing it."""
        chosen = frozenset(pieces)
        if bucket is Bucket.DEFERRED:
            loading = Variation(loading=chosen)
            return _figure(lambda: self.counter.count(loading, reserved) - self.total)
        if bucket is Bucket.TOOLS and any(p.item == self.survey.search_tool for p in chosen):
            # Its own size is measured with no deferred tool there for its removal to load.
            deferred = frozenset(self.survey.of_bucket(Bucket.DEFERRED))
            before, after = Variation(deferred), Variation(deferred | chosen)
        else:
            before, after = Variation(), Variation(chosen)
        return _figure(
            lambda: self.counter.count(before, reserved) - self.counter.count(after, reserved)
        )

    def _whole(self, bucket: Bucket) -> Figure:
        pieces = self.survey.of_bucket(bucket)
        if bucket is Bucket.TOOLS:  # a provider refuses a request whose tools are all deferred
            without = Variation(frozenset(pieces + self.survey.of_bucket(Bucket.DEFERRED)))
            figure = _figure(lambda: self.total - self.counter.count(without))
        else:
            figure = self._difference(bucket, pieces, reserved=0)
        return figure.as_floor(self._left_out(bucket, self.survey.tools.values()))

    def _left_out(self, bucket: Bucket, tools: Collection[ToolDefinition]) -> str | None:
        """What keeps a count from being whole."""
        is_local = not self.counter.is_exact
        if bucket is Bucket.DEFERRED and not all(tool.is_defined for tool in tools):
            return UNDEFINED
        hosted = [t.name for t in tools if t.is_hosted and t.name in self.items[bucket]]
        if hosted and is_local:
            return f"the provider holds the definition of {', '.join(hosted)}"
        if bucket is Bucket.HISTORY and is_local:
            if self.survey.request.traits.server_holds_history:
                return "the provider holds the earlier turns"
            if count := self.survey.opaque:
                return f"{count} blocks of reasoning, images or files have no text to count"
        return None

    def _item(self, bucket: Bucket, name: str, pieces: list[Piece]) -> Figure:
        tool = self.survey.tools.get(name) if bucket in (Bucket.TOOLS, Bucket.DEFERRED) else None
        if matches_any(name, self.skip):
            return switched_off(SKIPPED)
        if tool and tool.is_hosted and not self.counter.is_exact:
            return unmeasurable(f"{HOSTED}; --exact can count it")
        return self._difference(bucket, pieces)

    def _row(self, name: str, figure: Figure, pieces: Collection[Piece]) -> dict[str, object]:
        cost = self.price.cost(figure.tokens, pieces)
        return figure.model_dump() | {"name": name, "cost_usd": cost}

    def _bucket_row(self, bucket: Bucket, figure: Figure) -> BucketRow:
        row = self._row(bucket.value, figure, self.survey.of_bucket(bucket))
        is_deferred = bucket is Bucket.DEFERRED
        if is_deferred and row["cost_usd"]:  # they cost nothing until a search loads them
            row["cost_usd"] = 0
        items = [
            AuditRow.model_validate(self._row(name, self.figures[bucket, name], pieces))
            for name, pieces in self.items[bucket].items()
            if name not in self.survey.tools or bucket not in (Bucket.TOOLS, Bucket.DEFERRED)
        ]
        return BucketRow.model_validate(
            row
            | {"additivity": self._additivity(bucket), "items": items}
            | {"ledger": "deferred" if is_deferred else "loaded"}
        )

    def _additivity(self, bucket: Bucket) -> Additivity:
        items = self.items[bucket]
        if not items:
            return Additivity(reason="the request has no item in this bucket")
        sizes = {
            name: tokens
            for name in items
            if (tokens := self.figures[bucket, name].tokens) is not None
            and name != self.survey.search_tool
        }
        if len(sizes) < 2:
            return Additivity(reason="fewer than two of its items were measured")
        # An empty bucket loses the provider's framing too, which belongs to no item.
        if len(sizes) == len(items) and bucket is not Bucket.HISTORY:
            del sizes[min(sizes, key=sizes.__getitem__)]
            if len(sizes) < 2:
                return Additivity(reason="removing its two items together would empty it")
        pieces = [piece for name in sizes for piece in items[name]]
        together = self._difference(bucket, pieces, reserved=0)
        if together.tokens is None:
            return Additivity(reason=together.reason)
        tolerance = max(round(abs(together.tokens) * _TOLERANCE), _TOKENS_PER_CUT * len(sizes))
        return Additivity(
            holds=abs(sum(sizes.values()) - together.tokens) <= tolerance,
            one_by_one=sum(sizes.values()),
            together=together.tokens,
            tolerance=tolerance,
        )

    def _tool_row(self, tool: ToolDefinition) -> ToolRow:
        figure = self.figures.get((Bucket.TOOLS, tool.name), Figure(tokens=0))
        deferred = self.figures.get((Bucket.DEFERRED, tool.name))
        called = self.survey.called
        was_called = tool.name in called or tool.call_name in called
        return ToolRow.model_validate(
            self._row(tool.name, figure, self.items[Bucket.TOOLS].get(tool.name, ()))
            | {
                "server": tool.server or None,
                "deferred": deferred if tool.is_defined else unmeasurable(UNDEFINED),
                "called": was_called if self.survey.request.replies else None,
            }
        )

    def _server_row(self, name: str) -> ToolRow:
        tools = [tool for tool in self.survey.tools.values() if tool.server == name]
        pieces, figures = {}, {}
        for bucket in (Bucket.TOOLS, Bucket.DEFERRED):
            pieces[bucket] = [p for p in self.survey.of_bucket(bucket) if p.server == name]
            if matches_any(name, self.skip):
                figures[bucket] = switched_off(SKIPPED)
                continue
            figure = self._difference(bucket, pieces[bucket])
            figures[bucket] = figure.as_floor(self._left_out(bucket, tools))
        defers = pieces[Bucket.DEFERRED] or not all(tool.is_defined for tool in tools)
        called = self.survey.called
        was_called = name in map(server_of, called) or any(t.call_name in called for t in tools)
        return ToolRow.model_validate(
            self._row(name, figures[Bucket.TOOLS], pieces[Bucket.TOOLS])
            | {
                "deferred": figures[Bucket.DEFERRED] if defers else None,
                "called": was_called if self.survey.request.replies else None,
            }
        )

    def _uncached(self) -> Iterable[Finding]:
        pieces = [piece for piece in self.survey.pieces if piece.in_instructions]
        if self.price.instructions_uncached and pieces:
            owners = {(piece.bucket, piece.item) for piece in pieces}
            tokens = sum(self.figures[owner].tokens or 0 for owner in owners)
            extra = tokens * (self.price.rate(uncached=True) - self.price.rate())
            yield uncached_instructions(self.price.model.name, tokens, max(0, extra))

    def _caveats(self, report: AuditReport) -> Iterable[str]:
        price, replies = self.price, self.survey.request.replies
        if not self.counter.is_exact:
            yield ESTIMATE
        if price.ratio != 1:
            yield f"Costs allow for that, with {price.ratio} of this model's tokens for each."
        if price.model.rates is None:
            yield f"No costs: the prices of {price.model.name or 'an unnamed model'} are unknown."
        else:
            assumed = ", which is an assumption" * (not replies and price.turns == ASSUMED_TURNS)
            cache = "a cache that stays warm" if price.is_cached else "no cache, as it sets no mark"
            turns = f"{price.turns} turn{'s' * (price.turns != 1)}{assumed}"
            yield f"Costs are estimates of this request's input over {turns}, with {cache}."
        if not replies and self.survey.tools:
            yield NO_CALLS_YET
        for row in report.buckets:
            if (check := row.additivity).holds is False:
                yield (
                    f"{row.name}: its items do not add up. One by one they come to"
                    f" {check.one_by_one:,} tokens, and together to {check.together:,}."
                )
        counts = [row.tokens for row in report.buckets if row.ledger == "loaded"]
        rest = self.total - sum(count or 0 for count in counts)
        if None not in counts and abs(rest) > max(self.total * _TOLERANCE, _KEPT_FOR_CHECKS):
            yield f"The buckets differ from the total by {rest:,} tokens of the provider's framing."


def _figure(difference: Callable[[], int]) -> Figure:
    try:
        return Figure(tokens=difference())
    except Uncounted as reason:
        return unmeasurable(str(reason))


def _order(bucket: Bucket, name: str, pieces: list[Piece]) -> tuple[bool, int, str]:
    """Only the provider can count what has no text here, so that goes first too."""
    length = sum(piece.length for piece in pieces)
    return bucket is Bucket.DEFERRED, -length if length else -(2**40), name


@dataclass(frozen=True)
class Auditor:
    """Audits requests with the options that the user gave."""

    settings: Settings
    model: str | None = None  # in place of the request's
    turns: int | None = None
    skip: tuple[str, ...] = ()  # shell-style patterns, like the next
    only_levers: tuple[str, ...] = ()
    exact: bool = False
    max_calls: int = MAX_CALLS
    tell: Callable[[str], None] = field(default=lambda _: None)  # what is about to happen

    def price(self, survey: Survey, model_in_path: str = "") -> TokenPrice:
        name = self.model or survey.request.model or model_in_path
        return TokenPrice.of(survey.request, self._prices.model(name), self.turns)

    def audit(self, survey: Survey, price: TokenPrice, source: str, betas: str = "") -> AuditReport:
        if not self.exact:
            return audit_request(survey, LocalCounter(survey), price, source, self.skip)
        dialect, model = survey.request.dialect, price.model.name
        with asking(dialect, model, self.settings, os.environ, betas) as (ask, origin):
            self.tell(
                f"Sending the request to {origin} to be counted, at most {self.max_calls} times."
            )
            counter = ProviderCounter(survey, ask, self.max_calls)
            try:
                report = audit_request(survey, counter, price, source, self.skip)
            except Uncounted as reason:
                raise UserError(f"{origin} did not count the request: {reason}") from None
        report.counting_calls = counter.calls
        report.add_caveats(
            f"Counted by {origin} in {counter.calls} calls, of at most {self.max_calls}"
            " (--max-calls). A provider's count can differ slightly from what it bills."
        )
        return report

    @cached_property
    def _prices(self) -> PriceList:
        return self.settings.prices()


def audit_file(data: bytes, name: str, auditor: Auditor) -> AuditReport:
    try:
        # PowerShell writes a byte-order mark, and sometimes UTF-16.
        text = data.decode(json.detect_encoding(data))
        dialect = dialect_of(as_object(json.loads(text)))
        if dialect is None:
            raise Unreadable('it is no request, which has "messages", "input" or "contents"')
        request = RequestReader().read(text.encode(), dialect, "")
    except Unreadable as error:
        raise UserError(f"cannot audit {name}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"cannot audit {name}: it is not JSON ({error})") from None
    survey = survey_of(request)
    return conclude(auditor.audit(survey, auditor.price(survey), name))
