"""How each route is billed, which is a separate fact from whether thinwire optimises it."""

import re

_NO_WORK = ("GET", "HEAD", "OPTIONS", "DELETE")
_FREE = re.compile(
    r"/(?:count_tokens|count-tokens(?::rawPredict)?|input_tokens|moderations|cancel|tokenize)$"
    r"|(?::|%3[Aa])(?:countTokens|computeTokens|cancel|delete|loadCodeAssist|retrieveUserQuota)$"
    r"|/v1(?:alpha|beta)?/(?:files|uploads(?:/[^/]+/(?:parts|complete))?)$|^/(?:files|uploads)$"
    r"|/conversations(?:/[^/]+(?:/items)?)?$|/api/show$"
)


def is_free(method: str, path: str) -> bool:
    """Whether a request is known to start nothing that is billed. Any other may cost money."""
    return method in _NO_WORK or bool(_FREE.search(path))
