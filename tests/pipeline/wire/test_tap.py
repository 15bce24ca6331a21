"""Usage is read from every kind of reply, however its bytes arrive."""

import gzip
import json
import struct
import zlib
from base64 import b64encode

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.provider import event_stream
from thinwire.pipeline.dialects import DIALECTS
from thinwire.pipeline.dialects.tap import Tap
from thinwire.pipeline.usage import Usage
from thinwire.pipeline.wire.encodings import zstd
from thinwire.pipeline.wire.framing import LIMIT

JSON, SSE, AMAZON = "application/json", "text/event-stream", "application/vnd.amazon.eventstream"
WRITTEN = Usage(input=10, cache_read=900, cache_write=90, output=5)
LONG = WRITTEN.model_copy(update={"cache_write_long": 60})
READ = Usage(input=100, cache_read=900, output=5)
UNCACHED = Usage(input=1000, output=5)


def plain(value):
    return JSON, json.dumps(value, indent=1, ensure_ascii=False).encode()


def sse(*events):
    return SSE, event_stream(events)


def amazon(*events):
    def message(event):
        headers, payload = b"\x0b:event-type\x07\x00\x05chunk", json.dumps(event).encode()
        data = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        data += struct.pack(">I", zlib.crc32(data)) + headers + payload
        return data + struct.pack(">I", zlib.crc32(data))

    return AMAZON, b"".join(map(message, events))


def read(dialect, content_type, chunks, encoding=""):
    tap = Tap(next(d for d in DIALECTS if d.name == dialect), 200, content_type, encoding)
    for chunk in chunks:
        tap.feed(chunk)
    return tap.finish()


def pieces(data, size=1):
    return [data[n : n + size] for n in range(0, len(data), size)]


CLAUDE = {
    "input_tokens": 10,
    "cache_read_input_tokens": 900,
    "cache_creation_input_tokens": 90,
    "cache_creation": {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 60},
    "output_tokens": 5,
}
CLAUDE_EVENTS = (
    {"type": "message_start", "message": {"usage": CLAUDE | {"output_tokens": 1}}},
    {"type": "content_block_delta", "delta": {"text": 'é {"usage": {"input_tokens": 7}}'}},
    *[{"type": "message_delta", "usage": {"output_tokens": 3}}] * 12,
    {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 5}},
)
DETAILS = {"cached_tokens": 900, "cache_write_tokens": 90}
RESPONSE = {
    "input_tokens": 1000,
    "input_tokens_details": DETAILS | {"cache_write_tokens_details": {"ttl_12h_tokens": 60}},
    "output_tokens": 5,
}
CHAT = {"prompt_tokens": 1000, "completion_tokens": 5}
GEMINI = {
    "promptTokenCount": 980,
    "toolUsePromptTokenCount": 20,
    "cachedContentTokenCount": 900,
    "candidatesTokenCount": 2,
    "thoughtsTokenCount": 3,
}
GEMINI_EVENTS = [
    {"usageMetadata": {"promptTokenCount": 980, "candidatesTokenCount": 1}},
    {"usageMetadata": GEMINI, "candidates": [{"content": {"parts": [{"text": "é"}]}}]},
    {"usageMetadata": {"trafficType": "ON_DEMAND"}},
]
OLLAMA = {"message": {"content": ""}, "done": True, "prompt_eval_count": 1000, "eval_count": 5}
CONVERSE = {
    "inputTokens": 10,
    "cacheReadInputTokens": 900,
    "cacheWriteInputTokens": 90,
    "cacheDetails": [{"ttl": "1h", "inputTokens": 60}, {"ttl": "5m", "inputTokens": 30}],
    "outputTokens": 5,
}
INVOKE_EVENTS = [{"bytes": b64encode(json.dumps(e).encode()).decode()} for e in CLAUDE_EVENTS]


def chat(**usage):
    return "openai-chat", *sse({"usage": None}, {"usage": CHAT | usage}, "[DONE]")


REPLIES = {
    "anthropic": ("anthropic", *plain({"usage": CLAUDE}), LONG),
    "anthropic, streamed": ("anthropic", *sse(*CLAUDE_EVENTS), LONG),
    "anthropic, compacted": (
        "anthropic",
        *plain(
            {
                "usage": {
                    "input_tokens": 1,
                    "iterations": [{"input_tokens": 995}, {"input_tokens": 5, "output_tokens": 5}],
                }
            }
        ),
        UNCACHED,
    ),
    "responses": ("openai-responses", *plain({"usage": RESPONSE}), LONG),
    "responses, streamed": (
        "openai-responses",
        *sse({"response": {"usage": None}}, {"type": "done", "response": {"usage": RESPONSE}}),
        LONG,
    ),
    "chatgpt, which names no content type": (
        "openai-responses",
        "application/octet-stream",
        event_stream([{"type": "response.completed", "response": {"usage": RESPONSE}}]),
        LONG,
    ),
    "chat": ("openai-chat", *plain({"usage": CHAT}), UNCACHED),
    "chat, streamed": (*chat(prompt_tokens_details=DETAILS), WRITTEN),
    "openrouter": (
        "openai-chat",
        SSE,
        b": OPENROUTER PROCESSING\n\n" + chat(prompt_tokens_details=DETAILS, cost=0.01)[2],
        WRITTEN,
    ),
    "deepseek": (*chat(prompt_cache_hit_tokens=900, prompt_cache_miss_tokens=100), READ),
    "deepseek, after its keep-alives": (
        "openai-chat",
        JSON,
        b"\n\n\n" + plain({"usage": CHAT})[1],
        UNCACHED,
    ),
    "vllm": (*chat(prompt_tokens_details=None), UNCACHED),
    "gemini": ("gemini", *plain(GEMINI_EVENTS[1]), READ),
    "gemini, streamed": ("gemini", *sse(*GEMINI_EVENTS), READ),
    "gemini, as an array": ("gemini", *plain(GEMINI_EVENTS), READ),
    "code assist": ("gemini", *sse(*({"response": event} for event in GEMINI_EVENTS)), READ),
    "ollama": ("ollama", *plain(OLLAMA), UNCACHED),
    "ollama, streamed": (
        "ollama",
        "application/x-ndjson",
        b'{"done":false}\n' + json.dumps(OLLAMA).encode() + b"\n",
        UNCACHED,
    ),
    "bedrock": ("bedrock-invoke", *plain({"usage": CLAUDE}), LONG),
    "bedrock, streamed": ("bedrock-invoke", *amazon(*INVOKE_EVENTS), LONG),
    "converse": ("bedrock-converse", *plain({"usage": CONVERSE}), LONG),
    "converse, streamed": ("bedrock-converse", *amazon({"p": "a"}, {"usage": CONVERSE}), LONG),
}
every_reply = pytest.mark.parametrize(
    ("dialect", "content_type", "body", "usage"), REPLIES.values(), ids=list(REPLIES)
)
ENCODERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstd.compress,
}


def test_every_dialect_is_covered():
    assert {row[0] for row in REPLIES.values()} == {dialect.name for dialect in DIALECTS}


@every_reply
def test_usage_is_read_however_the_reply_is_cut(dialect, content_type, body, usage):
    for chunks in ([body], pieces(body), pieces(body, 7), [body + b"\xff trailing {\n" * 3]):
        assert read(dialect, content_type, chunks).usage == usage


@every_reply
def test_usage_is_read_from_a_compressed_reply(dialect, content_type, body, usage):
    for encoding, compress in ENCODERS.items():
        data = compress(body)
        for chunks in ([data], pieces(data), [data, b"trailing"]):
            assert read(dialect, content_type, chunks, encoding).usage == usage, encoding


@pytest.mark.parametrize("ending", [b"\r\n", b"\r"])
def test_any_line_ending_will_do(ending):
    body = event_stream(CLAUDE_EVENTS).replace(b"\n", ending)
    for chunks in ([body], pieces(body), [body.rstrip()]):
        assert read("anthropic", SSE, chunks).usage == LONG


def test_a_huge_event_is_read():
    body = event_stream([{"response": {"output": "x" * (4 << 20), "usage": RESPONSE}}])
    assert read("openai-responses", SSE, pieces(body, 1 << 16)).usage == LONG


def test_an_event_past_the_limit_costs_no_other_event():
    body = event_stream([CLAUDE_EVENTS[0], {"image": "x" * (LIMIT + 2**17)}, CLAUDE_EVENTS[-1]])
    assert read("anthropic", SSE, pieces(body, 1 << 16)).usage == LONG


@pytest.mark.parametrize(
    ("content_type", "body", "encoding", "reason"),
    [
        (JSON, b"{}", "", "reported no usage"),
        (JSON, b"", "", "reported no usage"),
        ("text/html", b"<h1>Bad gateway</h1>", "", "reported no usage"),
        (JSON, b"[" * 100_000, "", "reported no usage"),
        (JSON, b"not gzip", "gzip", "could not be read as gzip"),
        (JSON, b"{}", "compress", "unknown content encoding"),
        (JSON, b"{" + b" " * LIMIT, "", "too large"),
        (JSON, gzip.compress(b"{" + b" " * LIMIT), "gzip", "too large"),
        (AMAZON, bytes(40), "", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unknown_usage_is_none_with_a_reason(content_type, body, encoding, reason):
    reply = read("anthropic", content_type, [body], encoding)
    assert reply.usage is None
    assert reason in reply.no_usage_reason


def test_what_the_provider_did_to_the_history_is_read():
    dropped = {"input_transformations": [{"reason": "prefix_binding_mismatch"}]}
    cleared = {"context_management": {"applied_edits": [{"cleared_tool_uses": 4}]}}
    events = [{"message": {"usage": CLAUDE} | dropped}, CLAUDE_EVENTS[-1] | cleared]
    reply = read("anthropic", SSE, [event_stream(events)])
    assert (reply.reasoning_dropped, reply.results_cleared) == (True, 4)

    silent = read("anthropic", SSE, [event_stream(CLAUDE_EVENTS)])
    assert (silent.reasoning_dropped, silent.results_cleared) == (None, None)


def test_an_error_s_message_is_read():
    assert read("gemini", JSON, [b'[{"error": {"message": "No."}}]']).error_message == "No."


KEYS = st.sampled_from(
    [*CLAUDE, *RESPONSE, *CHAT, *GEMINI, *OLLAMA, *CONVERSE, "usage", "usageMetadata", "response",
     "iterations", "error", "bytes", "context_management", "input_transformations"]
)  # fmt: skip
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=6),
    max_leaves=12,
)


@given(st.dictionaries(KEYS, VALUES, max_size=6))
def test_no_reply_raises_or_gives_a_negative_count(usage):
    body = json.dumps(usage | {"usage": usage, "usageMetadata": usage}).encode()
    for dialect in DIALECTS:
        found = read(dialect.name, JSON, [body]).usage or Usage()
        assert all(type(count) is int and count >= 0 for count in found.model_dump().values())
