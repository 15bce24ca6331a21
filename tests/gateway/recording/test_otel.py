"""Spans, as they arrive over OTLP. `tests/frameworks/test_receiver.py` has a real receiver."""

import asyncio
import io
import re
import socket
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions
from yarl import URL

from tests.support.child import MESSAGES, poster
from tests.support.conversation import DIALECTS, Conversation
from tests.support.gateway import Running, thinwire
from tests.support.provider import Provider
from tests.support.samples import padded_json
from thinwire.gateway.recording import otel
from thinwire.gateway.recording.log import make_logger
from thinwire.gateway.recording.recorder import Hop
from thinwire.gateway.server import running
from thinwire.pipeline.trace import Trace
from thinwire.store.config.settings import Settings
from thinwire.store.errors import UserError


class Collector(Provider):
    async def accept(self, _):
        return web.Response(content_type="application/x-protobuf")

    @property
    def resources(self):
        assert {request.raw_path for request in self.requests} <= {"/v1/traces"}
        batches = (ExportTraceServiceRequest.FromString(r.body) for r in self.requests)
        return [resource for batch in batches for resource in batch.resource_spans]

    @property
    def spans(self):
        return [span for r in self.resources for scope in r.scope_spans for span in scope.spans]


def attributes(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


@pytest.fixture
async def collector(aiohttp_server):
    mock = Collector()
    mock.handler = mock.accept
    mock.url = f"http://127.0.0.1:{(await aiohttp_server(mock.application())).port}"
    return mock


@pytest.fixture
def traced(provider, collector, home):
    """A gateway for one block. When that ends, the collector has every span."""

    @asynccontextmanager
    async def start(**chosen):
        usual, log = {"port": 0, "upstream": provider.url}, io.StringIO()
        settings = Settings(**usual | {"otel_endpoint": collector.url} | chosen)
        async with (
            running(settings, home, logger=make_logger(log)) as gateway,
            aiohttp.ClientSession() as client,
        ):
            yield Running(gateway, client, log)

    return start


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_turn_is_one_span_by_the_conventions(traced, collector, provider, dialect, stream):
    talk = Conversation(dialect, stream=stream).run("curl", padded_json())
    async with traced(users={"ann": "anns"}) as gateway:
        trace = await gateway.send(talk, {"x-thinwire-token": "anns", "session-id": "ses-1"})

    (span,) = collector.spans
    assert (span.name, span.kind) == (f"chat {talk.fields['model']}", Span.SPAN_KIND_CLIENT)
    assert span.status.code == Status.STATUS_CODE_UNSET
    assert span.start_time_unix_nano / 1e9 == pytest.approx(trace.at, abs=1e-3)
    took = span.end_time_unix_nano - span.start_time_unix_nano
    assert took / 1e6 == pytest.approx(trace.total_ms)
    expected = {
        conventions.GEN_AI_OPERATION_NAME: "chat",
        conventions.GEN_AI_PROVIDER_NAME: dialect.partition("-")[0],
        conventions.GEN_AI_REQUEST_MODEL: talk.fields["model"],
        conventions.GEN_AI_CONVERSATION_ID: "ses-1",
        conventions.GEN_AI_USAGE_INPUT_TOKENS: 1000,
        conventions.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 900,
        "gen_ai.usage.cache_write.input_tokens": 90,  # newer than the package of constants
        conventions.GEN_AI_USAGE_OUTPUT_TOKENS: 5,
        "server.port": URL(provider.url).port,
        "user.name": "ann",
        "thinwire.trace": trace.id,
        "thinwire.cost_usd": trace.cost_usd,
        "thinwire.tokens_saved": trace.tokens_saved,
    }
    assert {name: attributes(span).get(name) for name in expected} == expected
    assert attributes(collector.resources[0].resource)["service.name"] == "thinwire"


async def test_no_text_key_or_token_arrives(traced, collector, provider):
    async def quote(_):
        return web.json_response({"error": {"message": "bad: private words"}}, status=400)

    talk = Conversation(prompt="private words", system="private rules")
    body = talk.run("cat private", "private output\n" * 200).body()
    async with traced(token="private-token") as gateway:
        for provider.handler in (None, quote):
            path = "/t/private-token/v1/messages?key=private-key"
            await gateway.post(path, body, {"x-api-key": "private-key"})

    assert [attributes(span).get("error.type") for span in collector.spans] == [None, "400"]
    assert collector.spans[1].status.code == Status.STATUS_CODE_ERROR
    assert not any(b"private" in r.body or "private" in str(r.headers) for r in collector.requests)


async def test_a_span_joins_the_clients_trace_and_the_header_passes(traced, collector, provider):
    parent = f"00-{'a' * 32}-{'b' * 16}-00"
    async with traced() as gateway:
        for header in ("nonsense", parent):
            await gateway.send(Conversation(), {"traceparent": header})

    alone, joined = collector.spans
    assert (joined.trace_id.hex(), joined.parent_span_id.hex()) == ("a" * 32, "b" * 16)
    assert not alone.parent_span_id and provider.last.headers["traceparent"] == parent


async def test_refreshes_and_other_routes_have_spans_too(traced, collector, provider):
    provider.extra = {"usage": {"input_tokens": 1, "cache_read_input_tokens": 100_000}}
    async with traced(keep_warm=True, replay_clock=True) as gateway:
        await gateway.send(Conversation(mark="5m").chat(), {"x-replay-seconds": "0"})
        await gateway.post("/v1/files", b"", {"x-replay-seconds": "300"})
        await gateway.client.get(f"{gateway.url}/thinwire/health")

    found = [(span.name.split()[0], attributes(span)["thinwire.kind"]) for span in collector.spans]
    assert found == [("chat", "turn"), ("chat", "keep_warm"), ("POST", "other")]


@pytest.mark.parametrize(
    ("dialect", "host", "operation", "name"),
    [
        ("gemini", "generativelanguage.googleapis.com", "generate_content", "gcp.gemini"),
        ("anthropic", "us-east5-aiplatform.googleapis.com", "chat", "gcp.vertex_ai"),
        ("openai-chat", "shop.openai.azure.com", "chat", "azure.ai.openai"),
        ("bedrock-converse", "bedrock-runtime.us-east-1.amazonaws.com", "chat", "aws.bedrock"),
    ],
)
async def test_providers_names_and_a_model_that_is_no_text(
    collector, dialect, host, operation, name
):
    sender = otel.SpanSender(f"{collector.url}/v1/traces", make_logger(io.StringIO()))
    trace = Trace(kind="turn", dialect=dialect)
    trace.model = "m\ud800"
    sender.send(Hop(URL.build(scheme="https", host=host)), trace)
    await asyncio.to_thread(sender.close)

    (span,) = collector.spans
    assert (span.name, attributes(span)["gen_ai.provider.name"]) == (f"{operation} m?", name)


async def test_a_collector_that_is_away_is_logged_and_costs_no_request(traced, monkeypatch):
    monkeypatch.setattr(otel, "_CLOSE_SECONDS", 0.2)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with traced(otel_endpoint=f"http://127.0.0.1:{unused.getsockname()[1]}") as gateway:
            assert (await gateway.send(Conversation())).status == 200
    assert "otel_endpoint has not confirmed" in gateway.log.getvalue()


async def test_a_collectors_refusal_is_logged_with_its_status(traced, collector):
    async def refuse(_):
        return web.Response(status=401)

    collector.handler = refuse
    async with traced() as gateway:
        await gateway.send(Conversation())
    assert re.search("otel_endpoint: .*401", gateway.log.getvalue())


@pytest.mark.parametrize("name", ["THINWIRE_OTEL_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"])
async def test_only_thinwires_setting_turns_it_on_and_exec_sends_it(provider, collector, name):
    env = {name: collector.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=shop"}
    done = await thinwire("exec", "--upstream", provider.url, "--", *poster(MESSAGES), env=env)

    assert done.status == 0, done.stderr
    sent = [request.headers["x-team"] for request in collector.requests]
    assert sent == ["shop"] * name.startswith("THINWIRE")


async def test_without_the_extra_it_says_what_to_install(traced, monkeypatch):
    monkeypatch.delitem(sys.modules, otel.__name__)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(UserError, match=r"pip install 'thinwire\[otel\]'"):
        async with traced():
            pass
