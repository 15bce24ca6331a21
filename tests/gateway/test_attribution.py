import pytest
from aiohttp import web
from multidict import CIMultiDict

from tests.support.conversation import Conversation
from thinwire.gateway.attribution import attribute, limits_of
from thinwire.pipeline.trace import Trace

REQUESTS = {
    "nothing": ({}, (None, None, "set")),
    "Claude Code's sub-agent": (
        {
            "User-Agent": "claude-cli/2.1.0 (external, cli)",
            "X-Claude-Code-Session-Id": "s1",
            "X-Claude-Code-Agent-Id": "a1",
        },
        ("claude", "s1", "set"),
    ),
    "Codex": ({"user-agent": "codex_exec/0.1", "session-id": "s1"}, ("codex", "s1", "set")),
    "opencode's sub-agent": (
        {"user-agent": "opencode/1", "x-session-id": "ses_B", "x-parent-session-id": "ses_A"},
        ("opencode", "ses_A", "set"),
    ),
    "an SDK": ({"user-agent": "AsyncOpenAI/Python 2.0"}, ("openai", None, "set")),
    "our own headers win": (
        {
            "user-agent": "claude-cli/2",
            "session-id": "theirs",
            "x-thinwire-client": "nightly",
            "x-thinwire-session": "job 7",
            "x-thinwire-project": "Zo%C3%AB's shop",
        },
        ("nightly", "job 7", "Zoë's shop"),
    ),
    "nothing that a terminal or a store would choke on": (
        {"x-thinwire-project": "a%1B[2J%0A\udcffb", "session-id": "s" * 9000},
        (None, "s" * 200, "a[2Jb"),
    ),
}
REPLIES = {
    "none": ({"content-type": "application/json"}, None),
    "a Claude plan": (
        {
            "Anthropic-Ratelimit-Unified-5h-Utilization": "0.07",
            "anthropic-ratelimit-unified-5h-reset": "1800000000",
            "anthropic-ratelimit-unified-7d-utilization": "1.0",
            "anthropic-ratelimit-unified-status": "allowed",
        },
        {"5h_used_percent": 7, "5h_resets_at": 1_800_000_000, "7d_used_percent": 100},
    ),
    "a ChatGPT plan whose first window is the week": (
        {
            "x-codex-primary-window-minutes": "10080",
            "x-codex-primary-used-percent": "12.5",
            "x-codex-primary-reset-at": "1800000000",
            "x-codex-secondary-window-minutes": "0",
            "x-codex-secondary-used-percent": "0",
        },
        {"7d_used_percent": 12.5, "7d_resets_at": 1_800_000_000},
    ),
    "API keys": (
        {"anthropic-ratelimit-input-tokens-remaining": "9", "x-ratelimit-limit-requests": "60"},
        {"input_tokens_remaining": 9, "requests_limit": 60},
    ),
    "no numbers": (
        {"x-ratelimit-limit-tokens": "nan", "anthropic-ratelimit-unified-5h-utilization": "1e308"},
        None,
    ),
}


@pytest.mark.parametrize(("headers", "expected"), REQUESTS.values(), ids=list(REQUESTS))
def test_who_made_a_request(headers, expected):
    trace = Trace()
    attribute(trace, CIMultiDict(headers), project="set")
    assert (trace.client, trace.session, trace.project) == expected


@pytest.mark.parametrize(("headers", "expected"), REPLIES.values(), ids=list(REPLIES))
def test_limits(headers, expected):
    assert limits_of(CIMultiDict(headers)) == expected


async def test_they_reach_the_trace_and_our_headers_stay_here(gateway, provider):
    async def reply(_):
        return web.json_response({}, status=429, headers={"x-ratelimit-remaining-tokens": "0"})

    provider.handler = reply

    trace = await gateway.send(Conversation(), {"x-thinwire-project": "shop", "session-id": "s1"})

    assert (trace.project, trace.session, trace.limits) == ("shop", "s1", {"tokens_remaining": 0})
    assert "x-thinwire-project" not in provider.last.headers
