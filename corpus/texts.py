"""Run a corpus's source, prose and data files through `optimize`."""

from pydantic import BaseModel

from ..features.files.documents import Document, Goal
from ..features.files.optimize import optimize_documents
from ..pipeline.options import Options
from .manifest import Corpus
from .report import percent


class FileRow(BaseModel):
    name: str
    outcome: str
    direct_tokens: int
    tokens: int
    tokens_saved: float | None


def goal_of(options: Options) -> Goal:
    return Goal(mode=options.mode, disabled_stages=options.disabled_stages)


def file_rows(corpus: Corpus, options: Options) -> list[FileRow]:
    rows = []
    for name in corpus.texts:
        text = (corpus.folder / name).read_bytes().decode(errors="surrogateescape")
        result = optimize_documents([Document(text, name)], goal_of(options))
        row = FileRow(
            name=name,
            outcome=result.files[0].outcome,
            direct_tokens=result.tokens_in,
            tokens=result.tokens_out,
            tokens_saved=percent(result.tokens_in - result.tokens_out, result.tokens_in),
        )
        rows.append(row)
    return rows
