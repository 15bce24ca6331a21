"""thinwire: a transparent HTTP gateway that lowers the bill of LLM agents.

`wrap` and `Optimizer` run the gateway's engine inside your own program. The names here are all of
thinwire's Python interface. They are imported on first use, since every `thinwire` command passes
through this file.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "CacheMiss",
    "Cost",
    "Mode",
    "OptimizedRequest",
    "Optimizer",
    "RecallHandler",
    "Span",
    "StageTrace",
    "Suspension",
    "Trace",
    "Usage",
    "UserError",
    "recall_tool",
    "wrap",
]

if TYPE_CHECKING:
    from ._optimizer import OptimizedRequest, Optimizer
    from ._recall_handler import RecallHandler
    from ._wrap import recall_tool, wrap
    from .pipeline.ledger.records import Suspension
    from .pipeline.prices import Cost
    from .pipeline.trace import CacheMiss, Span, StageTrace, Trace
    from .pipeline.usage import Usage
    from .stages.contract import Mode
    from .store.errors import UserError
else:
    _MODULES = {
        "CacheMiss": ".pipeline.trace",
        "Cost": ".pipeline.prices",
        "Mode": ".stages.contract",
        "OptimizedRequest": "._optimizer",
        "Optimizer": "._optimizer",
        "RecallHandler": "._recall_handler",
        "Span": ".pipeline.trace",
        "StageTrace": ".pipeline.trace",
        "Suspension": ".pipeline.ledger.records",
        "Trace": ".pipeline.trace",
        "Usage": ".pipeline.usage",
        "UserError": ".store.errors",
        "recall_tool": "._wrap",
        "wrap": "._wrap",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
