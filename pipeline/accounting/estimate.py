"""What a request may cost, judged from its body before any usage is known."""

import json
import re
from dataclasses import dataclass

from ..dialects import Route
from ..dialects.contract import as_count, as_object, as_objects
from ..prices import Model, PriceList, Rates
from ..trace import Trace
from ..usage import Usage
from ..wire import encodings
from ..wire.spans import Json, Unreadable
from .bill import UNCOUNTED_OUTPUT

_UNKNOWN_MODEL = Model("", Rates(5, 25, 0.5, 6.25, 10))  # what a large model costs
_UNSTATED_OUTPUT = 32_000  # tokens, where a request sets no limit
_UNSEEN_HISTORY = 200_000  # tokens, where the provider holds part of the prompt
_LEAST_OUTPUT, _OUTPUT_PER_SECOND = 500, 100
_OUTPUT_LIMITS = (
    "max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens",
)  # fmt: skip
_OPTIONS = ("generationConfig", "generation_config", "inferenceConfig")
_HELD_HISTORY = ("previous_response_id", "previous_interaction_id", "conversation", "cachedContent")
# Images, documents and encrypted reasoning have far fewer tokens than their bytes suggest.
_BINARY = re.compile(rb'(?:base64,|"(?:data|bytes|encrypted_content)": ?")[A-Za-z0-9+/=_-]{6000,}')
_BINARY_BYTES = 6000


@dataclass(frozen=True, slots=True)
class Estimate:
    """The default is that of a request whose body says nothing about its cost."""

    model: Model = _UNKNOWN_MODEL
    prompt: int = 0  # likely tokens
    most_prompt: int = 0
    most_output: int = 0
    replies: int = 1

    @property
    def is_free(self) -> bool:
        return not any(self.model.rates or ())

    @property
    def most_usd(self) -> float:
        """With the longest reply, and the whole prompt at its dearest rate."""
        rates = self.model.rates_for(Usage(input=self.most_prompt))
        assert rates
        dearest = max(rates.input, rates.cache_write, rates.cache_write_long)
        return (self.most_prompt * dearest + self.most_output * rates.output) / 1e6

    def likely_usd(self, seconds: float = 0) -> float:
        """With no help from a cache, and a reply that was written for this long."""
        return self.model.usd(Usage(input=self.prompt, output=self._output(seconds))) or 0

    def unpriced_usd(self, trace: Trace) -> float:
        """What a finished request has likely cost beyond its `cost_usd`."""
        seconds = (trace.total_ms or 0) / 1000
        if trace.cost_usd is not None:
            is_cut_short = UNCOUNTED_OUTPUT in (trace.cost_reason or "")
            return self.model.usd(Usage(output=self._output(seconds) * is_cut_short)) or 0
        if trace.usage:
            return self.model.usd(trace.usage) or 0
        return self.likely_usd(seconds) if (trace.status or 0) < 300 else 0

    def _output(self, seconds: float) -> int:
        return min(
            self.most_output, max(_LEAST_OUTPUT * self.replies, round(seconds * _OUTPUT_PER_SECOND))
        )


def estimate(
    prices: PriceList, route: Route | None, body: bytes, encoding: str, max_body: int
) -> Estimate:
    """Raises `TooLarge`."""
    fields: Json = {}
    try:
        body = encodings.decode(body, encoding, max_body)
        fields = as_object(json.loads(body))
    except (Unreadable, ValueError, RecursionError):
        pass  # its size still says something
    # A batch that holds its requests is judged by the first of them.
    route = None if route and route.is_batch else route
    batch = [] if route else as_objects(fields.get("requests"))
    fields = as_object(batch[0].get("params")) if batch else fields
    name = str(fields.get("model") or (route.model if route else ""))[:200]
    if route:
        traits, on_bedrock = route.dialect.read_traits(fields), route.dialect.on_bedrock
        region = traits.region or route.region
        model = prices.model(name, on_bedrock, tier=traits.tier, region=region)
    elif not (model := prices.model(name, tier="batch" if batch else "")).rates:
        return Estimate()
    fields = as_object(fields.get("request")) or fields  # as Gemini's Code Assist wraps it
    holders = (fields, *(as_object(fields.get(name)) for name in _OPTIONS))
    limits = (each.get(name) for each in holders for name in _OUTPUT_LIMITS)
    stated = (as_count(limit) for limit in limits if limit is not None)
    output = max(stated, default=_UNSTATED_OUTPUT if route else 0)
    text, binaries = _BINARY.subn(b"", body)
    size = len(text) + binaries * _BINARY_BYTES
    unseen = _UNSEEN_HISTORY * any(map(fields.get, _HELD_HISTORY))
    replies = max(1, len(batch), as_count(fields.get("n")))
    return Estimate(
        model if model.rates else _UNKNOWN_MODEL,
        prompt=size // 4,
        most_prompt=size // 2 + unseen,
        most_output=output * replies,
        replies=replies,
    )
