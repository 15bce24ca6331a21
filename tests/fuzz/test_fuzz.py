"""The fuzzer's checks, on its seeds and on every input that has ever failed one."""

import json

import pytest

from tests.fuzz.checks import CHECKS, CONTENT_TYPES
from tests.fuzz.seeds import SEEDS, amazon_message, reply, request

_, SSE, AMAZON = CONTENT_TYPES
USAGE = {"usage": {"input_tokens": 9}}
FINDINGS = {
    "damage after a sound message": (
        "tap",
        reply("anthropic", AMAZON, amazon_message(USAGE) + b"\xff" * 12),
    ),
    "a binary message that opens with a space": (
        "tap",
        reply("anthropic", AMAZON, b" " + amazon_message(USAGE)),
    ),
    "a byte order mark before the first event": (
        "tap",
        reply("anthropic", SSE, b'\xef\xbb\xbfdata: {"usage": {"input_tokens": 9}}\n\n'),
    ),
}


@pytest.mark.parametrize("name", CHECKS)
def test_seeds(name):
    for seed in SEEDS[name]:
        CHECKS[name](seed)


@pytest.mark.parametrize(("name", "data"), FINDINGS.values(), ids=list(FINDINGS))
def test_findings(name, data):
    CHECKS[name](data)


def test_the_memo_tells_apart_histories_that_differ_in_empty_messages():
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "ls"}}]}
    empty = [{"role": role, "content": ""} for role in ("user", "assistant")]
    for between in ([], empty):
        messages = [call, *between, {"role": "tool", "content": "a"}]
        CHECKS["index"](request("ollama", json.dumps({"messages": messages}).encode()))
