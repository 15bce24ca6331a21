"""What `forked` loads once: the engine, its tokenizer and its prices, and no command."""

import genai_prices  # noqa: F401
import rich.console  # noqa: F401

import thinwire.gateway.server  # noqa: F401
from thinwire.pipeline.tokens import encoding

encoding()
