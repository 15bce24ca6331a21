"""What a dialect tells the pipeline: its routes, the parts of its history, and its replies."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any

from ...stages.history import LONG_MARK, SHORT_MARK
from ...stages.tools.calls import Call
from ..usage import Billing, Usage
from ..wire.spans import Json, Path

_MAX_TOOL_NAME = 200  # longer than any provider allows
_SORTED = json.JSONEncoder(sort_keys=True, check_circular=False)
_OUTPUT_SCHEMAS = ("output_schema", "outputSchema")
_GEMINI_SCHEMAS = ("response", "responseJsonSchema", "response_json_schema")


class PartKind(IntEnum):
    SYSTEM = auto()
    USER = auto()
    ASSISTANT = auto()
    REASONING = auto()
    CALL = auto()
    RESULT = auto()
    COMPACTION = auto()  # the model sees nothing that stands before it
    OTHER = auto()


class MarkForm(Enum):
    """How a cache mark is written. The value is its key."""

    CONTROL = "cache_control"
    POINT = "cachePoint"
    BREAKPOINT = "prompt_cache_breakpoint"


@dataclass(slots=True)
class Part:
    """A piece of an entry in the history. Paths start at the entry."""

    kind: PartKind
    text: str = ""  # what identifies it, whatever its cache marks and its JSON spelling
    call: Call | None = None
    call_id: str = ""  # of a result
    tool: str = ""  # of a result that names its tool
    tools: tuple[str, ...] = ()  # that the part declares
    typed_tools: tuple[str, ...] = ()  # those of them whose output has a schema
    for_program: bool = False  # a call that the model's code made, or its result
    blocks: tuple[tuple[Path, str], ...] = ()  # a result's texts: all that may be rewritten
    is_error: bool = False
    only_text: bool = True
    reasoning_at: Path | None = None  # where reasoning stands, if it may be taken out
    is_stored: bool = False  # the provider knows it by an id of its own
    mark_at: Path | None = None  # where a cache mark could go
    marks: tuple[tuple[Path, int], ...] = ()  # the client's cache marks, and their lifetimes
    chain: str = ""  # the history's hash up to it; empty for instructions and reasoning

    @property
    def is_prose(self) -> bool:
        """Whether it is the text of an instruction, or of the user."""
        return self.kind in (PartKind.SYSTEM, PartKind.USER) and not self.tools


@dataclass(frozen=True, slots=True)
class Traits:
    """What a request's other fields say about its history."""

    server_holds_history: bool = False
    in_thread: bool = False  # the provider keeps this history, and fixes some fields with it
    must_repeat: bool = False  # it has to equal an earlier request, but for the model
    takes_no_edits: bool = False  # `context_management` would be refused
    provider_trims: bool = False  # the client asked it to clear, truncate or compact
    provider_clears: bool = False  # the client has its own rule for clearing tool results
    callable_tools: frozenset[str] | None = None  # if the model may call only some, or none
    long_lifetime: bool = False
    end_mark: int = 0  # the lifetime of a top-level cache mark
    tier: str = ""  # of service or speed, as asked for; empty for the standard one
    region: str = ""


@dataclass(frozen=True, slots=True)
class Dialect:
    """A provider's request format, and every fact about its fields."""

    name: str
    provider: str  # the built-in upstream that speaks it, if one does
    history_key: str
    generates: re.Pattern[str]  # paths on which the model answers; may capture `model`
    repeats_only: re.Pattern[str] | None  # token counting and compaction: nothing is recorded
    read_entry: Callable[[Json], tuple[bool, Iterable[Part]]]  # whether the model wrote it
    read_traits: Callable[[Mapping[str, Any]], Traits]
    read_usage: Callable[[Json, Usage | None], Usage | None]  # a reply, or one event of a stream
    error_body: Callable[[int, str], Json]
    read_billing: Callable[[Json, Billing], None] = lambda _event, _billing: None
    carries_reasoning: bool = False  # its histories bring reasoning back as a rule
    takes_drop_block: bool = False  # it can be asked to drop reasoning that it would refuse
    mark_form: MarkForm | None = None
    text_type: str = "text"  # of a block of text
    wrappers: tuple[str, ...] = ()  # objects whose members count as fields of the request
    system_fields: tuple[str, ...] = ("system",)
    cache_settings: tuple[str, ...] = ()  # a change to one of these fields loses the whole cache
    history_settings: tuple[str, ...] = ()  # and to one of these, the cache of the history
    drops_reasoning: bool = True  # earlier reasoning may be left out of a history
    stores_replies: bool = False  # so that they can be fetched, or built on, by their id
    on_bedrock: bool = False

    @property
    def preamble_fields(self) -> tuple[str, ...]:
        """What the model reads before the history, in order."""
        return ("tools", *self.system_fields)

    @property
    def takes_marks(self) -> bool:
        """Whether it is Anthropic's own, in which nothing is cached without a `cache_control`."""
        return self.mark_form is MarkForm.CONTROL


def canonical(value: Json) -> str:
    return _SORTED.encode({k: v for k, v in value.items() if k != "cache_control"})


def lifetime_of(mark: object) -> int:
    """Of a cache mark, or 0. One that we don't know must never be shortened, so it is long."""
    if not isinstance(mark, dict):
        return 0
    return SHORT_MARK if mark.get("ttl") in (None, "5m") else LONG_MARK


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [as_object(item) for item in value] if isinstance(value, list) else []


def as_count(value: object) -> int:
    return value if type(value) is int and 0 <= value < 2**40 else 0


def as_id(value: object) -> str:
    return "" if value is None else str(value)


def call_part(call_id: object, name: object, arguments: object) -> Part:
    """`arguments` is an object, JSON in a string, or free text. A call may have no id."""
    if isinstance(arguments, str) and arguments.startswith("{"):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            arguments = {"input": arguments}
    named = arguments if isinstance(arguments, dict) else {"input": arguments}
    call = Call(as_id(call_id), str(name), named)
    return Part(PartKind.CALL, _SORTED.encode([call.id, call.name, named]), call)


def result_part(call_id: object, content: object, path: Path) -> Part:
    """`content` is a string or a list of items, of which only the texts are blocks."""
    if isinstance(content, str):
        return Part(PartKind.RESULT, content, call_id=as_id(call_id), blocks=((path, content),))
    items = as_objects(content)
    blocks = tuple(((*path, n, "text"), b["text"]) for n, b in enumerate(items) if is_text(b))
    text = "\n".join(item["text"] if is_text(item) else canonical(item) for item in items)
    only_text = len(blocks) == len(items)
    return Part(PartKind.RESULT, text, call_id=as_id(call_id), blocks=blocks, only_text=only_text)


def is_text(block: Json) -> bool:
    known = block.get("type") in ("text", "input_text", "output_text")
    return known and isinstance(block.get("text"), str)


def tool_names(tools: object) -> tuple[str, ...]:
    """Of a list of definitions, looking inside namespaces."""
    return tuple(name for name, _ in _definitions(tools))


def chosen_tools(choice: object) -> frozenset[str] | None:
    """The tools that a `tool_choice` leaves the model, or None for all that are listed."""
    options = as_object(choice)
    if options.get("type", choice) in (None, "auto", "any", "required"):
        return None
    allowed = as_object(options.get("allowed_tools")) or options
    return frozenset(tool_names(allowed.get("tools", [options])))


def typed_tool_names(tools: object) -> tuple[str, ...]:
    """Of the tools whose output must match a schema."""
    return tuple(name for name, tool in _definitions(tools) if _has_typed_output(tool))


def _has_typed_output(tool: Json) -> bool:
    """Google's SDK declares a schema for every function that returns text. Any text matches it."""
    schemas = (as_object(tool[key]) for key in _GEMINI_SCHEMAS if tool.get(key))
    is_text = (str(s.get("type")).lower() == "string" and len(s) == 1 for s in schemas)
    return any(map(tool.get, _OUTPUT_SCHEMAS)) or not all(is_text)


def is_for_program(item: Json) -> bool:
    """Whether a call, or a result, belongs to code that the model wrote."""
    return as_object(item.get("caller")).get("type") not in (None, "direct")


def _definitions(tools: object, in_namespace: bool = False) -> list[tuple[str, Json]]:
    found: list[tuple[str, Json]] = []
    for tool in as_objects(tools):
        if declared := tool.get("functionDeclarations") or tool.get("function_declarations"):
            found += _definitions(declared, in_namespace)
            continue
        wrapped = tool.get("function") or tool.get("custom") or tool.get("toolSpec") or tool
        definition = as_object(wrapped)
        name = str(definition.get("name") or tool.get("type"))[:_MAX_TOOL_NAME]
        inner = [] if in_namespace else _definitions(tool.get("tools"), in_namespace=True)
        found += [*inner, *((f"{name}__{n}", member) for n, member in inner), (name, definition)]
    return found


def role_kind(role: object) -> PartKind:
    if role in ("system", "developer"):
        return PartKind.SYSTEM
    return PartKind.ASSISTANT if role == "assistant" else PartKind.USER


def content_parts(kind: PartKind, content: object) -> list[Part]:
    """Of a message in one of OpenAI's dialects, where the model's own words take no mark."""
    blocks: list[tuple[Part, object, Path]] = []
    if isinstance(content, str) and content:
        blocks.append((Part(kind, content), content, ("content",)))
    for n, item in enumerate(as_objects(content)):
        part = Part(kind, item["text"]) if is_text(item) else Part(PartKind.OTHER, canonical(item))
        part.marks = marks_on(item, ("content", n))
        blocks.append((part, item, ("content", n)))
    return [each[0] if kind is PartKind.ASSISTANT else _markable(*each) for each in blocks]


def marked_result(call_id: object, content: object, path: Path) -> Part:
    """A result in one of OpenAI's dialects, where a mark stands on the last item."""
    part, items = result_part(call_id, content, path), as_objects(content)
    part.marks = tuple(m for n, item in enumerate(items) for m in marks_on(item, (*path, n)))
    return _markable(part, *((items[-1], (*path, len(items) - 1)) if items else (content, path)))


def _markable(part: Part, block: object, path: Path) -> Part:
    """Lets the part take a mark, if its block is one that every host takes marks on."""
    text = block["text"] if isinstance(block, dict) and is_text(block) else block
    is_media = as_object(block).get("type") in ("image_url", "input_image", "input_file")
    if is_media or (isinstance(text, str) and text and not text.isspace()):
        part.mark_at = path
    return part


def marks_on(block: object, path: Path) -> tuple[tuple[Path, int], ...]:
    keys = (
        (form.value for form in MarkForm if form.value in block) if isinstance(block, dict) else ()
    )
    found = (((*path, key), lifetime_of(as_object(block)[key])) for key in keys)
    return tuple(mark for mark in found if mark[1])
