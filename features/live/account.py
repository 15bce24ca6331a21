"""Whom a live check asks, with which key, and at what cost."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from multidict import CIMultiDict

from ...gateway.credentials import owner_of
from ...gateway.headers import is_subscription
from ...gateway.refusal import Refusal
from ...gateway.routing import Destination, destination
from ...pipeline.prices import Model
from ...pipeline.usage import Usage
from ...store.config.settings import Settings
from ...store.errors import UserError

_CLAUDE, _GPT = "claude-opus-5-5", "gpt-6.2-sol"
_LOGINS = ("CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN")
_HEADER_VALUE = re.compile(r"[!-~]+")


@dataclass(frozen=True, slots=True)
class LiveAccount:
    model: Model
    target: Destination
    headers: CIMultiDict[str]
    variable: str  # that holds the key
    obstacle: str | None  # why no request may be sent

    @property
    def host(self) -> str:
        return self.target.url.host or ""

    @property
    def public_host(self) -> str:
        """For a report that may be shared: a company's own host would name the company."""
        is_public = owner_of(self.host) and not self.target.is_cloud
        return self.host if is_public else "a private host"

    @property
    def expected_usd(self) -> float:
        """From the samples' sizes, if each rule holds."""
        prompt = 2 * self.model.minimum_tokens + 1000
        cost = self.model.cost(
            Usage(cache_write=7 * prompt + 6000, cache_read=6 * prompt, output=2500)
        )
        return cost.total if cost else 0


def find_account(settings: Settings, name: str | None, env: Mapping[str, str]) -> LiveAccount:
    has_only_openai = env.get("OPENAI_API_KEY") and not env.get("ANTHROPIC_API_KEY")
    model = settings.prices().model(name or (_GPT if has_only_openai else _CLAUDE))
    if model.rates is None:
        raise UserError(
            f'the prices of "{model.name}" are unknown, so the cost could not be stated.'
            " Check its name, or give its prices in the setting `models`."
        )
    variable = "ANTHROPIC_API_KEY" if model.takes_marks else "OPENAI_API_KEY"
    key = env.get(variable, "").strip()
    if model.takes_marks:
        path = "/u/anthropic/v1/messages"
        headers = CIMultiDict({"x-api-key": key, "anthropic-version": "2023-06-01"})
    else:
        path, headers = "/u/openai/v1/responses", CIMultiDict({"authorization": f"Bearer {key}"})
    headers["content-type"] = "application/json"
    if key and not _HEADER_VALUE.fullmatch(key):
        raise UserError(f"{variable} holds a space or another character that no key has")
    try:
        target = destination(path, "", headers, settings)
    except Refusal as refusal:
        raise UserError(str(refusal)) from None
    obstacle = None if key else f"{variable} is not set"
    if is_subscription(headers) or (not key and any(map(env.get, _LOGINS))):
        obstacle = (
            f"thinwire never sends its own requests with a login; set {variable} to an API key"
        )
    return LiveAccount(model, target, headers, variable, obstacle)
