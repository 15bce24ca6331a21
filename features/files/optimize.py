"""Choose each document's form by the mode, fit them to the budget, and report on each."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from ...pipeline.ledger.records import Original
from ...pipeline.tokens import count_tokens
from ...pipeline.trace import StageTrace
from ...stages.contract import Mode
from .budget import fit, shortfall, size
from .bundle import Section, left_out_notice, list_of
from .code.languages import LANGUAGES, Language
from .detect import Shape
from .documents import Document, Goal
from .forms import DocumentForm, DocumentForms

FileOutcome = Literal["unchanged", "folded", "elided", "left out"]


@dataclass(frozen=True, slots=True)
class FileReport:
    name: str
    language: str
    outcome: FileOutcome
    original: str
    text: str
    tokens_in: int
    tokens_out: int
    pinned: bool
    distance: int | None  # from the nearest pinned file, in imports
    recall_id: str | None
    drift: float | None
    note: str  # why it went out whole, or what was lost with it
    stages: Sequence[StageTrace]

    @property
    def is_code(self) -> bool:
        return self.language in LANGUAGES

    def as_json(self, with_text: bool) -> dict[str, Any]:
        hidden = ("original", "stages", *(() if with_text else ("text",)))
        shown = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in hidden}
        return shown | {"stages": [stage.model_dump() for stage in self.stages]}


@dataclass(frozen=True, slots=True)
class Optimized:
    """Tokens are o200k_base, and include the line that names each file."""

    text: str
    mode: str
    tokens_in: int
    tokens_out: int
    budget: int | None
    shortfall: str | None  # why the budget was not met, with both numbers
    files: Sequence[FileReport]
    originals: Sequence[Original]  # to store before the text is shown
    would_save_tokens: int | None = None  # in `observe`

    @property
    def tokens_saved(self) -> float:
        """A percentage."""
        return round(100 * (1 - self.tokens_out / self.tokens_in), 1) if self.tokens_in else 0.0

    def as_json(self, with_text: bool = True) -> dict[str, Any]:
        return {
            "mode": self.mode,
            "tokens_in": self.tokens_in,
            "tokens_out": self.tokens_out,
            "tokens_saved": self.tokens_saved,
            "would_save_tokens": self.would_save_tokens,
            "budget": self.budget,
            "budget_met": None if self.budget is None else self.shortfall is None,
            "shortfall": self.shortfall,
            "left_out": [file.name for file in self.files if file.outcome == "left out"],
            "files": [file.as_json(with_text) for file in self.files],
            **({"text": self.text} if with_text else {}),
        }


def optimize_documents(documents: Sequence[Document], goal: Goal) -> Optimized:
    every = (DocumentForms(document, goal) for document in documents)
    entries = [Section(versions, versions.whole, len(documents) == 1) for versions in every]
    tokens_in = size(entries, goal)
    for entry in entries:
        entry.version = _by_mode(entry.versions, goal.mode)
    budget = goal.budget(tokens_in)
    if budget is not None and goal.mode in (Mode.BALANCED, Mode.MAX):
        fit(entries, budget, goal)
    left_out = [entry for entry in entries if entry.is_left_out]
    changed = [entry.document for entry in entries if _outcome(entry) != "unchanged"]
    changed += [list_of(left_out)] if left_out else []
    would_save = None
    if goal.mode is Mode.OBSERVE:
        balanced = optimize_documents(documents, replace(goal, mode=Mode.BALANCED))
        would_save = tokens_in - balanced.tokens_out
    return Optimized(
        text="".join(entry.section for entry in entries) + left_out_notice(left_out, goal),
        mode=goal.mode.value,
        tokens_in=tokens_in,
        tokens_out=size(entries, goal),
        budget=budget,
        shortfall=None if budget is None else shortfall(entries, budget, goal),
        files=[_report(entry) for entry in entries],
        originals=[Original(document.key, document.text, True) for document in changed],
        would_save_tokens=would_save,
    )


def _by_mode(versions: DocumentForms, mode: Mode) -> DocumentForm:
    if mode is Mode.OBSERVE or versions.document.is_pinned:
        return versions.whole
    if mode is Mode.MAX or (mode is Mode.BALANCED and versions.shape is Shape.LOG):
        return versions.tight()
    return versions.lossless


def _outcome(entry: Section) -> FileOutcome:
    if entry.is_left_out:
        return "left out"
    if entry.version.withholds:
        return "elided"
    return "unchanged" if entry.version.text == entry.document.text else "folded"


def _report(entry: Section) -> FileReport:
    document, shape, outcome = entry.document, entry.versions.shape, _outcome(entry)
    version = DocumentForm(entry.remainder, drift=None) if entry.is_left_out else entry.version
    return FileReport(
        name=document.name,
        language=shape.name if isinstance(shape, Language) else shape.value,
        outcome=outcome,
        original=document.text,
        text=version.text,
        tokens_in=count_tokens(document.text),
        tokens_out=count_tokens(version.text),
        pinned=document.is_pinned,
        distance=entry.distance,
        recall_id=None if outcome == "unchanged" else document.recall_id,
        drift=version.drift,
        note=_note(entry),
        stages=version.stages,
    )


def _note(entry: Section) -> str:
    if entry.is_left_out:
        return "its directives did not fit" if entry.directives != entry.remainder else ""
    return "not UTF-8 text" if entry.versions.shape is Shape.BYTES else entry.version.obstacle
