"""What a model's name says, once a host has added its prefixes and suffixes."""

import re
from typing import NamedTuple

_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:-(\d{1,2})(?!\d))?")
_GPT = re.compile(r"gpt-(\d+)(?:\.(\d+))?")
_BEDROCK = re.compile(r"(?:([a-z-]+)\.)?anthropic\.")
_DECORATION = re.compile(r"\[1m\]$|@.*$|-v\d+(?::\w+)*$")
_ROUTER_VARIANT = re.compile(r":([a-z]+)$")
_SAME_PRICE = ("thinking", "nitro", "floor", "exacto")

Version = tuple[int, int]


class ModelName(NamedTuple):
    bare: str  # as the model's maker writes it
    tier: str = ""
    bedrock_region: str | None = None  # empty for the region that the request is sent to

    @property
    def is_local(self) -> bool:
        """Ollama writes a tag after a colon, and what it runs is not the model that is sold."""
        return ":" in self.bare and not self.bare.startswith("ft:")


def read_name(name: str) -> ModelName:
    vendor, _, bare = name.lower().rpartition("/")
    tier, region = "", None
    if (variant := _ROUTER_VARIANT.search(bare)) and (vendor or variant[1] in _SAME_PRICE):
        bare, tier = bare[: variant.start()], "" if variant[1] in _SAME_PRICE else variant[1]
    if bedrock := _BEDROCK.match(bare):
        bare, region = bare[bedrock.end() :], bedrock[1] or ""
    bare = _DECORATION.sub("", bare)
    if bare.startswith("claude"):
        bare = bare.replace(".", "-")
    if bare.startswith(("claude", "gpt-")) and bare.endswith("-fast"):  # elsewhere, another model
        bare, tier = bare.removesuffix("-fast"), "fast"
    return ModelName(re.sub(r"^gpt-35", "gpt-3.5", bare), tier, region)  # Azure's spelling


def claude_version(bare: str) -> Version | None:
    return _version(_CLAUDE.match(bare))


def gpt_version(bare: str) -> Version | None:
    return _version(_GPT.match(bare))


def _version(found: re.Match[str] | None) -> Version | None:
    return (int(found[1]), int(found[2] or 0)) if found else None
