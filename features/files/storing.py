"""Optimise documents, and store whatever changed so that `thinwire recall` can restore it."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from ...pipeline.ledger.records import UNCHANGED, Original
from ...pipeline.ledger.store import Batch
from ...pipeline.request.entries import digest
from ...stages.contract import Mode
from ...store.config.sources import Config
from ...store.errors import UserError
from ...store.storage import open_storage
from .detect import CHOICES, language_named
from .documents import MAX_FILE_MB, Document, Goal
from .optimize import Optimized, optimize_documents


def optimize_text(
    config: Config,
    text: str,
    *,
    mode: Mode | None = None,
    language: str | None = None,
    max_input_tokens: int | None = None,
    keep_docstrings: bool = False,
    recall: str = Goal().recall,
) -> Optimized:
    """`mode` defaults to the user's setting. `recall` goes into markers, with {id} filled in."""
    if len(text) > MAX_FILE_MB << 20:
        raise UserError(f"the text is over the limit of {MAX_FILE_MB} MB; pass a part of it")
    goal = Goal(
        mode=mode or config.settings.mode,
        language=language,
        max_input_tokens=max_input_tokens,
        keep_docstrings=keep_docstrings,
        recall=recall,
    )
    return optimize(config, [Document(text)], goal)


def optimize(config: Config, documents: Sequence[Document], goal: Goal) -> Optimized:
    """Raises `UserError` rather than withhold text that could not be stored."""
    language = _known_language(goal.language) if goal.language else None
    goal = replace(goal, language=language, disabled_stages=config.settings.disabled_stages)
    result = optimize_documents(documents, goal)
    if result.originals:
        _store(config, result.originals)
    return result


def _known_language(name: str) -> str:
    if known := language_named(name):
        return known
    close = get_close_matches(name.lower(), CHOICES, n=1)
    hint = f' Did you mean "{close[0]}"?' if close else ""
    raise UserError(f'unknown language "{name}". The choices are {", ".join(CHOICES)}.{hint}')


def _store(config: Config, originals: Sequence[Original]) -> None:
    """One run is one conversation to the store, and is evicted as one."""
    keys = [original.key for original in originals]
    batch = Batch("", f"files-{digest(*keys)}", {}, dict.fromkeys(keys, UNCHANGED), originals)
    with open_storage(config.home, config.settings, mends=True) as storage:
        storage.ledger.commit(batch)
        storage.enforce_bounds(config.settings)
