"""Which addresses are Bedrock's, and what a request's signature says about where it is going."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

BEDROCK = "bedrock"  # the name of its upstream, and of the service in a signature

REGION = re.compile(r"[a-z]{2}(?:-[a-z]+){1,2}-\d{1,2}")
_HOST = re.compile(
    rf"bedrock-runtime(?:-fips)?\.{REGION.pattern}\.(?:amazonaws\.com|api\.aws)"
    rf"|vpce-[a-z0-9-]+\.bedrock-runtime(?:-fips)?\.{REGION.pattern}\.vpce\.amazonaws\.com"
)
_SCOPE = re.compile(
    rf"AWS4-HMAC-SHA256 Credential=([^/\s]+)/\d{{8}}/({REGION.pattern})/{BEDROCK}/aws4_request\b"
)
_RUNTIME_PATH = re.compile(r"/(?:model/|guardrail/|async-invoke(?:/|$))")
# Claude Code asks its one base URL which models there are. Another of AWS's hosts answers that.
_PROFILES_PATH = re.compile(r"/inference-profiles(?:/[^/.][^/]*)?")


class Scope(NamedTuple):
    key_id: str
    region: str


def scope_of(headers: Mapping[str, str]) -> Scope | None:
    """Of a request that its client has signed for Bedrock."""
    found = _SCOPE.match(headers.get("authorization", ""))
    return Scope(found[1], found[2]) if found else None


def runtime_origin(region: str) -> str:
    return f"https://bedrock-runtime.{region}.amazonaws.com"


@lru_cache(maxsize=256)
def is_bedrock(url: str, is_declared: bool = True) -> bool:
    """Whether a signature may go there.

    A server on loopback counts only where the user has declared it to be Bedrock's upstream.
    """
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.hostname or ""
        if _HOST.fullmatch(host):
            return parts.scheme == "https"
        return is_declared and (host == "localhost" or ip_address(host).is_loopback)
    return False


def is_bedrock_operation(method: str, path: str) -> bool:
    if _PROFILES_PATH.fullmatch(path):
        return method == "GET"
    return bool(_RUNTIME_PATH.match(path)) and ".." not in path.split("/")


def serving(base: str, path: str) -> str:
    """The base URL that answers this path, which is `base` for all but the list of models."""
    if _PROFILES_PATH.fullmatch(path) and is_bedrock(base, is_declared=False):
        return base.replace("https://bedrock-runtime", "https://bedrock", 1)
    return base
