"""thinwire: a transparent HTTP gateway that lowers the bill of LLM agents.

`Optimizer` runs the gateway's engine inside your own program. The names here are imported on
first use, since every `thinwire` command passes through this file.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Mode", "OptimizedRequest", "Optimizer", "Trace", "UserError"]

if TYPE_CHECKING:
    from .gateway.errors import UserError
    from .gateway.library import OptimizedRequest, Optimizer
    from .pipeline.trace import Trace
    from .stages.contract import Mode
else:
    _MODULES = {
        "Mode": ".stages.contract",
        "OptimizedRequest": ".gateway.library",
        "Optimizer": ".gateway.library",
        "Trace": ".pipeline.trace",
        "UserError": ".gateway.errors",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
