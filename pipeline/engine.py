"""The engine: request bytes in, request bytes and a trace out.

The server, replay and the library all run this. It does no I/O of its own: time comes in with
each request, and records through the ledger's store.
"""

import time
from collections.abc import Sequence

from ..stages.contract import BlockStage, Mode
from ..stages.history import HistoryStage
from ..stages.markers import MARKER
from ..stages.registry import BLOCK_STAGES, HISTORY_STAGES
from . import pruning
from .accounting import Accountant
from .dialects import Route
from .ledger import Ledger
from .options import Context, Options
from .outcome import Outcome
from .prices import PriceList
from .request import Request, RequestReader
from .rewrite import Rewrite, Stages
from .shape import context_of, repeated_calls
from .spans import Unreadable
from .splice import Edit, splice
from .trace import Span, Trace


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
        self.reader = RequestReader()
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
        outcome = Outcome(body, trace, original=body)
        try:
            request = self.reader.read(body, route.dialect, context.user)
            trace.model = request.model or route.model or None
            self._rewrite(request, route, context, outcome)
        except Unreadable as error:
            trace.reason = str(error)
        except Exception as error:
            trace.reason = f"thinwire failed with {type(error).__name__}"
            trace.warnings.append(trace.reason)
        trace.bytes_out = len(outcome.body)
        trace.engine_ms = round((time.perf_counter() - start) * 1000, 3)
        return outcome

    def _rewrite(self, request: Request, route: Route, context: Context, outcome: Outcome) -> None:
        trace, model = outcome.trace, self.prices.model(outcome.trace.model or "")
        rewrite = Rewrite(request, context, self.options, self.ledger, model)
        if route.generates:
            try:
                rewrite.decide(Stages() if rewrite.is_left_alone else self._stages)
            except Exception as error:
                # Going verbatim would be an edit, so the recorded forms are still repeated.
                trace.warnings.append(f"new changes failed with {type(error).__name__}")
                rewrite = Rewrite(request, context, self.options, self.ledger, model)
                rewrite.decide(Stages())
            outcome.pending = rewrite.pending()
            trace.context, trace.repeated_calls = context_of(request), repeated_calls(request)
            trace.pause_seconds = outcome.pending.pause
        edits = sorted(rewrite.edits(), key=lambda edit: edit[:2])
        body = splice(request.body, edits)
        self._describe(trace, rewrite, edits)
        trace.reason = self._reason(trace, rewrite, route, context)
        outcome.body = body
        if rewrite.expected_clearing:
            outcome.betas = (pruning.CONTEXT_EDITING_BETA,)

    def _describe(self, trace: Trace, rewrite: Rewrite, edits: list[Edit]) -> None:
        new, view = rewrite.new_records, rewrite.view
        saved = view.saved()
        if rewrite.turn.pruned:
            saved[pruning.STAGE] = pruning.tokens_freed(view, rewrite.records)
        trace.conversation = rewrite.past.conversation
        trace.group = rewrite.turn.group
        trace.outcome = "optimized" if edits else "verbatim"
        trace.stages = rewrite.log.traces()
        trace.spans = [
            Span(start, end, cause, record, record is None or record in new)
            for start, end, _, cause, record in edits
        ]
        trace.saved_by_stage, trace.tokens_saved = dict(saved), saved.total()
        trace.drift = max((r.drift for r in new.values() if not r.observed), default=0)
        trace.fallbacks = view.fallbacks
        trace.conversation_drift = rewrite.turn.drift
        trace.pruned_results = rewrite.newly_pruned
        trace.recalls = sum(record.asked_back > 0 for record in new.values())
        if self.options.mode is Mode.OBSERVE:
            trace.observed = [key for key, record in new.items() if record.observed]
            trace.would_save_tokens = view.saved(observed=True).total()
        if rewrite.store_error:
            trace.warnings.append(f"the store could not be written: {rewrite.store_error}")
        if _quotes_marker(rewrite.request):
            trace.warnings.append("a thinwire marker is in a tool call's input")

    def _reason(self, trace: Trace, rewrite: Rewrite, route: Route, context: Context) -> str:
        if not route.generates:
            why = "this route only repeats recorded forms"
        elif context.bypass:
            why = "the client asked for a bypass"
        elif rewrite.is_left_alone:
            why = "this conversation is in the holdout group"
        elif rewrite.store_error:
            why = "the store could not be written"
        elif self.options.mode is Mode.OBSERVE:
            why = "observe mode changes nothing new"
        elif changed := [stage.name for stage in trace.stages if stage.changed]:
            why = f"changed by {', '.join(changed)}"
        else:
            why = "nothing new to save" if trace.spans else "nothing to save"
        repeated = sum(not span.is_new for span in trace.spans)
        forms = "form" if repeated == 1 else "forms"
        return f"{why}; repeated {repeated} recorded {forms}" if repeated else why


def _quotes_marker(request: Request) -> bool:
    """The model may be about to write one into a file, in place of the text it stands for."""
    latest = request.entries[request.replies[-1] :] if request.replies else []
    calls = (asked.call for entry in latest for asked in entry.calls.values())
    return any(MARKER.search(text) for call in calls for text in call.texts)
