"""What `optimize` is given, and what it is asked to do."""

from dataclasses import dataclass
from functools import cached_property

from ...pipeline.ledger.records import RECALL_ID_LENGTH
from ...pipeline.request.entries import digest
from ...stages.contract import Mode

# Each is millions of tokens, which no model takes, and a second or two of work for each MB.
MAX_FILE_MB = 16
MAX_TOTAL_MB = 64


@dataclass(frozen=True, eq=False)
class Document:
    """Bytes that are not UTF-8 are held as surrogate escapes."""

    text: str
    name: str = "-"  # as the output shows it
    location: str = ""  # an absolute path with forward slashes, by which imports are resolved
    is_pinned: bool = False

    @cached_property
    def key(self) -> str:
        return digest(self.text)

    @property
    def recall_id(self) -> str:
        return self.key[:RECALL_ID_LENGTH]


@dataclass(frozen=True, slots=True)
class Goal:
    mode: Mode = Mode.BALANCED
    language: str | None = None
    max_input_tokens: int | None = None
    target_reduction: float | None = None  # a share of the tokens, from 0 to 1
    keep_docstrings: bool = False
    disabled_stages: frozenset[str] = frozenset()
    recall: str = "run `thinwire recall {id}`"

    def budget(self, tokens_in: int) -> int | None:
        """The stricter of the two limits."""
        limits = [self.max_input_tokens]
        if self.target_reduction is not None:
            limits.append(int(tokens_in * (1 - self.target_reduction)))
        return min((limit for limit in limits if limit is not None), default=None)

    def way_back_to(self, document: Document) -> str:
        return self.recall.replace("{id}", document.recall_id)
