"""Decide a new block's form: run the block stages in order, each behind its checks.

The stages that withhold nothing go first, alone. Only if the block is still bulky after them is
it tried again with the others, and that form has to be clearly smaller to be worth a recall.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from ..stages.contract import MIN_TOKENS_TO_CUT, Block, BlockStage, Proposal
from ..stages.envelope import Envelope, open_envelope
from .drift import judge
from .records import UNCHANGED, Form, Record
from .splice import encode
from .stage_log import StageLog

MAX_CHARACTERS = 2 << 20
MAX_LINES = 50_000
_MIN_TOKENS_SAVED = 2
_MAX_SHARE_KEPT = 0.8


@dataclass(frozen=True, slots=True)
class _Step:
    stage: str
    proposal: Proposal
    tokens_saved: int
    drift: float | None  # None for a stage that withholds nothing


def decide_form(block: Block, stages: Sequence[BlockStage], log: StageLog) -> Record:
    """`block` holds the whole text of a result, the client's envelope included."""
    if len(block.text) > MAX_CHARACTERS or block.text.count("\n") > MAX_LINES:
        for stage in stages:
            log.unable(stage.name, "a block is past the size limit")
        return UNCHANGED
    envelope = open_envelope(block.text)
    block = replace(block, text=envelope.body)
    opening = list(takewhile(lambda stage: not stage.withholds, stages))
    rest = stages[len(opening) :]
    common = _run(opening, block, [], log)
    steps = _run([stage for stage in rest if not stage.withholds], block, common, log)
    if rest and _is_bulky(block, _text(block, steps)):
        steps = _with_cuts(rest, block, common, steps, log)
    for step in steps:
        metrics = {**step.proposal.metrics, "blocks": 1, "tokens_saved": step.tokens_saved}
        log.applied(step.stage, step.proposal.note, metrics)
    return _record(envelope, steps)


def _with_cuts(
    stages: Sequence[BlockStage],
    block: Block,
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
    log.refused(cuts[-1].stage, "it would save too little beside the form that withholds nothing")
    return whole


def _is_bulky(block: Block, text: str) -> bool:
    return len(text) >= MIN_TOKENS_TO_CUT // 3 and block.count_tokens(text) >= MIN_TOKENS_TO_CUT


def _text(block: Block, steps: list[_Step]) -> str:
    return steps[-1].proposal.text if steps else block.text


def _run(
    stages: Sequence[BlockStage], block: Block, before: list[_Step], log: StageLog
) -> list[_Step]:
    steps = list(before)
    if steps:
        block = replace(block, text=_text(block, steps))
    for stage in stages:
        proposal = log.run(stage.name, stage.run, block)
        if proposal and (step := _checked(stage, block, proposal, log)):
            steps.append(step)
            block = replace(block, text=proposal.text)
    return steps


def _checked(stage: BlockStage, block: Block, proposal: Proposal, log: StageLog) -> _Step | None:
    saved = block.count_tokens(block.text) - block.count_tokens(proposal.text)
    if saved < _MIN_TOKENS_SAVED:
        refusal = "the form is not smaller in tokens"
    elif not stage.withholds:
        return _Step(stage.name, proposal, saved, None)
    elif proposal.kind is None:
        refusal = "the stage did not say what kind of text it withholds"
    else:
        verdict = judge(block.text, proposal.text, proposal.kind, proposal.markers)
        if verdict.refusal is None:
            return _Step(stage.name, proposal, saved, verdict.drift)
        refusal = verdict.refusal
    log.refused(stage.name, refusal)
    return None


def _record(envelope: Envelope, steps: list[_Step]) -> Record:
    def form(upto: list[_Step]) -> Form | None:
        if not upto:
            return None
        literal = encode(envelope.head + upto[-1].proposal.text + envelope.tail).decode()
        return Form(literal=literal, saved={step.stage: step.tokens_saved for step in upto})

    if not steps:
        return UNCHANGED
    standalone = list(takewhile(lambda step: not step.proposal.targets, steps))
    cuts = [step for step in steps if step.drift is not None]
    return Record(
        form=form(steps),
        targets=tuple(target for step in steps for target in step.proposal.targets),
        standalone=form(standalone) if len(standalone) < len(steps) else None,
        cut=cuts[-1].proposal.kind if cuts else None,
        drift=sum(step.drift or 0 for step in cuts),
    )
