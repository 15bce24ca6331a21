"""The engine: request bytes in, request bytes and a trace out.

The server, replay and the library all run this. It does no I/O of its own: time comes in with
each request, and records through the ledger's store.
"""

import time
from collections.abc import Sequence
from functools import partial

from ..stages.contract import BlockStage, Mode
from ..stages.history import HistoryStage
from ..stages.registry import BLOCK_STAGES, HISTORY_STAGES
from .accounting import Accountant
from .dialects import Route
from .ledger import Ledger
from .options import Context, Options
from .outcome import Outcome
from .prices import PriceList
from .pruning import CONTEXT_EDITING_BETA
from .report import report
from .request import Request, RequestReader
from .rewrite import Rewrite, Stages
from .spans import Unreadable
from .splice import splice
from .trace import Trace


class Engine:
    def __init__(
        self,
        options: Options,
        ledger: Ledger,
        prices: PriceList,
        block_stages: Sequence[BlockStage] = BLOCK_STAGES,
        history_stages: Sequence[HistoryStage] = HISTORY_STAGES,
    ) -> None:
        self.options = options
        self.ledger = ledger
        self.prices = prices
        self.accountant = Accountant(ledger)
        self.reader = RequestReader(options.own_tools)
        mode = Mode.BALANCED if options.mode is Mode.OBSERVE else options.mode

        def runs(stage: BlockStage | HistoryStage) -> bool:
            return mode in stage.modes and stage.name not in options.disabled_stages

        history = () if options.mode is Mode.OBSERVE else tuple(filter(runs, history_stages))
        self._stages = Stages(tuple(filter(runs, block_stages)), history)

    def optimize(self, body: bytes, route: Route, context: Context) -> Outcome:
        """`body` is decompressed. When nothing changes, the outcome holds the same object."""
        start = time.perf_counter()
        trace = Trace(
            user=context.user,
            kind="turn" if route.generates else "other",
            dialect=route.dialect.name,
            mode=self.options.mode,
            subscription=context.subscription,
            bytes_in=len(body),
            has_text=self.options.keeps_text,
        )
        outcome = Outcome(body, trace)
        try:
            request = self.reader.read(body, route.dialect, context.user)
            trace.model = request.model or route.model or None
            rewrite = self._rewrite(request, context, trace)
            edits = rewrite.edits()
            betas = (CONTEXT_EDITING_BETA,) if rewrite.expected_clearing else ()
            describe = partial(report, trace, rewrite, edits)
            outcome = Outcome(splice(body, edits), trace, body, betas, describe)
            outcome.needs_watching = bool(rewrite.turn.pruned or rewrite.was_refused)
        except Unreadable as error:
            trace.reason = str(error)
        except Exception as error:
            trace.reason = f"thinwire failed with {type(error).__name__}"
            trace.warnings.append(trace.reason)
        trace.bytes_out = len(outcome.body)
        trace.engine_ms = round((time.perf_counter() - start) * 1000, 3)
        return outcome

    def _rewrite(self, request: Request, context: Context, trace: Trace) -> Rewrite:
        model = self.prices.model(trace.model or "", request.dialect.name.startswith("bedrock"))
        rewrite = Rewrite(request, context, self.options, self.ledger, model)
        if trace.kind == "turn":
            try:
                rewrite.decide(Stages() if rewrite.why_left_alone else self._stages)
            except Exception as error:
                # Going verbatim would be an edit, so the recorded forms are still repeated.
                trace.warnings.append(f"new changes failed with {type(error).__name__}")
                rewrite = Rewrite(request, context, self.options, self.ledger, model)
                rewrite.decide(Stages())
        return rewrite
