"""Which tool and which file each result in a conversation's context came from.

A path is a part of the prompt, so these notes go to the ledger, and are evicted and purged with
their conversation. Each turn notes only how its history differs from an earlier turn's.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import NamedTuple

from pydantic import BaseModel

from ...pipeline.dialects.contract import PartKind
from ...pipeline.ledger.facts import Fact
from ...pipeline.ledger.records import RECALL_ID_LENGTH, parsed
from ...pipeline.ledger.store import Store
from ...pipeline.request.entries import Block, Entry, Result
from ...pipeline.rewrite.policy import can_refresh
from ...pipeline.settlement import Finished
from ...pipeline.survey.pieces import label
from ...pipeline.tokens import BYTES_PER_TOKEN
from ...stages.tools.calls import Call, Role
from ...stages.tools.commands import steps_of
from ...stages.tools.effects import file_printed

_PROGRAM = re.compile(r"[a-z][a-z0-9._+-]{0,23}")
_ONLY_PREPARE = {"cd", "echo", "printf", "export", "set", "source", "sleep", "for", "if", "while"}
_KINDS = {
    PartKind.RESULT: "a tool result",
    PartKind.CALL: "a tool call",
    PartKind.USER: "a message of the user's",
    PartKind.ASSISTANT: "a reply of the model's",
}


class Provenance(NamedTuple):
    """Of one block."""

    key: str  # the start of the block's key
    tool: str  # of a shell, with the program that it ran, as in "Bash: pytest"
    file: str  # empty unless the call read or changed exactly one
    tokens: int  # as it came, estimated from its size


class Growth(BaseModel, frozen=True):
    """One request's blocks: the first `kept` of those in the request `after`, then `added`."""

    after: str | None = None
    kept: int = 0
    added: tuple[Provenance, ...] = ()
    edit: str | None = None  # where the client has changed the earlier history, in our words
    can_refresh: bool = False


class _LastSeen(NamedTuple):
    trace_id: str
    chains: list[str]  # of its entries


def note_sources(turn: Finished) -> None:
    """Notes how a turn has grown its conversation."""
    trace, chains = turn.trace, [entry.chain for entry in turn.request.entries]
    try:
        growth = _growth(turn, chains, turn.notes.get(_LastSeen))
        turn.lessons.note(_fact(trace.conversation or "", trace.id), growth)
        turn.notes[_LastSeen] = _LastSeen(trace.id, chains)
    except Exception as error:  # the trace matters more than these names
        trace.warnings.append(f"naming tools and files failed with {type(error).__name__}")


def _growth(turn: Finished, chains: list[str], latest: _LastSeen | None) -> Growth:
    request, earlier = turn.request, latest.chains if latest else []
    # A chain covers all the entries up to its own, so the equal ones come first.
    comparable = range(min(len(earlier), len(chains)))
    shared = bisect_left(comparable, True, key=lambda n: earlier[n] != chains[n])
    new = takewhile(lambda placed: placed.position >= shared, reversed(request.results))
    results = [placed.result for placed in new][::-1]
    added = [_provenance(r, block, turn.trace.has_text) for r in results for block in r.blocks]
    return Growth(
        after=latest.trace_id if latest else None,
        kept=len(request.block_keys) - len(added),
        added=tuple(added),
        edit=_edit(request.entries, shared, len(earlier)),
        can_refresh=can_refresh(request, turn.context),
    )


def growth_of(
    store: Store, user: str, conversation: str, trace_ids: Collection[str]
) -> dict[str, Growth]:
    """By trace id. A request has none once the ledger has evicted its conversation."""
    names = {_fact(conversation, trace_id).name: trace_id for trace_id in trace_ids}
    stored = store.facts(user, names)
    growths = ((names[name], parsed(value, Growth)) for name, value in stored.items())
    return {trace_id: growth for trace_id, growth in growths if growth}


def blocks_in(growths: dict[str, Growth], trace_id: str) -> list[Provenance]:
    """The blocks of one request, the newest first, as far back as they were noted."""
    return list(_walk_back(dict(growths), trace_id))


def _walk_back(growths: dict[str, Growth], trace_id: str | None) -> Iterator[Provenance]:
    end = None
    while trace_id and (growth := growths.pop(trace_id, None)):
        yield from reversed(
            growth.added if end is None else growth.added[: max(0, end - growth.kept)]
        )
        trace_id, end = growth.after, growth.kept if end is None else min(end, growth.kept)


def _fact(conversation: str, trace_id: str) -> Fact[Growth]:
    return Fact(f"sources:{trace_id}", Growth, conversation)


def _provenance(result: Result, block: Block, keeps_text: bool) -> Provenance:
    call = result.asked.call
    tool, file = (_tool(call), _file(call)) if keeps_text else (call.name, "")
    tokens = len(block.text) // BYTES_PER_TOKEN
    return Provenance(block.key[:RECALL_ID_LENGTH], label(tool), label(file), tokens)


def _tool(call: Call) -> str:
    """A bare `cat` stands for a command that could not be taken apart, so it names nothing."""
    programs = (s.program for s in steps_of(call.command) if s.words or s.program != "cat")
    program = next((name for name in programs if name not in _ONLY_PREPARE), "")
    return f"{call.name}: {program}" if _PROGRAM.fullmatch(program) else call.name


def _file(call: Call) -> str:
    """A search has a path too, but that is only where it looked."""
    return call.path if call.role in (Role.READ, Role.EDIT) else file_printed(call) or ""


def _edit(entries: list[Entry], shared: int, earlier: int) -> str | None:
    if shared == earlier:
        return None
    if shared == len(entries):
        return f"The history went back from {earlier:,} entries to its first {shared:,}."
    entry = entries[shared]
    kind = next((words for kind, words in _KINDS.items() if kind in entry.kinds), "another kind")
    if entry.results and (tool := label(entry.results[0].asked.call.name)):
        kind = f"a result of `{tool}`"
    return f"The first difference is at entry {shared + 1:,} of {earlier:,}, which is now {kind}."
