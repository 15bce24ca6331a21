"""Who made a request, and how much of their quota is left, as the headers say."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote

from ..pipeline.limits import codex_limits
from ..pipeline.trace import Trace
from .headers import CLIENT_HEADER, PROJECT_HEADER, SESSION_HEADER, is_subagent

_MAX_LENGTH = 200
# The first that is present counts. opencode gives each sub-agent an id of its own.
_SESSIONS = (
    SESSION_HEADER,
    "x-claude-code-session-id",
    "x-parent-session-id",
    "x-session-id",
    "session-id",
    "session_id",
)
# How each coding client's user agent starts, and the client's command.
_CLIENTS = {"claude-c": "claude", "codex": "codex", "geminicli": "gemini", "opencode": "opencode"}
_PRODUCT = re.compile(r"(?:async)?([a-z][a-z0-9._-]{0,39})")

_PLAN = re.compile(r"anthropic-ratelimit-unified-(\d\w{1,30})-(utilization|reset)")
_RATES = (
    re.compile(r"anthropic-ratelimit-(?P<of>[a-z-]{1,30})-(?P<figure>limit|remaining)"),
    re.compile(r"x-ratelimit-(?P<figure>limit|remaining)-(?P<of>[a-z-]{1,30})"),
)


def attribute(trace: Trace, headers: Mapping[str, str], project: str | None = None) -> None:
    """Names the client, its session and the project. `project` stands in for a missing header.

    `headers` are the request's, and must be looked up without regard to case.
    """
    agent = headers.get("user-agent", "").lower()
    trace.client = _label(headers.get(CLIENT_HEADER, "")) or _client_of(agent)
    sessions = (_label(headers[name]) for name in _SESSIONS if name in headers)
    trace.session = next(filter(None, sessions), None)
    trace.project = _label(headers.get(PROJECT_HEADER, "")) or project
    trace.is_subagent = is_subagent(headers)
    trace.agent_type = _label(headers.get("x-claude-code-agent-type", ""))
    trace.request_class = _label(headers.get("x-claude-code-request-class", ""))
    if trace.request_class is None and (trace.is_subagent or trace.client == "codex"):
        trace.request_class = "subagent" if trace.is_subagent else "main"


def limits_of(headers: Mapping[str, str]) -> dict[str, float] | None:
    """A reply's rate-limit headers, under the same names for every provider.

    A plan's window gives `5h_used_percent` and `5h_resets_at`, or the same for `7d`. An API key's
    limit gives `tokens_limit` and `tokens_remaining`, or the same for `requests`.
    """
    if not (numbers := _numbers(headers)):
        return None
    limits = codex_limits({n: _codex_window(numbers, n) for n in ("primary", "secondary")}) or {}
    for name, number in numbers.items():
        if plan := _PLAN.fullmatch(name):
            if plan[2] == "reset":
                limits[f"{plan[1]}_resets_at"] = number
            else:
                limits[f"{plan[1]}_used_percent"] = round(100 * number, 4)
        elif rate := next(filter(None, (pattern.fullmatch(name) for pattern in _RATES)), None):
            limits[f"{rate['of'].replace('-', '_')}_{rate['figure']}"] = number
    return limits or None


def _client_of(agent: str) -> str | None:
    """Any other program goes by the first word of its user agent, such as "openai"."""
    product = _PRODUCT.match(agent)
    if product is None:
        return None
    name = product[1]
    return next((client for start, client in _CLIENTS.items() if name.startswith(start)), name)


def _label(value: str) -> str | None:
    """A header's value, which may be UTF-8 or percent-encoded, as text that is safe to store."""
    return (
        "".join(filter(str.isprintable, unquote(value[: 12 * _MAX_LENGTH])))[:_MAX_LENGTH] or None
    )


def _numbers(headers: Mapping[str, str]) -> dict[str, float]:
    numbers = {}
    for name, value in headers.items():
        if name.lower().startswith(("anthropic-ratelimit-", "x-ratelimit-", "x-codex-")):
            with suppress(ValueError):
                numbers[name.lower()] = float(value)
    return {name: number for name, number in numbers.items() if math.isfinite(100 * number)}


def _codex_window(numbers: Mapping[str, float], place: str) -> dict[str, float | None]:
    start = f"x-codex-{place}-"
    return {
        "window_minutes": int(numbers.get(f"{start}window-minutes", 0)),
        "used_percent": numbers.get(f"{start}used-percent"),
        "reset_at": numbers.get(f"{start}reset-at"),
    }
