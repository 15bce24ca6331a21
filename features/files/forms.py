"""The forms that one document can take: whole, folded without loss, or with text withheld."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...pipeline.rewrite.forms import MAX_CHARACTERS, MAX_LINES, decide_form
from ...pipeline.rewrite.stage_log import StageLog
from ...pipeline.tokens import count_tokens
from ...pipeline.trace import StageTrace
from ...stages.contract import MIN_TOKENS_TO_CUT, BlockInput, Mode, Unable
from ...stages.drift import judge
from ...stages.registry import BLOCK_STAGES, SKELETON
from ...stages.text.json_text import compact, documents
from ...stages.text.kinds import Kind
from ...stages.text.markers import cut_marker
from ...stages.tools.calls import Call, Role
from .code.gaps import Gap, find_gaps, with_gaps
from .code.languages import Language
from .detect import BOM, Shape, detect, trimmed_lines
from .documents import Document, Goal

_PASTED = Call("", "output", declared=Role.PASTED)


@dataclass(frozen=True, slots=True)
class DocumentForm:
    text: str
    withholds: bool = False
    drift: float | None = 0
    stages: Sequence[StageTrace] = ()
    obstacle: str = ""  # why a tighter form was not possible


class DocumentForms:
    def __init__(self, document: Document, goal: Goal) -> None:
        self.document = document
        self.shape = detect(document, goal.language)
        self.is_code = isinstance(self.shape, Language)
        self.whole = DocumentForm(document.text)
        self._goal = goal

    @cached_property
    def lossless(self) -> DocumentForm:
        if self.shape is Shape.LOG:
            return self._through_stages(Mode.LOSSLESS)
        if self.shape is Shape.JSON and "json" not in self._goal.disabled_stages:
            return self._compact_json()
        return self.whole

    def tight(self, tokens: int = 0) -> DocumentForm:
        """Code loses its largest bodies first, until it has no more than `tokens`."""
        if isinstance(self.shape, Language):
            return self._skeleton(self.shape, tokens)
        if self.shape is Shape.LOG or (
            self.shape is Shape.JSON and count_tokens(self.lossless.text) >= MIN_TOKENS_TO_CUT
        ):
            return min(
                self._through_stages(Mode.MAX), self.lossless, key=lambda v: count_tokens(v.text)
            )
        return self.lossless

    def _compact_json(self) -> DocumentForm:
        """It stays JSON, which the gateway's tables would not."""
        log, text = StageLog(), self.document.text
        values = log.run("json", list, documents(trimmed_lines(text.removeprefix(BOM)))) or []
        result = self._dressed("\n".join(compact(value) for _, _, value in values))
        result += _ending(text) * text.endswith("\n")
        saved = count_tokens(text) - count_tokens(result)
        # With --language json, the text may be something else.
        if saved <= 0 or detect(Document(text)) is not Shape.JSON:
            return self.whole
        log.applied("json", f"compacted {len(values)} JSON documents", {"tokens_saved": saved})
        return DocumentForm(result, stages=log.traces())

    def _through_stages(self, mode: Mode) -> DocumentForm:
        log = StageLog()
        stages = [
            stage
            for stage in BLOCK_STAGES
            if mode in stage.modes
            and not stage.needs_history
            and stage.name not in self._goal.disabled_stages
        ]
        recall = self._goal.way_back_to(self.document)
        text = self.document.text.removeprefix(BOM).replace(_ending(self.document.text), "\n")
        shown, cuts, above = [], [], 0
        for piece in _pieces(text):
            block = BlockInput(piece, _PASTED, count_tokens, mode, recall=recall, lines_above=above)
            above += piece.count("\n") + 1
            record = decide_form(block, stages, log)
            shown.append(json.loads(record.form.literal) if record.form else piece)
            cuts += [record.drift] if record.cut else []
        result = self._dressed("\n".join(shown))
        is_stuck = result == self.document.text and max(map(len, shown)) > MAX_CHARACTERS
        obstacle = f"a line is over the limit of {MAX_CHARACTERS >> 20} MB" if is_stuck else ""
        return DocumentForm(result, bool(cuts), max(cuts, default=0), log.traces(), obstacle)

    def _dressed(self, text: str) -> str:
        """With the document's own byte-order mark and line endings."""
        original = self.document.text
        return BOM * original.startswith(BOM) + text.replace("\n", _ending(original))

    def _skeleton(self, language: Language, tokens: int) -> DocumentForm:
        log, code = StageLog(), self.document.text.removeprefix(BOM)
        found = log.run(SKELETON, self._gaps, language)
        if found is None:
            obstacle = log.traces()[0].note.removeprefix("could not: ")
            return replace(self.whole, stages=log.traces(), obstacle=obstacle)
        lines = code.split("\n")
        gaps = sorted(found, key=lambda gap: -gap.characters)

        def fits(count: int) -> bool:
            return count_tokens(self._outline(lines, gaps[:count], language)) <= tokens

        gaps = gaps[: bisect_left(range(len(gaps)), True, key=fits)] if tokens > 0 else gaps
        text = self._outline(lines, gaps, language)
        saved = count_tokens(self.document.text) - count_tokens(text)
        if saved <= 0:
            return replace(self.whole, stages=log.traces())
        kept = with_gaps(lines, gaps, marked=False)
        verdict = judge(code, "\n".join(kept), Kind.CODE)
        if verdict.refusal:
            log.refused(SKELETON, verdict.refusal)
            obstacle = f"the drift gate refused its skeleton: {verdict.refusal}"
            return replace(self.whole, stages=log.traces(), obstacle=obstacle)
        omitted = len(lines) - len(kept)
        metrics = {"lines": omitted, "gaps": len(gaps), "tokens_saved": saved}
        log.applied(SKELETON, f"elided {omitted} lines in {len(gaps)} gaps", metrics)
        return DocumentForm(text, True, verdict.drift, log.traces())

    def _gaps(self, language: Language) -> list[Gap] | Unable:
        if SKELETON in self._goal.disabled_stages:
            return Unable("the skeleton stage is disabled")
        if len(self.document.text) > MAX_CHARACTERS:
            return Unable("the file is past the size limit")
        code = self.document.text.removeprefix(BOM)
        return find_gaps(code, language, keep_docs=self._goal.keep_docstrings)

    def _outline(self, lines: list[str], gaps: list[Gap], language: Language) -> str:
        original = self.document.text
        if not gaps:
            return original
        ending, is_ended = _ending(original), original.endswith("\n")
        omitted = sum(gap.end - gap.start for gap in gaps)
        amount = f"{omitted} of {len(lines) - is_ended} lines"
        notice = cut_marker(amount, self._goal.way_back_to(self.document))
        notice = f"{language.comment} {notice}"
        code = BOM * original.startswith(BOM) + "\n".join(with_gaps(lines, gaps))
        return code + (notice + ending if is_ended else ending + notice)


def _ending(text: str) -> str:
    """With mixed endings, a carriage return is left on its line as part of the text."""
    return "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"


def _pieces(text: str) -> Iterator[str]:
    """Whole lines, within the engine's limits on a block."""
    lines: list[str] = []
    size = 0
    for line in text.split("\n"):
        if lines and (len(lines) == MAX_LINES or size + len(line) > MAX_CHARACTERS):
            yield "\n".join(lines)
            lines, size = [], 0
        lines.append(line)
        size += len(line) + 1
    yield "\n".join(lines)
