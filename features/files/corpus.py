"""Run a corpus's source, prose and data files through `optimize`."""

import io
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from ...corpus.manifest import Agreement, Corpus
from ...corpus.report import percent
from ...pipeline.options import Options
from .code.languages import language_of_path
from .documents import Document, Goal
from .optimize import optimize_documents
from .sources import STDIN, read_sources

_PROSE_SUFFIXES = {".md", ".markdown", ".rst", ".txt", ".adoc"}


class FileRow(BaseModel):
    name: str
    outcome: str
    direct_tokens: int
    tokens: int
    tokens_saved: float | None


def bucket_for(path: Path) -> str:
    """The folder of a corpus in which a file that is no log belongs."""
    if language_of_path(path.name):
        return "source"
    return "prose" if path.suffix.lower() in _PROSE_SUFFIXES else "data"


def file_rows(corpus: Corpus, options: Options) -> Iterator[FileRow]:
    for name in corpus.texts:
        text = (corpus.folder / name).read_bytes().decode(errors="surrogateescape")
        result = optimize_documents([Document(text, name)], _goal(options))
        yield FileRow(
            name=name,
            outcome=result.files[0].outcome,
            direct_tokens=result.tokens_in,
            tokens=result.tokens_out,
            tokens_saved=percent(result.tokens_in - result.tokens_out, result.tokens_in),
        )


def check_files(corpus: Corpus, options: Options) -> Iterator[Agreement]:
    """Whether each file gives the same text by name and on standard input."""
    for name in corpus.texts:
        path = corpus.folder / name
        by_file, by_stdin = (
            optimize_documents(sources.documents, _goal(options)).text
            for sources in (
                read_sources([str(path)], io.BytesIO()),
                read_sources([STDIN], io.BytesIO(path.read_bytes())),
            )
        )
        yield Agreement(name, options.mode, "as a file and on stdin", by_file == by_stdin)


def _goal(options: Options) -> Goal:
    return Goal(mode=options.mode, disabled_stages=options.disabled_stages)
