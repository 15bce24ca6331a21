"""Decide a new block's form: run the block stages in order, each behind its checks.

The stages that withhold nothing go first, alone. Only if the block is still bulky after them is
it tried again with the others, and that form has to be clearly smaller to be worth a recall.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from ...stages.contract import MIN_TOKENS_TO_CUT, BlockInput, BlockStage, Proposal
from ...stages.drift import judge
from ...stages.text.envelope import Envelope, open_envelope
from ..ledger.records import UNCHANGED, Form, Record
from ..wire.splice import encode
from .stage_log import StageLog

MAX_CHARACTERS = 2 << 20
MAX_LINES = 50_000
_MAX_SHARE_KEPT = 0.8

Decide = Callable[[BlockInput, Sequence[BlockStage], StageLog], Record]


@dataclass(frozen=True, slots=True)
class _Step:
    stage: BlockStage
    proposal: Proposal
    tokens_saved: int
    drift: float | None  # None for a stage that withholds nothing


def is_past_limit(text: str) -> bool:
    """A terminal's frames end in a return, and cost as much work as lines."""
    if len(text) <= MAX_LINES:
        return False
    return len(text) > MAX_CHARACTERS or max(text.count("\n"), text.count("\r")) > MAX_LINES


def decide_form(block: BlockInput, stages: Sequence[BlockStage], log: StageLog) -> Record:
    """`block` holds the whole text of a result, the client's envelope included."""
    if is_past_limit(block.text):
        for stage in stages:
            log.unable(stage.name, "a block is past the size limit")
        return UNCHANGED
    envelope = open_envelope(block.text)
    above = block.lines_above + envelope.head.count("\n")
    block = block._replace(text=envelope.body, original=envelope.body, lines_above=above)
    opening = list(takewhile(lambda stage: not stage.withholds, stages))
    rest = stages[len(opening) :]
    common = _run([stage for stage in opening if stage.unwraps], block, [], log)
    block = block._replace(plain=_text(block, common))
    common = _run([stage for stage in opening if not stage.unwraps], block, common, log)
    steps = _run([stage for stage in rest if not stage.withholds], block, common, log)
    may_cut = any(s.withholds and (s.takes is None or s.takes(block.call)) for s in rest)
    if may_cut and _is_bulky(block, _text(block, steps)):
        steps = _with_cuts(rest, block, common, steps, log)
    for step in steps:
        metrics = {**step.proposal.metrics, "blocks": 1, "tokens_saved": step.tokens_saved}
        log.applied(step.stage.name, step.proposal.note, metrics)
    return _record(envelope, steps)


def _with_cuts(
    stages: Sequence[BlockStage],
    block: BlockInput,
    common: list[_Step],
    whole: list[_Step],
    log: StageLog,
) -> list[_Step]:
    cuts = _run([stage for stage in stages if stage.withholds], block, common, log)
    if len(cuts) == len(common):
        return whole
    steps = _run([stage for stage in stages if not stage.withholds], block, cuts, log)
    sizes = [block.count_tokens(_text(block, way)) for way in (steps, whole)]
    if sizes[0] <= _MAX_SHARE_KEPT * sizes[1]:
        return steps
    log.refused(
        cuts[-1].stage.name, "it would save too little beside the form that withholds nothing"
    )
    return whole


def _is_bulky(block: BlockInput, text: str) -> bool:
    most_tokens = len(text) * (1 if text.isascii() else 3)
    return most_tokens >= MIN_TOKENS_TO_CUT and block.count_tokens(text) >= MIN_TOKENS_TO_CUT


def _text(block: BlockInput, steps: list[_Step]) -> str:
    return steps[-1].proposal.text if steps else block.text


def _run(
    stages: Sequence[BlockStage], block: BlockInput, before: list[_Step], log: StageLog
) -> list[_Step]:
    steps = list(before)
    block = _after(block, steps)
    for stage in stages:
        proposal = log.run(stage.name, stage.run, block)
        if proposal and (step := _checked(stage, block, proposal, log)):
            steps.append(step)
            block = _after(block, steps)
    return steps


def _after(block: BlockInput, steps: list[_Step]) -> BlockInput:
    if not steps:
        return block
    return block._replace(
        text=steps[-1].proposal.text,
        is_exact=all(step.stage.keeps_lines for step in steps),
        is_cut=any(step.stage.withholds for step in steps),
    )


def _checked(
    stage: BlockStage, block: BlockInput, proposal: Proposal, log: StageLog
) -> _Step | None:
    saved = block.count_tokens(block.text) - block.count_tokens(proposal.text)
    if saved < stage.min_tokens_saved:
        refusal = "the form saves too few tokens"
    elif not stage.withholds:
        return _Step(stage, proposal, saved, None)
    elif proposal.kind is None:
        refusal = "the stage did not say what kind of text it withholds"
    else:
        verdict = judge(block.text, proposal.text, proposal.kind, proposal.markers)
        if verdict.refusal is None:
            return _Step(stage, proposal, saved, verdict.drift)
        refusal = verdict.refusal
    log.refused(stage.name, refusal)
    return None


def _record(envelope: Envelope, steps: list[_Step]) -> Record:
    def form(upto: list[_Step]) -> Form | None:
        if not upto:
            return None
        literal = encode(envelope.head + upto[-1].proposal.text + envelope.tail).decode()
        return Form(literal=literal, saved={step.stage.name: step.tokens_saved for step in upto})

    if not steps:
        return UNCHANGED
    standalone = list(takewhile(lambda step: not step.proposal.targets, steps))
    cuts = [step for step in steps if step.drift is not None]
    targets = tuple(target for step in steps for target in step.proposal.targets)
    return Record(
        form=form(steps),
        targets=targets,
        names_latest=bool(targets),
        standalone=form(standalone) if len(standalone) < len(steps) else None,
        cut=cuts[-1].proposal.kind if cuts else None,
        drift=0 if targets else sum(step.drift or 0 for step in cuts),
    )
