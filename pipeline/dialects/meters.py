"""How each route is billed, which is a separate fact from whether thinwire optimises it.

A job is work whose usage can be fetched after the request that began it: a stored or background
response, one of Gemini's interactions, or a batch.
"""

import re
from typing import NamedTuple

_NO_WORK = ("GET", "HEAD", "OPTIONS", "DELETE")
_COLON = "(?::|%3[Aa])"
_FREE = re.compile(
    r"/(?:count_tokens|count-tokens(?::rawPredict)?|input_tokens|moderations|cancel|tokenize)$"
    rf"|{_COLON}(?:countTokens|computeTokens|cancel|delete|loadCodeAssist|retrieveUserQuota)$"
    r"|/v1(?:alpha|beta)?/(?:files|uploads(?:/[^/]+/(?:parts|complete))?)$|^/(?:files|uploads)$"
    r"|/conversations(?:/[^/]+(?:/items)?)?$|/api/show$|/oauth/token$|/chat/completions/[^/]+$"
)
_ID = r"([\w.-]{1,512})"
_JOB = re.compile(rf"/(?:responses|interactions|batches)/{_ID}(?:(?:/|{_COLON})cancel)?$")
_RESULTS = re.compile(rf"/(?:batches|files)/{_ID}(?:/results|/content|{_COLON}download)$")
_MODEL = re.compile(r"/(?:models|deployments|model)/([\w.@-]{1,200})")
_LOCATION = re.compile(r"/locations/([a-z0-9-]{1,32})/")
_OPENAI_REGION = re.compile(r"([a-z]{2})\.api\.openai\.com")
_BEDROCK = re.compile(r"(?:^|\.)bedrock-[a-z0-9.-]+\.(?:amazonaws\.com|api\.aws)$")


class Meter(NamedTuple):
    """What a request's method, host and path say about its bill."""

    is_free: bool = False  # it starts nothing that is billed
    job: str = ""  # the id of the job, or of its file of results, that it fetches
    has_results: bool = False  # its reply has a line for each request of a batch
    is_interaction: bool = False  # it begins one
    model: str = ""
    region: str = ""
    on_bedrock: bool = False

    @property
    def brings_usage(self) -> bool:
        return bool(self.job) or not self.is_free


def is_free(method: str, path: str) -> bool:
    """Whether a request is known to start nothing that is billed. Any other may cost money."""
    return method in _NO_WORK or bool(_FREE.search(path))


def meter_of(method: str, host: str, path: str) -> Meter:
    may_fetch = method == "GET" or (method == "POST" and path.endswith("cancel"))
    results = _found(_RESULTS.search(path)) if may_fetch else ""
    return Meter(
        is_free=is_free(method, path),
        job=results or (_found(_JOB.search(path)) if may_fetch else ""),
        has_results=bool(results),
        is_interaction=method == "POST" and path.endswith("/interactions"),
        model=_found(_MODEL.search(path)),
        region=location_in(path) or _found(_OPENAI_REGION.fullmatch(host)),
        on_bedrock=bool(_BEDROCK.search(host)),
    )


def location_in(path: str) -> str:
    """Vertex names it there."""
    return _found(_LOCATION.search(path))


def _found(match: re.Match[str] | None) -> str:
    return match[1] if match else ""
