"""One check for each rule. They send what the real engine makes of a made-up conversation.

A plain conversation goes first, as a control. A rule is refuted only by what happens to thinwire's
requests and not to that one.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import date
from typing import Literal

from ...gateway.assembly import assemble
from ...pipeline.accounting.keep_warm import refresh_body
from ...pipeline.cache.edits import mark_edits
from ...pipeline.cache.prompt import Prompt
from ...pipeline.dialects.contract import MarkForm
from ...pipeline.engine import Exchange
from ...pipeline.ledger.records import AddedMarks, Split
from ...pipeline.options import Context, Options, Rule
from ...pipeline.prices import PriceList
from ...pipeline.request.entries import digest
from ...pipeline.request.reading import RequestReader
from ...pipeline.request.request import Request
from ...pipeline.rewrite.reasoning import DROP_BLOCK_BETA
from ...pipeline.wire.splice import splice
from ...stages.contract import Mode
from ...stages.registry import CACHE_MARKS
from ...store.config.verdicts import Verdict
from .sample import READ, ResponsesSample, Sample, stock_list
from .sender import Answer, NotChecked, Refused, Sender

# What Claude Code 2.1.358 sends beside its prompt.
CLIENT_BETAS = (
    "claude-code-20250219",
    "interleaved-thinking-2025-05-14",
    "context-management-2025-06-27",
    "per-turn-control-2026-07-01",
    "mid-conversation-tool-changes-2026-07-01",
    "thinking-token-count-2026-05-13",
    "advanced-tool-use-2025-11-20",
    "effort-2025-11-24",
)
CLIENT_FIELDS = {
    "metadata": {"user_id": "thinwire-doctor"},
    "thinking": {"type": "adaptive", "display": "omitted"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "output_config": {"effort": "medium"},
    "stream": True,
}
_SLACK = 160  # tokens: a cache may be read in steps of 128
_SPLIT_SLACK = 1  # token: the two sides of a line's end may have been one
_PAUSE = 7 * 86_400  # which only the engine's clock makes
_OLD_RESULT_TOKENS = 1800
_NO_REASONING = "the model answered without reasoning, so there was none to lose"
_ON_RESPONSES = (Rule.REWRITTEN_HISTORY, Rule.FRESH_START)

_Send = Callable[[Sample], Awaitable[Answer]]


class _Refuted(Exception):
    pass


class _Gateway:
    """The engine, with a ledger in memory and a clock that a check may move on."""

    def __init__(
        self, sender: Sender, prices: PriceList, options: Options, betas: tuple[str, ...]
    ) -> None:
        self.now = 1.0
        self.last: Exchange | None = None
        self._sender, self._betas = sender, betas
        self._engine = assemble(options, prices)

    def see(self, sample: Sample) -> Exchange:
        """Has the engine decide on a turn that the provider need not be paid for."""
        self.now += 1
        self.last = self._engine.optimize(sample.body(), self._sender.route, Context(now=self.now))
        return self.last

    async def send(self, sample: Sample) -> Answer:
        exchange = self.see(sample)
        answer = await self._sender.ask(exchange.body, self._betas)
        exchange.finish(answer.reply)
        return answer


class LiveChecks:
    """Checks every rule on one host and model."""

    def __init__(self, sender: Sender, prices: PriceList) -> None:
        self._sender, self._prices, self._model = sender, prices, sender.model
        self._is_anthropic = sender.route.dialect.takes_marks
        self._thinks = self._model.binds_reasoning
        self._betas = (DROP_BLOCK_BETA,) if self._is_anthropic and self._thinks else ()
        self._unread: int | None = None  # what the control left unread; None if it read no cache

    async def verdicts(self) -> AsyncIterator[Verdict]:
        checks = {
            Rule.REWRITTEN_HISTORY: self._rewritten_history,
            Rule.ADDED_MARKS: self._added_marks,
            Rule.LENGTHENED_MARKS: self._lengthened_marks,
            Rule.SPLIT_TEXT: self._split_text,
            Rule.REFRESH: self._refresh,
            Rule.FRESH_START: self._fresh_start,
        }
        obstacle = await self._control()
        for rule, check in checks.items():
            if not self._is_anthropic and rule not in _ON_RESPONSES:
                yield verdict(rule, "not checked", "thinwire leans on it only with Claude")
            elif obstacle:
                yield verdict(rule, "not checked", obstacle)
            else:
                yield await self._judge(rule, check)

    async def _judge(self, rule: Rule, check: Callable[[], Awaitable[str]]) -> Verdict:
        try:
            return verdict(rule, "confirmed", await check())
        except NotChecked as reason:
            return verdict(rule, "not checked", str(reason))
        except _Refuted as evidence:
            return verdict(rule, "refuted", str(evidence))
        except Refused as refusal:
            try:  # an account that has run out of credit is refused in the same way
                await self._direct(self._sample(is_cacheable=False).with_question())
            except (Refused, NotChecked):
                return verdict(rule, "not checked", f"{refusal}, and fails a plain request too")
            return verdict(rule, "refuted", f"{refusal}, and accepts a plain request")

    async def _control(self) -> str | None:
        """Returns why nothing can be checked, if that is so."""
        sample = self._sample(thinks=self._thinks).with_orders().with_question()
        try:
            before = await self._direct(sample)
            for _ in range(2):
                after = await self._direct(sample.with_question(before.document))
                if 2 * after.usage.cache_read > before.usage.prompt:
                    self._unread = max(0, before.usage.prompt - after.usage.cache_read)
                    break
                before = after
        except (Refused, NotChecked) as error:
            return f"a plain request failed: {error}"
        return None

    async def _rewritten_history(self) -> str:
        gateway, sample = self._gateway(), self._sample(thinks=self._thinks).with_orders()
        if not gateway.see(sample).trace.tokens_saved:
            raise NotChecked("the engine left the sample as it was")
        first = await gateway.send(sample.with_question())
        read = await self._read_next(gateway.send, sample, first)
        if not self._thinks:
            return f"accepted, and {read}; this model does not bind its reasoning"
        if not sample.has_reasoning:
            raise NotChecked(f"accepted, and {read}, but {_NO_REASONING}")
        return f"accepted with its reasoning, and {read}"

    async def _added_marks(self) -> str:
        gateway, sample = self._gateway(plans_cache=True), self._sample(is_marked=False)
        gateway.see(sample)
        first = await gateway.send(sample.with_question())
        if not gateway.last or gateway.last.body == sample.body():
            raise NotChecked("thinwire adds no cache marks for this model")
        return f"accepted, and {await self._read_next(gateway.send, sample, first)}"

    async def _lengthened_marks(self) -> str:
        async def send(sample: Sample) -> Answer:
            request = self._read(sample)
            prompt = _prompt(request)
            edits = mark_edits(
                request, MarkForm.CONTROL, prompt, AddedMarks(long_end=prompt.last_place)
            )
            return await self._sender.ask(splice(request.body, edits))

        sample = self._sample().with_question()
        first = await send(sample)
        read = await self._read_next(send, sample, first)
        if not (written := first.usage.cache_write_long):
            raise _Refuted("accepted, but nothing was written with the 1-hour lifetime")
        return f"{written:,} tokens were written for an hour, and {read}"

    async def _split_text(self) -> str:
        """The provider must count the same tokens, and find the first part by itself."""
        self._need_cache()
        sample = self._sample(is_marked=False)
        shared = sample.system + "\n"

        async def send(ending: str, splits: bool) -> Answer:
            sample.system = shared + ending
            request = self._read(sample)
            prompt = _prompt(request)
            # The mark stands on the first part, as on a piece of the prompt's last opening block.
            last = prompt.opening - 1
            prompt.blocks[last] = prompt.blocks[last]._replace(cut=len(shared))
            split = Split(text=digest(sample.system), at=len(shared))
            edits = mark_edits(request, MarkForm.CONTROL, prompt, AddedMarks(places=(last,)), split)
            return await self._sender.ask(splice(request.body, edits if splits else ()))

        whole, split = await send("It is noon.", False), await send("It is noon.", True)
        counts = f"{split.usage.prompt:,} tokens, against {whole.usage.prompt:,} for the whole text"
        if abs(split.usage.prompt - whole.usage.prompt) > _SPLIT_SLACK:
            raise _Refuted(f"accepted, but it counted {counts}")
        for ending in ("It is late.", "It is early."):
            after = await send(ending, True)
            if 2 * after.usage.cache_read > split.usage.prompt:
                return f"it counted {counts}, and {_read(split, after)}"
        raise _Refuted(f"accepted, but twice it missed the cache: {_read(split, after)}")

    async def _refresh(self) -> str:
        self._need_cache()
        sample = self._sample().with_question()
        sample.fields |= CLIENT_FIELDS
        try:
            first = await self._sender.ask(sample.body(), CLIENT_BETAS)
        except Refused as refusal:
            raise NotChecked(f"{refusal} to Claude Code's own fields and betas") from None
        for _ in range(2):
            answer = await self._sender.ask(refresh_body(self._read(sample)), CLIENT_BETAS)
            if answer.usage.output > 1:
                raise _Refuted(f"it was billed {answer.usage.output:,} tokens of output")
            if self._has_read(first, answer):
                return f"accepted with Claude Code's fields and betas, and {_read(first, answer)}"
        raise _Refuted(f"accepted, but twice it missed the cache: {_read(first, answer)}")

    async def _fresh_start(self) -> str:
        if not (self._thinks and self._model.may_drop_reasoning):
            raise NotChecked("max makes no fresh start with this model")
        gateway, sample = self._gateway(), self._sample(thinks=True)
        sample.tool_choice = "auto"  # nothing is pruned unless the model may recall it
        gateway.see(sample.with_result(READ, stock_list(_OLD_RESULT_TOKENS)))
        try:
            before = await gateway.send(sample.with_question())
        except Refused as refusal:
            raise NotChecked(f"{refusal} before the fresh start") from None
        sample.with_question(before.document)
        if not sample.has_reasoning:
            raise NotChecked(_NO_REASONING)
        gateway.now += _PAUSE
        fresh = await gateway.send(sample)
        if not gateway.last or not gateway.last.trace.pruned_results:
            raise NotChecked("the engine left the sample as it was")
        if (await gateway.send(sample.with_question(fresh.document))).reply.reasoning_dropped:
            raise _Refuted("the provider dropped the reasoning that came after it")
        sizes = f"{before.usage.prompt:,} tokens to {fresh.usage.prompt:,}"
        return f"accepted, as was the turn after it; the prompt went from {sizes}"

    async def _read_next(self, send: _Send, sample: Sample, before: Answer) -> str:
        """Goes on with a conversation. One miss may be the provider's bad moment, and two not."""
        for _ in range(2):
            after = await send(sample.with_question(before.document))
            if after.reply.reasoning_dropped:
                raise _Refuted("accepted, but the provider dropped the earlier reasoning")
            self._need_cache()
            evidence = _read(before, after)
            if self._has_read(before, after):
                return evidence
            before = after
        raise _Refuted(f"accepted, but twice it missed the cache: {evidence}")

    def _need_cache(self) -> None:
        if self._unread is None:
            raise NotChecked("the provider read no cache for a plain conversation")

    def _has_read(self, before: Answer, after: Answer) -> bool:
        return before.usage.prompt - after.usage.cache_read <= (self._unread or 0) + _SLACK

    def _sample(self, **traits: bool) -> Sample:
        return (Sample if self._is_anthropic else ResponsesSample)(self._model, **traits)

    def _gateway(self, plans_cache: bool = False) -> _Gateway:
        """Cache marks have checks of their own, and must not decide another."""
        idle = frozenset(() if plans_cache else [CACHE_MARKS])
        options = Options(mode=Mode.MAX, disabled_stages=idle, recall_folder="/recall")
        return _Gateway(self._sender, self._prices, options, self._betas)

    def _read(self, sample: Sample) -> Request:
        return RequestReader().read(sample.body(), self._sender.route.dialect, "")

    async def _direct(self, sample: Sample) -> Answer:
        return await self._sender.ask(sample.body(), self._betas)


def _prompt(request: Request) -> Prompt:
    return Prompt.of(request, request.dialect.preamble_fields, splits=False, earlier=None)


def _read(before: Answer, after: Answer) -> str:
    return f"the next request read {after.usage.cache_read:,} of {before.usage.prompt:,} tokens"


def verdict(
    rule: Rule, status: Literal["confirmed", "refuted", "not checked"], evidence: str
) -> Verdict:
    return Verdict(rule=rule, status=status, evidence=evidence, checked_on=date.today())
