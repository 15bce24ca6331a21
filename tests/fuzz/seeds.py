"""Where the fuzzer starts: a few ordinary inputs for each check."""

import json
import struct
from base64 import b64encode

from tests.fuzz.checks import CALLS, CONTENT_TYPES, MODES, SPOKEN
from tests.support.conversation import Conversation
from tests.support.provider import event_stream
from tests.support.samples import build_log, numbered, padded_json, source
from thinwire.pipeline.dialects import DIALECTS

NAMES = [dialect.name for dialect in DIALECTS]
_OUTPUTS = (
    build_log(700),
    padded_json(6),
    padded_json(200),
    numbered(source(6)),
    source(120),
    "".join(f"src/deep/folder/app_{n // 4}.py:{n}:name = {n}\n" for n in range(12)),
    "".join(f"src/deep/folder/part_{n // 3}/file_{n}.py\n" for n in range(12)),
    "".join(f"tests/unit/test_parser.py::test_{n} PASSED\n" for n in range(9)) + "again\n" * 20,
    "\x1b[31mé 1%\x1b[0m\ré 50%\x1b[2A\x1b[3;4Hb\x08b\x1b]8;;http://a\x07a\x1b[3C\r\n",
    json.dumps({"chunk_id": "8b", "exit_code": 0, "output": source(4)}),
    "--- a/a\n+++ b/a\n" + "".join(f"@@ -{n},3 +{n},3 @@\n{source(2, n)}" for n in range(4)),
)


def chosen(*choices):
    """The first byte that makes `choose` pick these. Each choice is an item and its options."""
    number = 0
    for item, options in reversed(choices):
        number = number * len(options) + options.index(item)
    return bytes([number])


def request(dialect, body, mode=MODES[0]):
    return chosen((dialect, NAMES), (mode, MODES)) + body


def reply(dialect, content_type, payload):
    return chosen((dialect, NAMES), (content_type, CONTENT_TYPES)) + payload


def output(text, call=CALLS[0]):
    return chosen((SPOKEN[0], SPOKEN), (MODES[1], MODES[:3]), (call, CALLS)) + text.encode()


def _requests():
    text = padded_json(5, "é")
    for name in SPOKEN:
        for mark in (None, "5m") if name == "anthropic" else (None,):
            talk = Conversation(name, mark=mark, system="Be brief. " * 500 * (not mark))
            talk.run("curl a", text, thinking=True).chat().read("a.py", source(4)).run("b", text)
            yield name, talk.request()
    call, result = {"name": "ls", "args": {}}, {"name": "ls", "response": {"output": text}}
    contents = [
        {"role": "model", "parts": [{"functionCall": call, "thoughtSignature": "s"}] * 2},
        {"role": "user", "parts": [{"functionResponse": result}] * 2},
    ]
    yield "gemini", {"request": {"contents": contents, "tools": [{"functionDeclarations": [call]}]}}
    asked = {"role": "assistant", "tool_calls": [{"function": {"name": "ls", "arguments": {}}}]}
    yield "ollama", {"messages": [asked, {"role": "tool", "tool_name": "ls", "content": text}]}
    use, answer = {"toolUseId": "1", "name": "ls"}, {"toolUseId": "1", "content": [{"text": text}]}
    messages = [
        {"role": "assistant", "content": [{"toolUse": use}]},
        {"role": "user", "content": [{"toolResult": answer}, {"cachePoint": {}}]},
    ]
    yield "bedrock-converse", {"messages": messages, "toolConfig": {"tools": [{"toolSpec": use}]}}


def amazon_message(event):
    payload = json.dumps(event).encode()
    return struct.pack(">III", 16 + len(payload), 0, 0) + payload + bytes(4)


def _replies():
    claude = {"input_tokens": 9, "output_tokens": 2, "iterations": [{"cache_creation": {"a": 1}}]}
    edits = {"applied_edits": [{"cleared_tool_uses": 2}]}
    details = {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}
    events = {
        "anthropic": {"usage": claude, "context_management": edits, "error": {"message": "no"}},
        "openai-responses": {"response": {"usage": claude, "input_transformations": [{}]}},
        "openai-chat": {"usage": details},
        "gemini": {"usageMetadata": {"promptTokenCount": 9}},
        "ollama": {"eval_count": 2},
        "bedrock-invoke": {"bytes": b64encode(json.dumps({"usage": claude}).encode()).decode()},
        "bedrock-converse": {"usage": {"inputTokens": 9, "cacheDetails": [{"ttl": "1h"}]}},
    }
    for name, event in events.items():
        stream = event_stream([{"type": "event"} | event] * 2)
        payloads = (json.dumps(event).encode(), stream, amazon_message(event) * 2)
        for content_type, payload in zip(CONTENT_TYPES, payloads, strict=True):
            yield reply(name, content_type, payload)


_REQUESTS = [
    request(name, json.dumps(value, ensure_ascii=False, indent=indent).encode(), mode)
    for name, value in _requests()
    for indent, mode in ((None, MODES[0]), (1, MODES[1]))
]
SEEDS = {
    "index": _REQUESTS,
    "splice": _REQUESTS,
    "stages": [output(text, call) for text in _OUTPUTS for call in CALLS[:3]],
    "tap": list(_replies()),
}
