"""Interpreter settings for a process whose one job is to be a gateway."""

import gc
import sys


def tune_interpreter() -> None:
    """Call it once the gateway has started. It affects the whole process."""
    sys.setswitchinterval(0.001)  # streams wait this long at most for a busy engine thread
    gc.set_threshold(10_000)  # requests leave no cycles, so collections find next to nothing
    gc.freeze()  # or every full collection would walk the imported modules again
