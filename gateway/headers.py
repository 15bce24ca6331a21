"""Which headers cross the gateway, and what they say about a request."""

import hashlib
import re
from collections.abc import Mapping

from multidict import CIMultiDict, MultiMapping

TRACE_HEADER = "x-thinwire-trace"
"""On a response, the id of the request's trace."""
BYPASS_HEADER = "x-thinwire-bypass"
"""`1` for no new changes in this request, or `raw` for the client's exact bytes."""
TOKEN_HEADER = "x-thinwire-token"
"""The gateway's token. A client that can't set a header puts `/t/TOKEN` before the path."""
CLIENT_HEADER = "x-thinwire-client"
"""The client that the request is booked to. Percent-encode what is not ASCII."""
SESSION_HEADER = "x-thinwire-session"
"""The session that it is booked to, likewise."""
PROJECT_HEADER = "x-thinwire-project"
"""The project that it is booked to, likewise."""
CHATGPT_HEADER = "chatgpt-account-id"
CREDENTIALS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
SIGNATURE = ("authorization", "x-amz-date", "x-amz-security-token")
BODY_HASH = "x-amz-content-sha256"

_PER_HOP = {
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection",
    "te", "trailer", "transfer-encoding", "upgrade",
}  # fmt: skip
_SET_AGAIN = {"host", "content-length", "expect"}
_BODY_DIGESTS = ("content-md5", "content-digest", "digest", BODY_HASH)
_API_KEY = re.compile(r"(?i:bearer +)?sk-(?!ant-oat)")
_ANTHROPIC_SDK = re.compile(r"(?:Async)?Anthropic\w*/")
_RATE_LIMIT = "anthropic-ratelimit-"
_SUBAGENT = ("x-claude-code-agent-id", "x-openai-subagent", "x-parent-session-id")


def end_to_end(headers: MultiMapping[str]) -> CIMultiDict[str]:
    kept = CIMultiDict(headers)
    named = ",".join(headers.getall("connection", ())).split(",")
    for name in (*_PER_HOP, *map(str.strip, named)):
        kept.popall(name, None)
    return kept


def for_upstream(headers: MultiMapping[str]) -> CIMultiDict[str]:
    forwarded = end_to_end(headers)
    for name in (*_SET_AGAIN, *filter(is_own_header, forwarded)):
        forwarded.popall(name, None)
    return forwarded


def is_own_header(name: str) -> bool:
    return name.lower().startswith("x-thinwire-")


def add_betas(headers: CIMultiDict[str], betas: tuple[str, ...]) -> None:
    values = headers.getall("anthropic-beta", [])
    present = {name.strip() for value in values for name in value.split(",")}
    if missing := [beta for beta in betas if beta not in present]:
        headers["anthropic-beta"] = ",".join([*filter(None, values), *missing])


def content_encoding(headers: MultiMapping[str]) -> str:
    return ",".join(headers.getall("content-encoding", ())).strip().lower()


def is_signed(headers: Mapping[str, str], query: str) -> bool:
    return (
        headers.get("authorization", "").startswith("AWS4-")
        or "X-Amz-Signature=" in query
        or any(name in headers for name in _BODY_DIGESTS)
    )


def without_signature(headers: Mapping[str, str]) -> CIMultiDict[str]:
    dropped = (*SIGNATURE, BODY_HASH)
    return CIMultiDict(item for item in headers.items() if item[0].lower() not in dropped)


def is_subscription(headers: MultiMapping[str]) -> bool:
    """Whether the credential looks like a login. `is_plan_login` says whose money it spends."""
    return (
        CHATGPT_HEADER in headers
        or any("sk-ant-oat" in headers.get(name, "") for name in CREDENTIALS)
        or any("oauth-" in value for value in headers.getall("anthropic-beta", ()))
    )


def is_plan_login(sent: MultiMapping[str], received: Mapping[str, str]) -> bool:
    """Whether a request is a subscriber's, by all that is known so far.

    Anthropic's workload-identity and Console tokens look like a subscription's, and are billed. The
    reply tells them apart by its kind of rate limits, and until then an SDK is taken to be billed.
    """
    if not is_subscription(sent) or any(_API_KEY.match(sent.get(name, "")) for name in CREDENTIALS):
        return False
    if limits := [name for name in map(str.lower, received) if name.startswith(_RATE_LIMIT)]:
        return any(name.startswith(f"{_RATE_LIMIT}unified-") for name in limits)
    return not _ANTHROPIC_SDK.match(sent.get("user-agent", ""))


def is_overage(received: Mapping[str, str], is_used_up: bool) -> bool:
    """Whether a subscriber pays for this reply. `is_used_up` is about the plan's limit."""
    has_credits = received.get("x-codex-credits-has-credits", "").lower() == "true"
    is_stated = received.get(f"{_RATE_LIMIT}unified-overage-in-use", "").lower() == "true"
    return is_stated or (is_used_up and has_credits)


def is_subagent(headers: Mapping[str, str]) -> bool:
    return any(name in headers for name in _SUBAGENT)


def caller_of(headers: Mapping[str, str], salt: bytes) -> str:
    """Tells callers apart without keeping anything that leads back to a credential."""
    credential = "\n".join(headers.get(name, "") for name in CREDENTIALS)
    data = credential.encode(errors="surrogateescape")
    return hashlib.blake2b(data, key=salt, digest_size=8).hexdigest()


def login_of(sent: Mapping[str, str], received: Mapping[str, str], salt: bytes) -> str:
    """Tells subscriptions apart by their account if it is named, since a token lasts only hours."""
    account = sent.get(CHATGPT_HEADER) or received.get("anthropic-organization-id")
    return caller_of({CREDENTIALS[0]: account} if account else sent, salt)
