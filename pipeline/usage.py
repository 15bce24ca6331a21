"""What a provider's reply says about its own cost, in one form for every dialect."""

from dataclasses import dataclass

from pydantic import BaseModel


class Usage(BaseModel, frozen=True):
    """Every token is counted once: `input` is only what was neither read nor written."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0  # the part of `cache_write` that has the long lifetime
    output: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


@dataclass(slots=True)
class Reply:
    """None always means that the provider did not say."""

    status: int | None = None
    usage: Usage | None = None
    no_usage_reason: str = "the reply reported no usage"
    results_cleared: int | None = None
    reasoning_dropped: bool | None = None
    awaits_tool: bool = False
    error_message: str = ""  # may quote the prompt, so it is matched and never stored
