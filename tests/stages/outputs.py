"""Make long outputs, and see what the model is shown of them."""

import json

from thinwire.pipeline.rewrite.forms import decide_form
from thinwire.pipeline.rewrite.stage_log import StageLog
from thinwire.pipeline.tokens import count_tokens
from thinwire.stages.contract import BlockInput, Mode
from thinwire.stages.registry import BLOCK_STAGES
from thinwire.stages.tools.calls import Call

NOISE = "2030-05-06 07:{m:02}:{s:02} INFO stored batch {n} in {d} ms"


def rows(form, *numbers):
    """`n` counts, `k` changes at every fifth row, and the other fields go round."""
    return "".join(
        form.format(n=n, k=n // 5, d=n % 7 + 1, m=n // 60 % 60, s=n % 60) + "\n"
        for n in range(*numbers)
    )


def amid_noise(text):
    return rows(NOISE, 900) + text.removesuffix("\n") + "\n" + rows(NOISE, 900, 1800)


def shown(text, call="make", only=None, mode=Mode.BALANCED, **fields):
    """After all stages, or `only` some. `call` is a command, or a tool and its arguments."""
    name, arguments = ("Bash", {"command": call}) if isinstance(call, str) else call
    block = BlockInput(text, Call("1", name, arguments), count_tokens, mode, **fields)
    stages = [stage for stage in BLOCK_STAGES if stage.name in (only or [stage.name])]
    log = StageLog()
    form = decide_form(block, [s for s in stages if mode in s.modes], log).form
    assert not [trace.note for trace in log.traces() if "raised" in trace.note]
    return json.loads(form.literal) if form else text


def cut(text, call="make", mode=Mode.MAX, **fields):
    return shown(text, call, ["cut"], mode, recall="read /recall/1.txt", **fields)
