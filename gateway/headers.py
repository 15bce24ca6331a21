"""Which headers cross the gateway, and what they say about a request."""

import hashlib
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
    return (
        CHATGPT_HEADER in headers
        or any("sk-ant-oat" in headers.get(name, "") for name in CREDENTIALS)
        or any("oauth-" in value for value in headers.getall("anthropic-beta", ()))
    )


def is_subagent(headers: Mapping[str, str]) -> bool:
    return any(name in headers for name in _SUBAGENT)


def caller_of(headers: Mapping[str, str], salt: bytes) -> str:
    """Tells callers apart without keeping anything that leads back to a credential."""
    credential = "\n".join(headers.get(name, "") for name in CREDENTIALS)
    data = credential.encode(errors="surrogateescape")
    return hashlib.blake2b(data, key=salt, digest_size=8).hexdigest()
