"""Whose key a request carries, and whose host an upstream is, as far as their looks tell."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl

from .headers import CREDENTIALS
from .refusal import Refusal


class Issuer(NamedTuple):
    name: str
    keys: re.Pattern[str]
    domains: tuple[str, ...]
    provider: str = ""  # the built-in upstream that takes its keys


def _issuer(name: str, keys: str, *domains: str, provider: str = "") -> Issuer:
    return Issuer(name, re.compile(keys), domains, provider)


# A bare `sk-` proves nothing: DeepSeek, Moonshot, Alibaba and LiteLLM all use it.
_OPENAI_KEYS = r"sk-(?:proj|svcacct|admin|None)-|sk-\w{20}T3BlbkFJ|ek_"
_ISSUERS = (
    _issuer("Anthropic", r"sk-ant-", "anthropic.com", provider="anthropic"),
    _issuer("OpenAI", _OPENAI_KEYS, "openai.com", "chatgpt.com", provider="openai"),
    _issuer("Google", r"AIza|AQ\.|ya29\.", "googleapis.com", provider="gemini"),
    _issuer("OpenRouter", r"sk-or-", "openrouter.ai"),
    _issuer("AWS", r"AWS4-|ABSK|bedrock-api-key-", "amazonaws.com", "api.aws"),
    _issuer("Groq", r"gsk_", "groq.com"),
    _issuer("xAI", r"xai-", "x.ai"),
)

# The clients that hand some programs the gateway's URL, each with a part of its user agent.
_LEAKS_ITS_URL = {"claude": "claude-c", "gemini": "geminicli"}
_CLOUD = re.compile(r"/anthropic/|\.(?:azure\.com|amazonaws\.com|api\.aws|googleapis\.com)/")
_HIDDEN = "***"
_ONLY_WORDS = re.compile(r"(?:/(?:v\d|[a-z]{2,19}))+")  # as most paths are, and no key is
_PLAIN_PATH = re.compile(r"(?:[\w./:@~-]|%2[Ff]|%3[Aa]|%40)*")  # the rest may be a mangled query
_RANDOM = re.compile(r"^sk-|:.*@|(?=[A-Za-z]{0,19}\d)[A-Za-z\d]{20}")  # or a user and password


class ClientKeys:
    """Keeps the gateway of one run from sending on the key of a program that inherited its URL.

    Such a program never chose this upstream. So its key passes only if the client has sent the
    same one there, or if the host is that of the key's own issuer.
    """

    def __init__(self, client: str | None) -> None:
        self._agent = _LEAKS_ITS_URL.get(client or "")
        self._sent: set[tuple[str, int]] = set()  # hosts, each with the hash of a key

    def check(self, headers: Mapping[str, str], query: str, host: str) -> None:
        """Raises `Refusal`."""
        if self._agent is None:
            return
        keys, agent = _keys_of(headers, query), headers.get("user-agent", "").lower()
        if self._agent in agent or "x-claude-code-session-id" in headers:
            self._sent.update((host, hash(key)) for key in keys)
            return
        for key, issuer in zip(keys, issuers_of(headers, query), strict=True):
            # Claude Code also calls Bedrock through the AWS SDK, under that one's name.
            is_at_home = issuer and (issuer is owner_of(host) or issuer.name == "AWS")
            if not is_at_home and (host, hash(key)) not in self._sent:
                raise Refusal(
                    400,
                    f"this program has inherited the agent's base URL, and its key was not sent to"
                    f" {host}. Give the program a base URL of its own, or unset that variable.",
                )


def issuers_of(headers: Mapping[str, str], query: str) -> list[Issuer | None]:
    """One for each credential in the request; None where its look tells nothing."""
    keys = _keys_of(headers, query)
    return [next((i for i in _ISSUERS if i.keys.match(key)), None) for key in keys]


def _keys_of(headers: Mapping[str, str], query: str) -> list[str]:
    keys = [value for name, value in headers.items() if name.lower() in CREDENTIALS]
    if "key=" in query:
        keys += (value for name, value in parse_qsl(query.lstrip("?")) if name == "key")
    bare = (key[7:].strip() if key[:7].lower() == "bearer " else key for key in keys)
    return list(filter(None, bare))


def has_azure_key(headers: Mapping[str, str], query: str) -> bool:
    """Azure's keys and logins have no look of their own, so the way they are sent tells."""
    if "api-key" in headers or "api-version" in dict(parse_qsl(query.lstrip("?"))):
        return None in issuers_of(headers, query)
    return False


def without_keys(path: str) -> str:
    """A path for the log, without the parts that may be a key, a token or a password."""
    if _ONLY_WORDS.fullmatch(path):
        return path
    plain = found[0] if (found := _PLAIN_PATH.match(path)) else ""
    parts = plain.split("/")

    def may_be_key(part: str, before: str) -> bool:
        is_known = any(issuer.keys.match(part) for issuer in _ISSUERS)
        return before == "t" or is_known or bool(_RANDOM.search(part))

    pairs = zip(parts, ["", *parts], strict=False)
    shown = "/".join(_HIDDEN if may_be_key(part, before) else part for part, before in pairs)
    return shown if plain == path else shown + _HIDDEN


def is_cloud(host: str, path: str) -> bool:
    """Whether a cloud serves the model there, and not its maker."""
    return bool(_CLOUD.search(host + path))


def owner_of(host: str) -> Issuer | None:
    dotted = f".{host.rstrip('.')}"
    return next((i for i in _ISSUERS for name in i.domains if dotted.endswith(f".{name}")), None)


def issuer_of(host: str, headers: Mapping[str, str], query: str) -> str:
    """Whose API answers: the host's owner, or behind a proxy the issuer of the key."""
    known = owner_of(host) or next(filter(None, issuers_of(headers, query)), None)
    return known.name if known else ""
