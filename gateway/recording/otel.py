"""One OpenTelemetry span for each request, by the GenAI conventions. No prompt text, no keys.

It needs the extra `otel`, and is imported only when the setting `otel_endpoint` is given.
"""

import logging
import threading
from importlib.metadata import version

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ...pipeline.trace import Trace
from .log import Logger
from .recorder import Hop

_PATH = "/v1/traces"
_CLOSE_SECONDS = 3  # the exporter would retry for longer, and hold up the end of `exec`
_MAX_LENGTH = 300
_PROVIDERS = {"bedrock": "aws.bedrock", "gemini": "gcp.gemini"}  # others are the dialect's word
_CLOUDS = {"aiplatform.googleapis.com": "gcp.vertex_ai", "openai.azure.com": "azure.ai.openai"}
_OWN = (
    "kind", "client", "project", "mode", "outcome", "tokens_saved", "cost_usd", "direct_cost_usd",
    "subscription", "engine_ms",
)  # fmt: skip

Value = str | int | float


class SpanSender:
    """Sends in batches on a thread of its own, so a slow collector holds up no request."""

    def __init__(self, endpoint: str, logger: Logger) -> None:
        self._logger = logger
        library = logging.getLogger("opentelemetry.exporter")
        library.handlers, library.propagate = [_Failures(logger)], False
        named = Resource.create(
            {"service.name": "thinwire", "service.version": version("thinwire")}
        )
        # The provider is not the global one, which a program that embeds the gateway may own.
        self._provider = TracerProvider(
            ALWAYS_ON,  # a client that samples would otherwise leave gaps in the costs
            named.merge(OTELResourceDetector().detect()),
            shutdown_on_exit=False,
        )
        exporter = OTLPSpanExporter(endpoint.removesuffix(_PATH) + _PATH)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("thinwire")

    def send(self, hop: Hop, trace: Trace) -> None:
        found = _http(trace, hop) | _model_call(trace, hop) | _own(trace)
        attributes = {name: _plain(value) for name, value in found.items() if value is not None}
        called = (attributes.get(f"gen_ai.{name}") for name in ("operation.name", "request.model"))
        start = round(trace.at * 1e9)
        span = self._tracer.start_span(
            " ".join(map(str, filter(None, called))) or trace.method,
            TraceContextTextMapPropagator().extract({"traceparent": hop.traceparent}),
            SpanKind.CLIENT,
            attributes,
            start_time=start,
        )
        if "error.type" in attributes:
            span.set_status(StatusCode.ERROR, str(_plain(trace.error)) if trace.error else None)
        span.end(start + round((trace.total_ms or 0) * 1e6))

    def close(self) -> None:
        """Sends what is waiting."""
        sending = threading.Thread(target=self._provider.shutdown, daemon=True)
        sending.start()
        sending.join(_CLOSE_SECONDS)
        if sending.is_alive():
            self._logger.warning("otel_endpoint has not confirmed the last spans")


class _Failures(logging.Handler):
    """Passes the exporter's words on. It sees only spans, so they can't quote a request."""

    def __init__(self, logger: Logger) -> None:
        super().__init__(logging.WARNING)
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.warning(f"otel_endpoint: {record.getMessage()}")


def _http(trace: Trace, hop: Hop) -> dict[str, Value | None]:
    is_refused = (trace.status or 0) >= 400
    return {
        "http.request.method": trace.method,
        "http.response.status_code": trace.status,
        "url.path": trace.path,
        "server.address": hop.url.host if hop.url else None,
        "server.port": hop.url.port if hop.url else None,
        "error.type": str(trace.status) if is_refused else "interrupted" if trace.error else None,
    }


def _model_call(trace: Trace, hop: Hop) -> dict[str, Value | None]:
    if trace.kind == "other":
        return {}
    family, host = (trace.dialect or "").partition("-")[0], (hop.url and hop.url.host) or ""
    cloud = next((name for end, name in _CLOUDS.items() if host.endswith(end)), None)
    call: dict[str, Value | None] = {
        "gen_ai.operation.name": "generate_content" if family == "gemini" else "chat",
        "gen_ai.provider.name": cloud or _PROVIDERS.get(family, family),
        "gen_ai.request.model": trace.model,
        "gen_ai.conversation.id": trace.session or trace.conversation,
    }
    if usage := trace.usage:
        call |= {
            "gen_ai.usage.input_tokens": usage.prompt,  # the conventions count cached ones in
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
            "gen_ai.usage.output_tokens": usage.output,
        }
    return call


def _own(trace: Trace) -> dict[str, Value | None]:
    return {f"thinwire.{name}": getattr(trace, name) for name in _OWN} | {
        "thinwire.trace": trace.id,
        "thinwire.cache_miss": trace.cache_miss.by if trace.cache_miss else None,
        "user.name": trace.user or None,
    }


def _plain(value: Value) -> Value:
    """A client chooses some of the texts, and one that is not UTF-8 would cost its whole batch."""
    return (
        value[:_MAX_LENGTH].encode(errors="replace").decode() if isinstance(value, str) else value
    )
