"""The subscriptions' quotas, as `stats` prints them."""

import time
from collections.abc import Iterator

from ..gateway.reports.quota import Quota

_PROVIDERS = {"anthropic": "Claude", "openai-responses": "ChatGPT"}


def quota_lines(quotas: list[Quota]) -> Iterator[tuple[str, str]]:
    for quota in quotas:
        provider = _PROVIDERS.get(quota.dialect or "", "plan")
        logins = {other.login for other in quotas if _owner(other) == _owner(quota)}
        login = f"login {(quota.login or 'unknown')[:7]}" if len(logins) > 1 else ""
        window = quota.window.replace("7d", "week").replace("_", " ")
        yield " ".join(filter(None, (quota.user, provider, login, window))), _state(quota)
        for row in quota.sessions:
            name = filter(
                None, (row.session[:8] if row.session else "no session", row.project, row.client)
            )
            yield "", f"{row.share_percent:4.0f}% of its cost: {', '.join(name)}"


def _owner(quota: Quota) -> tuple[str, str | None]:
    return quota.user, quota.dialect


def _state(quota: Quota) -> str:
    if quota.used_percent is None:
        return "reset, with no use reported since"
    parts = [f"{quota.used_percent:.0f}% used"]
    if quota.runs_out_at and quota.used_percent < 100:
        parts.append(f"runs out {_moment(quota.runs_out_at)} at this rate")
    if quota.resets_at:
        parts.append(f"resets {_moment(quota.resets_at)}")
    return ", ".join(parts)


def _moment(at: float) -> str:
    return time.strftime("%a %H:%M", time.localtime(min(max(at, 0), 2**32)))
