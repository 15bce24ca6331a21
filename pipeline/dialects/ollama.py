"""Ollama's native chat. Its messages are OpenAI's, but for ids, which it may leave out."""

import re
from dataclasses import replace

from ..usage import Usage
from ..wire.spans import Json
from .contract import Traits, as_count
from .openai_chat import OPENAI_CHAT


def read_usage(event: Json, so_far: Usage | None) -> Usage | None:
    """Ollama leaves a count out when it is zero."""
    if "prompt_eval_count" not in event and "eval_count" not in event:
        return so_far
    return Usage(
        input=as_count(event.get("prompt_eval_count")), output=as_count(event.get("eval_count"))
    )


OLLAMA = replace(
    OPENAI_CHAT,
    name="ollama",
    provider="",
    generates=re.compile(r"/api/(?:chat|generate)$"),
    # It drops the oldest messages, unasked, when they overflow its window.
    read_traits=lambda _: Traits(provider_trims=True),
    read_usage=read_usage,
    error_body=lambda _, message: {"error": message},
)
