"""Decide a large result's form in a process of its own.

A pattern that runs over megabytes holds the interpreter's lock for up to a second, during which no
other request would move. The stages are pure, so any process arrives at the same form.
"""

import pickle
import subprocess
import sys
from collections.abc import Sequence

from ..pipeline.ledger.records import Record
from ..pipeline.rewrite.forms import decide_form, is_past_limit
from ..pipeline.rewrite.stage_log import StageLog
from ..stages.contract import BlockInput, BlockStage

LARGE = 256 << 10  # characters. Below this, starting a process takes longer than the work.


def decide_apart(block: BlockInput, stages: Sequence[BlockStage], log: StageLog) -> Record:
    """As `decide_form`, which it falls back on if the process fails."""
    if len(block.text) < LARGE or is_past_limit(block.text):
        return decide_form(block, stages, log)
    command = [sys.executable, "-P", "-m", __name__]  # -P: no module from the working directory
    try:
        task = pickle.dumps((block, stages, log))
        answer = subprocess.run(command, input=task, capture_output=True, check=True).stdout
        decided: tuple[Record, StageLog] = pickle.loads(answer)
    except Exception:
        return decide_form(block, stages, log)
    log.resume(decided[1])
    return decided[0]


def _answer() -> None:
    block, stages, log = pickle.load(sys.stdin.buffer)
    pickle.dump((decide_form(block, stages, log), log), sys.stdout.buffer)


if __name__ == "__main__":
    _answer()
