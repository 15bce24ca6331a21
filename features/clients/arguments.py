"""Find an option among a client's arguments."""

from collections.abc import Callable, Sequence
from itertools import takewhile


def take_option(
    args: Sequence[str], *names: str, only: Callable[[str], bool] = lambda _: True
) -> tuple[list[str], list[str]]:
    """The option's values, and the other arguments. What follows `--` is never an option."""
    values: list[str] = []
    rest: list[str] = []
    at = 0
    while at < len(args) and args[at] != "--":
        value, width = _value_at(args, at, names)
        if value is not None and only(value):
            values.append(value)
        else:
            rest += args[at : at + width]
        at += width
    return values, [*rest, *args[at:]]


def has_option(args: Sequence[str], *names: str) -> bool:
    options = takewhile(lambda word: word != "--", args)
    return any(word.startswith("-") and word.partition("=")[0] in names for word in options)


def last_value(args: Sequence[str], *names: str) -> str | None:
    values, _ = take_option(args, *names)
    return values[-1] if values else None


def _value_at(args: Sequence[str], at: int, names: Sequence[str]) -> tuple[str | None, int]:
    word = args[at]
    if word in names:
        return (args[at + 1], 2) if at + 1 < len(args) else (None, 1)
    for name in names:
        is_short = not name.startswith("--")
        if word.startswith(name if is_short else f"{name}="):
            return word.removeprefix(name).removeprefix("="), 1
    return None, 1
