"""The kinds of place that odds are kept for, and what is assumed of each at first.

A short write pays if about one prefix in five is read. A long one pays if two in five of those that
miss the short lifetime still come within the long one. Each assumption says on which side of these
a kind starts, and by how far.
"""

from .odds import Kind, Odds
from .prefixes import Branch

LATE, LAPSED = "late", "lapsed"  # it came again after the short lifetime, and after the long one

_MANY = 4  # uses, past which one more says nothing new
_TURNS_APART = 8  # a program may always stop after so many calls, and its last is never read
_SMALL = 4096  # characters. Each further class of size is four times as large.
_UNSEEN = Odds(0.1, 0.05)  # most prompts that nothing has shown to repeat don't
_AUTOMATIC = Odds(0.5, 0)  # the provider's own writes go on until they are seen not to pay
# A conversation that has gone on mostly goes on again, and one that has paused pauses again.
_OWN = {"": Odds(0.75, 0.25), LATE: Odds(0.6, 0.6), LAPSED: Odds(0.5, 0.4)}
# What several conversations have sent comes again at about the same interval.
_SHARED = {"": Odds(0.7, 0.25), LATE: Odds(0.2, 0.7), LAPSED: _UNSEEN}


def unseen(place: str, is_last: bool, is_automatic: bool, marks_own_end: bool) -> Kind:
    """Of blocks sent for the first time. The last is apart, as a question is from its document.

    A client that marks its own end says that it means to go on.
    """
    assumed = _AUTOMATIC if is_automatic else _OWN[""] if marks_own_end else _UNSEEN
    return Kind(f"{place}{'.' * is_last}", assumed)


def added(turn: int, is_last: bool, pause: str) -> Kind:
    """Of the blocks that a conversation adds to its history."""
    return Kind(f"turn {min(turn, _TURNS_APART)}{'.' * is_last} {pause}", _OWN.get(pause, _UNSEEN))


def of_size(kind: Kind, size: int) -> Kind:
    """Within one program, a long document and a short question are of different kinds."""
    return kind._replace(name=f"{kind.name}#{(size // _SMALL).bit_length() // 2}")


def of_any_size(name: str) -> str:
    return name.partition("#")[0]


def repeated(is_own: bool, is_opening: bool, uses: int, pause: str) -> Kind:
    """Of blocks that have come again, in one conversation or in several."""
    place = "opening" if is_opening else "own" if is_own else "shared"
    assumed = (_OWN if is_own else _SHARED).get(pause, _UNSEEN)
    name = f"{place}{'.' * (is_own and is_opening)} x{min(uses, _MANY)} {pause}"
    return Kind(name, assumed, is_of_program=not is_opening)


def in_the_long_run(branch: Branch, is_opening: bool) -> tuple[Kind, Kind]:
    """What a branch is taken to become if it comes again soon, and if it comes late."""
    is_own = bool(branch.conversation)
    soon = repeated(is_own, is_opening, _MANY, branch.pause if is_own else "")
    return soon, repeated(is_own, is_opening, _MANY, LATE)
