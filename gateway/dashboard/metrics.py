"""Prometheus metrics of the requests that this process has finished, and of its store."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.metrics_core import Metric

from ...pipeline.charges import TIERS
from ...pipeline.trace import Trace
from ...store.trace_tables import savings
from ..team.budgets import Budget

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_MAX_MODELS = 100  # a client chooses the name, and each one costs memory here and in Prometheus
_ENGINE_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
_REQUEST_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._models: set[str] = set()
        self._rendering = threading.Lock()
        counter, gauge = self._counter, self._gauge
        self._requests = counter("requests", "Finished requests.", "kind", "outcome", "status")
        self._bytes = counter("request_bytes", "Request bodies, decompressed.", "direction")
        self._tokens = counter("tokens", "Tokens that the provider reported.", "model", "tier")
        self._cost = counter("cost_usd", "Billed money and plan use together.", "model", "tier")
        self._billed = counter("billed_usd", "The part of the cost that is real money.", "model")
        self._plan = counter("plan_usd", "The part that a subscription covered.", "model")
        self._limit = gauge("budget_limit_usd", "Each budget.", "scope", "project")
        self._left = gauge("budget_left_usd", "What all replicas have left.", "scope", "project")
        self._direct = counter("direct_cost_usd", "Estimated cost without thinwire.", "model")
        self._misses = counter("cache_misses", "Requests that missed the cache.", "by")
        self._miss_cost = counter("cache_miss_cost_usd", "What those misses added.", "by")
        self._recalls = counter("recalls", "Withheld texts that the agent asked back.")
        self._pruned = counter("pruned_results", "Old tool results that were pruned.")
        self._warnings = counter("warnings", "Warnings in traces.")
        # These two are no counters, since recalls and late costs take something off.
        self._saved = gauge("tokens_saved", "Estimated tokens left out of prompts.", "stage")
        self._estimated = gauge("estimated_usd", "What budgets count for unknown costs.")
        self._store_up = gauge("store_up", "1 if the store takes writes.")
        self._engine = self._seconds("engine", "Time spent optimising.", _ENGINE_BUCKETS)
        self._whole = self._seconds("request", "Time to the end of the reply.", _REQUEST_BUCKETS)

    def observe(self, trace: Trace) -> None:
        user = trace.user
        self._requests.labels(user, trace.kind, trace.outcome, trace.status or "none").inc()
        self._bytes.labels(user, "in").inc(trace.bytes_in)
        self._bytes.labels(user, "out").inc(trace.bytes_out)
        self._recalls.labels(user).inc(trace.recalls)
        self._pruned.labels(user).inc(trace.pruned_results)
        self._warnings.labels(user).inc(len(trace.warnings))
        if trace.estimated_usd:
            self._estimated.labels(user).inc(trace.estimated_usd)
        for stage, tokens, _ in savings(trace):
            self._saved.labels(user, stage).inc(tokens or 0)
        if trace.kind == "turn":
            self._engine.labels(user).observe(trace.engine_ms / 1000)
        if trace.total_ms is not None:
            self._whole.labels(user).observe(trace.total_ms / 1000)
        if miss := trace.cache_miss:
            self._misses.labels(user, miss.by).inc()
            self._miss_cost.labels(user, miss.by).inc(max(0, miss.cost_usd or 0))
        if trace.usage:
            self._observe_usage(trace, self._model_label(trace.model))

    def observe_store(self, is_up: bool) -> None:
        self._store_up.labels("").set(is_up)  # the administrator's

    def render(self, user: str | None, budgets: Iterable[Budget] = ()) -> bytes:
        """`user` None covers every user."""
        with self._rendering:
            self._limit.clear()  # a reload can lift a budget
            self._left.clear()
            for budget in budgets:
                names = {"user": "", "project": "", budget.scope: budget.name}
                labels = names["user"], budget.scope, names["project"]
                self._limit.labels(*labels).set(budget.limit_usd)
                self._left.labels(*labels).set(budget.left_usd)
            return generate_latest(_Visible(self._registry, user))

    def _observe_usage(self, trace: Trace, model: str) -> None:
        for tier in TIERS:
            self._tokens.labels(trace.user, model, tier).inc(getattr(trace.usage, tier))
            if trace.cost:
                self._cost.labels(trace.user, model, tier).inc(getattr(trace.cost, tier))
        if trace.cost_usd is not None:
            part = self._plan if trace.is_on_plan else self._billed
            part.labels(trace.user, model).inc(trace.cost_usd)
        if trace.direct_cost_usd is not None:
            self._direct.labels(trace.user, model).inc(trace.direct_cost_usd)

    def _model_label(self, model: str | None) -> str:
        name = (model or "unknown")[:100]
        if len(self._models) < _MAX_MODELS:
            self._models.add(name)
        return name if name in self._models else "other"

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"thinwire_{name}", meaning, ("user", *labels), registry=self._registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"thinwire_{name}", meaning, ("user", *labels), registry=self._registry)

    def _seconds(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        name = f"thinwire_{name}_seconds"
        return Histogram(name, meaning, ("user",), registry=self._registry, buckets=buckets)


@dataclass(frozen=True, slots=True)
class _Visible:
    registry: CollectorRegistry
    user: str | None

    def collect(self) -> Iterator[Metric]:
        for metric in self.registry.collect():
            metric.samples = [
                sample
                for sample in metric.samples
                if self.user in (None, sample.labels["user"])
                and not sample.name.endswith("_created")  # they would double the series
            ]
            yield metric
