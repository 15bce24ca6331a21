"""Find out which results the provider's `keep` counts, from how many it says it has cleared."""

from collections.abc import Sequence
from itertools import product

from ...pipeline.rewrite.pruning import CONTEXT_EDITING_BETA, context_edit
from ...pipeline.rules import SHORT_RESULT, KeepCount
from .line import Line
from .sample import LIST, READ, Sample

_Result = tuple[str, int]  # its tool, and its length
_LONG, _JUST_LONG, _JUST_SHORT = (READ, 200), (READ, SHORT_RESULT), (READ, SHORT_RESULT - 1)
_EXCLUDED = (LIST, 200)
# Each reading clears another number of the first. The others try the one that fits, at its edges.
_TRIALS: tuple[tuple[Sequence[_Result], int], ...] = (
    ([*[_LONG] * 6, (READ, 2), (READ, 2), _EXCLUDED], 4),
    ([_LONG, _EXCLUDED, *[_LONG] * 5, _JUST_SHORT, _JUST_LONG, _JUST_LONG, (LIST, 2)], 5),
    ([_LONG, _JUST_SHORT, _EXCLUDED, _LONG], 0),
)
_READINGS = [
    KeepCount(excluded_tools=excluded, short_results=short)
    for excluded, short in product((True, False), repeat=2)
]


async def find_keep_count(line: Line) -> tuple[KeepCount | None, str]:
    """The one reading that explains every reply, if there is one, and the evidence."""
    fitting, seen = _READINGS, []
    for results, keep in _TRIALS:
        sample = Sample(line.model, is_marked=False, is_cacheable=False)
        for tool, length in results:
            sample.with_result(tool, ("pears " * length)[: length - 1] + ".")
        sample.fields |= {"context_management": {"edits": [context_edit(keep, {LIST})]}}
        sample.fields["max_tokens"] = 16
        answer = await line.ask(sample.with_question().body(), [CONTEXT_EDITING_BETA])
        cleared = answer.reply.results_cleared or 0
        seen.append(f"{cleared} of {len(results)} with keep {keep}")
        fitting = [rule for rule in fitting if _cleared(rule, results, keep) == cleared]
        if not fitting:
            return None, f"it cleared {', '.join(seen)}, which fits no known way of counting"
    return fitting[0], f"{_in_words(fitting[0])}: it cleared {', '.join(seen)}"


def _cleared(rule: KeepCount, results: Sequence[_Result], keep: int) -> int:
    counted = [tool for tool, size in results if rule.counts(tool == LIST, size < SHORT_RESULT)]
    return counted[: len(counted) - keep].count(READ)


def _in_words(rule: KeepCount) -> str:
    tools, short = (
        "counts" if each else "skips" for each in (rule.excluded_tools, rule.short_results)
    )
    return f"keep {tools} excluded tools, and {short} results under {SHORT_RESULT} characters"
