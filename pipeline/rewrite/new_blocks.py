"""Give a record to each block of a request that has none, by the rules that guard the agent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile

from ...stages.contract import BlockInput, BlockStage, Mode, Unable
from ...stages.drift import CONVERSATION_BUDGET
from ...stages.text.kinds import Kind
from ...stages.tools.effects import only_reads
from ..ledger.records import RECALL_ID_LENGTH, UNCHANGED, ConversationState, Form, Original, Record
from ..options import Options
from ..request.entries import Block, Result
from ..request.request import Placed, Request
from ..tokens import count_tokens
from ..wire.splice import encode
from .forms import Decide
from .recall import Recall, recall_failed, recalled_ids
from .stage_log import StageLog
from .view import PlacedBlock, View

MAX_NEW_BLOCKS = 256
_ASKED_BACK_LIMIT = 2
_MIN_SHORTENED = 100


def is_exempt(request: Request, result: Result, options: Options) -> bool:
    """Whether the user, or a program that parses it, needs the result as it is."""
    is_named = any(fnmatchcase(result.asked.call.name, p) for p in options.exempt_tools)
    return is_named or request.is_parsed(result) or request.is_pasted(result)


class NewBlocks:
    """Decides the records of one request's new blocks, in order."""

    def __init__(
        self,
        request: Request,
        state: ConversationState,
        settled: View,
        options: Options,
        stages: Sequence[BlockStage],
        recall: Recall | None,
        log: StageLog,
        decide_form: Decide,
    ) -> None:
        self.state = state
        self.records: dict[str, Record] = {}
        self.originals: list[Original] = []
        self.view = View(
            request, state.pruned, settled if settled.pruning == state.pruned else None
        )
        self._request = request
        self._options = options
        self._stages = stages
        self._way_to_recall = recall
        self._log = log
        self._decide_form = decide_form
        self._observing = options.mode is Mode.OBSERVE
        self._decided = 0

    def decide(self, known: Mapping[str, Record], was_sent: bool = False) -> None:
        """`was_sent` says that this history has gone upstream before.

        A block of it that has no record went verbatim, as an earlier release did not know it.
        """
        for placed, block in self.view.remaining():
            record = known.get(block.key)
            if record is None:
                # An old block is recorded too, or a rewind would make it new.
                record = UNCHANGED
                if placed.position >= self._request.first_new and not was_sent:
                    record = _placed(self._record(placed, block), placed, block)
                self.records[block.key] = record
            self.view.add(placed, block, record)

    def _record(self, placed: Placed, block: Block) -> Record:
        call = placed.result.asked.call
        self._decided += 1
        if self._decided > MAX_NEW_BLOCKS:
            if self._decided == MAX_NEW_BLOCKS + 1:
                for stage in self._stages:
                    self._log.unable(stage.name, f"more than {MAX_NEW_BLOCKS} blocks are new")
            return UNCHANGED
        if (ids := recalled_ids(call, self._options.recall_folder)) is not None:
            return self._recall(placed, block, ids)
        withheld = [item for item in self.view.withheld_from(call) if self._asks_back(placed, item)]
        if again := next((item for item in withheld if _same_output(item, block)), None):
            return self._asked_back(block, [again])
        if not self._stages or is_exempt(self._request, placed.result, self._options):
            return UNCHANGED
        stages = [stage for stage in self._stages if self._may_run(stage, placed)]
        if obstacle := self._obstacle_to_withholding(withheld):
            unable = partial(_unable, obstacle)
            stages = [replace(s, run=unable) if s.withholds else s for s in stages]
        record = self._decide_form(self._block(placed, block, stages), stages, self._log)
        if record.form is None:
            return record
        self.originals.append(
            Original(block.key, block.text, bool(record.cut) and not self._observing)
        )
        if self._observing:
            return _observed(record, self._options.keeps_text)
        if record.drift:
            self.state = self.state.model_copy(update={"drift": self.state.drift + record.drift})
        return record

    def _repeats(self, placed: Placed, item: PlacedBlock) -> bool:
        result, before = placed.result, item.placed.result
        is_same = before is not result and before.asked.call.purpose == result.asked.call.purpose
        return is_same and (self._observing or not item.record.observed)

    def _asks_back(self, placed: Placed, item: PlacedBlock) -> bool:
        """Whether a call repeats an earlier one although nothing can have changed its output."""
        if not self._repeats(placed, item):
            return False
        if not item.is_pruned and self._request.last_words > item.placed.position + 1:
            return False
        purpose = placed.result.asked.call.purpose
        since = takewhile(lambda other: other is not item, reversed(self.view.items))
        calls = (other.placed.result.asked.call for other in since)
        return all(call.purpose == purpose or only_reads(call) for call in calls)

    def _may_run(self, stage: BlockStage, placed: Placed) -> bool:
        traits = self._request.traits
        if stage.needs_history:
            if traits.provider_trims:
                self._log.unable(stage.name, "the provider trims the history")
                return False
            # Reading a file again straight after a reference is asking to see it.
            last = self.view.items[-1] if self.view.items else None
            just_referred = last and last.record.targets and self._repeats(placed, last)
            return not (just_referred and placed.result.asked.call.prints_source)
        return True

    def _obstacle_to_withholding(self, withheld: list[PlacedBlock]) -> str | None:
        if self._way_to_recall is None:
            return "the agent has no way to recall withheld text"
        if self.state.recall_failed:
            return "a recall failed in this conversation"
        if self.state.drift >= CONVERSATION_BUDGET:
            return "this conversation's drift budget is spent"
        if withheld:
            return "the call repeats one whose result was withheld"
        return None

    def _block(self, placed: Placed, block: Block, stages: list[BlockStage]) -> BlockInput:
        asked = placed.result.asked
        looks_back = len(block.text) >= _MIN_SHORTENED and any(s.needs_history for s in stages)
        may_refer = looks_back and block is placed.result.output
        return BlockInput(
            text=block.text,
            call=asked.call,
            count_tokens=count_tokens,
            mode=Mode.BALANCED if self._observing else self._options.mode,
            earlier=self.view.earlier(self._observing) if may_refer else [],
            user_request=self._request.user_request,
            recall=self._way_to_recall.words(block.key) if self._way_to_recall else "",
            spared=frozenset(k for k, n in self.state.asked_back.items() if n >= _ASKED_BACK_LIMIT),
        )

    def _recall(self, placed: Placed, block: Block, ids: set[str]) -> Record:
        wanted = [item for item in self.view.items if item.block.key[:RECALL_ID_LENGTH] in ids]
        record = self._asked_back(block, wanted)
        if not recall_failed(block.text, placed.result.part.is_error):
            return record
        self.state = self.state.model_copy(update={"recall_failed": True})
        may_change = self._stages and not (
            self._observing or self._request.is_parsed(placed.result)
        )
        if not (wanted and may_change):
            return record
        # The request holds the original, so the agent need not go without it.
        text = "\n".join([block.text, *map(_supplied, wanted)])
        self.originals.append(Original(block.key, block.text, withheld=False))
        form = Form(literal=encode(text).decode(), saved={"recall": 0})
        return Record(form=form, asked_back=count_tokens(text))

    def _asked_back(self, block: Block, wanted: list[PlacedBlock]) -> Record:
        """It goes out whole, and counts against the saving."""
        counts: dict[Kind, int] = dict(self.state.asked_back)
        for kind in filter(None, (item.record.cut for item in wanted)):
            counts[kind] = counts.get(kind, 0) + 1
        self.state = self.state.model_copy(update={"asked_back": counts})
        return UNCHANGED if self._observing else Record(asked_back=max(1, count_tokens(block.text)))


def _supplied(item: PlacedBlock) -> str:
    recall_id = item.block.key[:RECALL_ID_LENGTH]
    return f"[That failed, so here is the whole output with id {recall_id}:]\n{item.block.text}"


def _unable(reason: str, _: BlockInput) -> Unable:
    return Unable(reason)


def _placed(record: Record, placed: Placed, block: Block) -> Record:
    """With what tells this block from another that has the same key."""
    place = "" if placed.result.asked.has_own_id else placed.result.place
    if not (place or record.form):
        return record
    return record.model_copy(
        update={"place": place, "made_for": block.check if record.form else ""}
    )


def _observed(record: Record, keeps_text: bool) -> Record:
    def measured(form: Form | None) -> Form | None:
        return form if keeps_text or form is None else Form(literal="", saved=form.saved)

    forms = {"form": measured(record.form), "standalone": measured(record.standalone)}
    return record.model_copy(update={"observed": True, **forms})


def _same_output(item: PlacedBlock, block: Block) -> bool:
    """Apart from the envelope, whose ids and times differ on every call."""
    return len(block.body) >= _MIN_SHORTENED and item.block.body == block.body
