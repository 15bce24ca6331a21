"""Choose old results to drop from a history whose cache is cold, when an edit costs nothing."""

import re
from collections.abc import Sequence
from functools import lru_cache

from .contract import Mode, Unable
from .history import History, OldResult, Plan
from .text.patterns import USERS_WORDS
from .text.wording import counted
from .tools.calls import Call, Role

TURNS_KEPT = 2
_MIN_RESULT_TOKENS = 120
_MIN_TOKENS_FREED = 2000  # less is not worth any risk of a re-read
_SUBAGENTS = ("agent", "task", "taskoutput", "wait_agent")
_EDITS = re.compile(r"\bapply_patch\b")
_SCRIPTED_TOOL = re.compile(r"\btools\.(?!exec_command\b|write_stdin\b)\w+\(")
_INSTRUCTIONS = re.compile(r"\b(?:SKILL|AGENTS|CLAUDE|GEMINI)\.md\b")


def prune_cold_history(history: History) -> Plan | Unable | None:
    if not history.is_cold:
        return None
    if history.obstacle_to_pruning:
        return history.obstacle_to_pruning
    results = history.results()
    old = [result for result in results if result.age >= TURNS_KEPT]
    worth_it = (r for r in old if r.tokens >= _MIN_RESULT_TOKENS or r.points_at)
    allowed = {r.key for r in worth_it if _may_go(r, history)} | {r.key for r in old if r.pruned}
    chosen = _without_orphans(results, allowed)
    new = [result for result in results if result.key in chosen and not result.pruned]
    tokens = sum(result.tokens for result in new)
    if tokens < _MIN_TOKENS_FREED:
        return None
    taken = f"{counted(len(new), 'result')} of {counted(tokens, 'token')}"
    note = f"pruned {taken} from a cold history"
    keys = frozenset(result.key for result in new)
    return Plan(note, {"results": len(new), "tokens": tokens}, prune=keys)


def _may_go(result: OldResult, history: History) -> bool:
    if result.is_in_use:
        return False
    is_allowed = is_repeatable(result.call) or (
        history.mode is Mode.MAX and _is_information(result.call)
    )
    return result.removable and is_allowed and not USERS_WORDS.search(result.text)


def _is_information(call: Call) -> bool:
    """What informs the agent, as against what instructs it or speaks for the user."""
    return call.role in (Role.WEB, Role.EDIT) or call.name.lower() in _SUBAGENTS


def is_repeatable(call: Call) -> bool:
    return _is_repeatable(call.role, call.path, call.command)


@lru_cache(maxsize=1024)  # keep-warm asks about every call of a history, on every turn
def _is_repeatable(role: Role, path: str, command: str) -> bool:
    if _INSTRUCTIONS.search(path or command):  # reading one is loading a skill
        return False
    if role is Role.SHELL:
        return not (_EDITS.search(command) or _SCRIPTED_TOOL.search(command))
    return role in (Role.READ, Role.SEARCH)


def _without_orphans(results: Sequence[OldResult], keys: set[str]) -> set[str]:
    """References point backwards, so one pass from the end finds all that must stay."""
    chosen = set(keys)
    for result in reversed(results):
        if result.key not in chosen:
            chosen -= result.points_at
    return chosen
