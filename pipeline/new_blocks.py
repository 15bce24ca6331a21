"""Give a record to each block of a request that has none, by the rules that guard the agent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import takewhile

from ..stages.contract import Block, BlockStage, Mode, Unable
from ..stages.effects import only_reads
from ..stages.kinds import Kind
from .drift import CONVERSATION_BUDGET
from .entries import Leaf, Result
from .forms import decide_form
from .options import Options
from .outline import Placed
from .records import RECALL_ID_LENGTH, UNCHANGED, Form, Original, Record, Turn
from .request import Request
from .stage_log import StageLog
from .tokens import count_tokens
from .view import Item, View
from .way_back import WayBack, recall_failed, recalled_ids

MAX_NEW_BLOCKS = 256
_ASKED_BACK_LIMIT = 2
_MIN_SHORTENED = 100


def is_exempt(request: Request, result: Result, options: Options) -> bool:
    """Whether the user, or a program that parses it, needs the result as it is."""
    name = result.asked.call.name
    return request.is_parsed(result) or any(fnmatchcase(name, p) for p in options.exempt_tools)


class NewBlocks:
    """Decides the records of one request's new blocks, in order."""

    def __init__(
        self,
        request: Request,
        turn: Turn,
        options: Options,
        stages: Sequence[BlockStage],
        way_back: WayBack | None,
        log: StageLog,
    ) -> None:
        self.turn = turn
        self.records: dict[str, Record] = {}
        self.originals: list[Original] = []
        self.view = View(request, turn.pruned)
        self._request = request
        self._options = options
        self._stages = stages
        self._way_back = way_back
        self._log = log
        self._observing = options.mode is Mode.OBSERVE
        self._decided = 0

    def decide(self, known: Mapping[str, Record]) -> None:
        for placed in self.view.begin(self._request, known):
            if not placed.result.leaves:
                self.view.pass_over(placed)
            for leaf in placed.result.leaves:
                record = known.get(leaf.key)
                if record is None:
                    # An old block is recorded too, or a rewind would make it new.
                    is_new = placed.position >= self._request.first_new
                    record = (
                        _placed(self._record(placed, leaf), placed, leaf) if is_new else UNCHANGED
                    )
                    self.records[leaf.key] = record
                self.view.add(placed, leaf, record)

    def _record(self, placed: Placed, leaf: Leaf) -> Record:
        call = placed.result.asked.call
        self._decided += 1
        if self._decided > MAX_NEW_BLOCKS:
            if self._decided == MAX_NEW_BLOCKS + 1:
                for stage in self._stages:
                    self._log.unable(stage.name, f"more than {MAX_NEW_BLOCKS} blocks are new")
            return UNCHANGED
        if (ids := recalled_ids(call, self._options.recall_folder)) is not None:
            return self._recall(placed, leaf, ids)
        withheld = [item for item in self.view.withheld_from(call) if self._asks_back(placed, item)]
        if again := next((item for item in withheld if _same_output(item, leaf)), None):
            return self._asked_back(leaf, [again])
        if not self._stages or is_exempt(self._request, placed.result, self._options):
            return UNCHANGED
        stages = [stage for stage in self._stages if self._may_run(stage, placed)]
        if obstacle := self._obstacle_to_withholding(withheld):
            unable = Unable(obstacle)
            stages = [replace(s, run=lambda _: unable) if s.withholds else s for s in stages]
        record = decide_form(self._block(placed, leaf, stages), stages, self._log)
        if record.form is None:
            return record
        self.originals.append(
            Original(leaf.key, leaf.text, bool(record.cut) and not self._observing)
        )
        if self._observing:
            return _observed(record, self._options.keeps_text)
        if record.drift:
            self.turn = self.turn.model_copy(update={"drift": self.turn.drift + record.drift})
        return record

    def _repeats(self, placed: Placed, item: Item) -> bool:
        result, before = placed.result, item.placed.result
        is_same = before is not result and before.asked.call.purpose == result.asked.call.purpose
        return is_same and (self._observing or not item.record.observed)

    def _asks_back(self, placed: Placed, item: Item) -> bool:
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

    def _obstacle_to_withholding(self, withheld: list[Item]) -> str | None:
        if self._way_back is None:
            return "the agent has no way back to withheld text"
        if self.turn.recall_failed:
            return "a recall failed in this conversation"
        if self.turn.drift >= CONVERSATION_BUDGET:
            return "this conversation's drift budget is spent"
        if withheld:
            return "the call repeats one whose result was withheld"
        return None

    def _block(self, placed: Placed, leaf: Leaf, stages: list[BlockStage]) -> Block:
        asked = placed.result.asked
        looks_back = len(leaf.text) >= _MIN_SHORTENED and any(s.needs_history for s in stages)
        may_refer = looks_back and leaf is placed.result.output
        return Block(
            text=leaf.text,
            call=asked.call,
            count_tokens=count_tokens,
            mode=Mode.BALANCED if self._observing else self._options.mode,
            earlier=self.view.earlier(self._observing) if may_refer else [],
            answered=self.view.answered(but=placed.result),
            user_request=self._request.user_request,
            way_back=self._way_back.words(leaf.key) if self._way_back else "",
            spared=frozenset(k for k, n in self.turn.asked_back.items() if n >= _ASKED_BACK_LIMIT),
        )

    def _recall(self, placed: Placed, leaf: Leaf, ids: set[str]) -> Record:
        if recall_failed(leaf.text, placed.result.part.is_error):
            self.turn = self.turn.model_copy(update={"recall_failed": True})
        wanted = [item for item in self.view.items if item.leaf.key[:RECALL_ID_LENGTH] in ids]
        return self._asked_back(leaf, wanted)

    def _asked_back(self, leaf: Leaf, wanted: list[Item]) -> Record:
        """It goes out whole, and counts against the saving."""
        counts: dict[Kind, int] = dict(self.turn.asked_back)
        for kind in filter(None, (item.record.cut for item in wanted)):
            counts[kind] = counts.get(kind, 0) + 1
        self.turn = self.turn.model_copy(update={"asked_back": counts})
        return UNCHANGED if self._observing else Record(asked_back=max(1, count_tokens(leaf.text)))


def _placed(record: Record, placed: Placed, leaf: Leaf) -> Record:
    """With what tells this block from another that has the same key."""
    place = "" if placed.result.asked.has_own_id else placed.result.place
    if not (place or record.form):
        return record
    return record.model_copy(update={"place": place, "made_for": leaf.check if record.form else ""})


def _observed(record: Record, keeps_text: bool) -> Record:
    def measured(form: Form | None) -> Form | None:
        return form if keeps_text or form is None else Form(literal="", saved=form.saved)

    forms = {"form": measured(record.form), "standalone": measured(record.standalone)}
    return record.model_copy(update={"observed": True, **forms})


def _same_output(item: Item, leaf: Leaf) -> bool:
    """Apart from the envelope, whose ids and times differ on every call."""
    return len(leaf.body) >= _MIN_SHORTENED and item.leaf.body == leaf.body
