"""Decide a new block's form: run the block stages in order, each behind its checks."""

from collections.abc import Sequence
from dataclasses import replace

from ..stages.contract import Block, BlockStage, Proposal
from ..stages.envelope import open_envelope
from .drift import judge
from .records import UNCHANGED, Form, Record
from .splice import encode
from .stage_log import StageLog

MAX_CHARACTERS = 2 << 20
MAX_LINES = 50_000
_MIN_TOKENS_SAVED = 2


def decide_form(block: Block, stages: Sequence[BlockStage], log: StageLog) -> Record:
    """`block` holds the whole text of a result, the client's envelope included."""
    if len(block.text) > MAX_CHARACTERS or block.text.count("\n") > MAX_LINES:
        for stage in stages:
            log.unable(stage.name, "a block is past the size limit")
        return UNCHANGED
    head, body, tail = open_envelope(block.text)
    block = replace(block, text=body)
    saved: dict[str, int] = {}
    record = UNCHANGED

    def form() -> Form | None:
        literal = encode(head + block.text + tail).decode() if saved else ""
        return Form(literal=literal, saved=saved) if saved else None

    for stage in stages:
        proposal = log.run(stage.name, stage.run, block)
        if proposal is None:
            continue
        gain = block.count_tokens(block.text) - block.count_tokens(proposal.text)
        if gain < _MIN_TOKENS_SAVED:
            log.refused(stage.name, "the form is not smaller in tokens")
            continue
        if stage.withholds:
            drift = _pass_gate(stage.name, block.text, proposal, log)
            if drift is None:
                continue
            record = record.model_copy(update={"cut": proposal.kind, "drift": record.drift + drift})
        if proposal.targets:
            record = record.model_copy(update={"targets": proposal.targets, "standalone": form()})
        metrics = {**proposal.metrics, "blocks": 1, "tokens_saved": gain}
        log.applied(stage.name, proposal.note, metrics)
        block, saved = replace(block, text=proposal.text), {**saved, stage.name: gain}
    return record.model_copy(update={"form": form()}) if saved else UNCHANGED


def _pass_gate(name: str, original: str, proposal: Proposal, log: StageLog) -> float | None:
    if proposal.kind is None:
        log.refused(name, "the stage did not say what kind of text it withholds")
        return None
    verdict = judge(original, proposal.text, proposal.kind, proposal.markers)
    if verdict.refusal:
        log.refused(name, verdict.refusal)
        return None
    return verdict.drift
