"""What a prompt is made of, and whether the agent is going round in a loop. For traces only."""

from collections import Counter

from ..stages.envelope import open_envelope
from .request import Request
from .tokens import BYTES_PER_TOKEN

_LOOKED_AT = 30


def context_of(request: Request) -> dict[str, int]:
    """Tokens by part, as the client sent them, estimated from sizes."""
    sizes: Counter[str] = Counter()
    for name in request.dialect.preamble_fields:
        if name in request.fields:
            sizes["tools" if name == "tools" else "system"] += len(request.fields[name].raw)
    totals = map(sum, zip(*(entry.sizes for entry in request.entries), strict=True))
    sizes.update(
        dict(zip(("system", "user", "assistant", "calls", "results"), totals, strict=False))
    )
    return {part: size // BYTES_PER_TOKEN for part, size in sizes.items()}


def repeated_calls(request: Request) -> int:
    """How many times in a row the latest call has been made and had the same result."""
    results = [placed.result for placed in request.results[-_LOOKED_AT:]]
    if not results or request.results[-1].position < request.first_new:
        return 0
    last, count = results.pop(), 1
    for result in reversed(results):
        if result.asked.call.purpose != last.asked.call.purpose:
            break
        if open_envelope(result.part.text).body != open_envelope(last.part.text).body:
            break
        count += 1
    return count
