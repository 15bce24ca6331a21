"""Put a client's Bedrock traffic behind the run's own gateway, where that changes nothing else.

A signed request has to be signed again. Where the gateway could not do that as the same AWS user,
the client is left to go straight to Bedrock.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.util import find_spec

from ...gateway.bedrock_hosts import BEDROCK, REGION, is_bedrock, runtime_origin
from ...store.config.sources import Config
from .contract import Chosen, Endpoint, from_variables, value_of
from .routes import DEFAULT, Redirect, own_route
from .settings_files import Table, table_at

CLAUDE_KEY = "ANTHROPIC_BEDROCK_BASE_URL"
UNSIGNED = (
    "signed requests go straight to Bedrock, past thinwire, which signs only for Bedrock's own"
    " address, and only with `pip install 'thinwire[bedrock]'`."
)
_PROGRAM_KEYS = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", CLAUDE_KEY)  # AWS's SDKs, and Anthropic's
_NO_SIGNATURE = ("AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_SKIP_BEDROCK_AUTH")
_OTHER_HOSTS = ("AWS_ENDPOINT_URL", "AWS_USE_FIPS_ENDPOINT")
_IDENTITY = re.compile(r"AWS_(?:\w*PROFILE|ACCESS_KEY_ID|ROLE_ARN|CONTAINER_\w+|\w+_FILE)", re.I)

Variables = Mapping[str, Chosen]


def bedrock_endpoint(variables: Variables, key: str) -> Endpoint:
    is_signed = all(value_of(variables, name) in ("", "0", "false") for name in _NO_SIGNATURE)
    region = value_of(variables, "AWS_REGION") or value_of(variables, "AWS_DEFAULT_REGION")
    known = runtime_origin(region) if REGION.fullmatch(region) else None
    default = known or (runtime_origin("REGION") if is_signed else None)
    return replace(from_variables(variables, key, BEDROCK, "", default), is_signed=is_signed)


def claude_obstacle(variables: Variables, unfollowed: Iterable[tuple[str, Table]]) -> str | None:
    """`unfollowed` are the parts of its settings that the gateway does not take over."""
    endpoint = bedrock_endpoint(variables, CLAUDE_KEY)
    if not endpoint.is_signed:
        return None if endpoint.own or endpoint.default else "Set AWS_REGION."
    if find_spec("botocore") is None:
        return "To sign its requests, thinwire needs `pip install 'thinwire[bedrock]'`."
    if endpoint.own and not is_bedrock(endpoint.own.value):
        return f"{CLAUDE_KEY} is not Bedrock's own address, and thinwire signs for no other."
    if value_of(variables, "AWS_PROFILE") and value_of(variables, "AWS_ACCESS_KEY_ID"):
        return "AWS's libraries differ on whether AWS_PROFILE or AWS_ACCESS_KEY_ID wins. Unset one."
    for source, table in unfollowed:
        names = [*filter(_IDENTITY.fullmatch, table_at(table, "env"))]
        names += ["awsCredentialExport"] if table.get("awsCredentialExport") else []
        if names:
            return f"{source} sets {names[0]}, so thinwire would sign as someone else."
    return None


def program_endpoints(variables: Variables, config: Config) -> list[Endpoint]:
    """A program may choose its credentials in code, so only the user's word brings it in."""
    is_signing = config.settings.sign_bedrock
    is_asked = is_signing and not any(map(variables.get, _OTHER_HOSTS))
    endpoints = (bedrock_endpoint(variables, key) for key in _PROGRAM_KEYS)
    return [
        e
        for e in endpoints
        if (e.own and (is_signing or not e.is_signed)) or (is_asked and e.default)
    ]


def signed_route(endpoint: Endpoint, config: Config, number: int) -> Redirect | None:
    """None where the gateway would not sign, so that the client keeps its own way."""
    route, settings = own_route(endpoint, config, number), config.settings
    if find_spec("botocore") is None or (
        "sign_bedrock" in config.sources and not settings.sign_bedrock
    ):
        return None
    if route.upstream.source == DEFAULT:
        return replace(route, name=None)  # each request's signature names its region
    if not is_bedrock(route.upstream.value):
        return None
    if route.name and not is_bedrock(route.upstream.value, is_declared=False):
        return replace(route, path=f"/u/{BEDROCK}", name=BEDROCK)
    return route
