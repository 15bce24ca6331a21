"""Why text is paid for again in full, and what to do about it, in the words that users read."""

from enum import StrEnum

from ..prices import PriceList


class Cause(StrEnum):
    """Traces store the values, so none can change."""

    TIMESTAMP = "timestamp"
    ID = "id"
    CHANGING = "changing"
    INSIDE_TEXT = "inside_text"
    MOVED = "moved"
    TOOL_ORDER = "tool_order"
    INSTRUCTIONS = "instructions"
    TOO_SHORT = "too_short"
    NO_MARKS = "no_marks"
    LEFT_ALONE = "left_alone"
    PAUSED = "paused"
    EXPIRED = "expired"
    PARALLEL = "parallel"
    LEARNING = "learning"
    PROVIDER = "provider"
    BATCH = "batch"
    WINDOW = "window"


CAN_WAIT = (Cause.BATCH, Cause.WINDOW)  # these are about a lower price, and not about the cache

_PLACES = {"tools": "the tools", "system": "the system prompt", "messages": "the messages"}
_MOVE_IT = "Move it behind the text that stays the same, in a block of its own."
_SINGLE = "they were single requests, and none was streamed"
_BATCH = "If their answers can wait for up to a day, send them as a batch."
_WORDS = {
    Cause.TIMESTAMP: ("text with a timestamp changes before them, in {place}", _MOVE_IT),
    Cause.ID: ("text with an id changes before them, in {place}", _MOVE_IT),
    Cause.CHANGING: ("text that stands before them changes, in {place}", _MOVE_IT),
    Cause.INSIDE_TEXT: (
        "one text in {place} opens alike and ends differently, and only whole blocks are cached",
        "Send the part that changes as a block of its own. If it starts on a new line,"
        " `split_text = true` does that for you.",
    ),
    Cause.MOVED: (
        "blocks in {place} come again in another position, as when the oldest turns are dropped",
        "Keep their order, and drop old turns seldom and many at a time.",
    ),
    Cause.TOOL_ORDER: ("the same tools come in another order", "Sort the tools by name."),
    Cause.INSTRUCTIONS: (
        "this model never caches `instructions`",
        "Send that text as a leading developer message in `input`.",
    ),
    Cause.TOO_SHORT: (
        "the repeated start is shorter than the least that this model caches",
        "Put more of what stays the same, such as examples, before what changes, to reach"
        " {minimum:,} tokens.",
    ),
    Cause.NO_MARKS: (
        "they need a cache mark, and thinwire adds none for this host or these cache options",
        "Use the model's maker's API, or mark the end of the repeated text yourself. If the host"
        " does take marks, set `takes_marks = true` for the model under `models`.",
    ),
    Cause.LEFT_ALONE: (
        "they had no cache mark, and thinwire was not free to add one",
        "`thinwire traces` says why, such as `observe` mode, a bypass or a holdout.",
    ),
    Cause.PAUSED: (
        "they came again after a pause that outlasted the short cache",
        "thinwire moves to the 1-hour cache where a key's pauses show that it pays."
        " `thinwire tune` prices that and keep-warm.",
    ),
    Cause.EXPIRED: (
        "they came again after a pause that was longer than the cache lasts",
        "Send such requests closer together, or start with a shorter prompt after a long break.",
    ),
    Cause.PARALLEL: (
        "they were sent while another request was still writing them to the cache",
        "Send one request first and the rest once its reply has begun, or raise"
        " `wait_for_cache_seconds`.",
    ),
    Cause.LEARNING: (
        "they had no cache mark when they were first sent, since nothing showed that it would pay",
        "thinwire marks them once they repeat. A mark of your own saves from the first request.",
    ),
    Cause.PROVIDER: (
        "they came again in time, and the provider reported no cache read for them",
        "Providers miss now and then. If it is frequent, check that the host has a prompt cache,"
        " and that any proxy keeps to one account and region.",
    ),
    Cause.BATCH: (_SINGLE, _BATCH),
    Cause.WINDOW: (
        _SINGLE,
        f"{_BATCH} With `background`, a window of 2 or 8 hours takes 30 or 40% off the price.",
    ),
}


def cause_of(cause: Cause, place: str) -> str:
    """A clause about the tokens that were paid for again."""
    return _WORDS[cause][0].format(place=_PLACES.get(place, "the prompt"))


def remedy_for(cause: Cause, prices: PriceList, model: str) -> str:
    return _WORDS[cause][1].format(minimum=prices.model(model).minimum_tokens)
