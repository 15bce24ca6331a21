"""Claude Code's session logs.

A log is a tree: each entry names its parent, a rewind starts a branch, and a compaction starts a
new root. A request is the path to the first line of a reply. One reply spans several lines, and
the results of its calls hang off different ones, so both are gathered apart from the path.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ...pipeline.dialects import ANTHROPIC
from ...pipeline.dialects.contract import as_object, as_objects
from ...pipeline.request.entries import digest
from ...pipeline.usage import Usage
from ...pipeline.wire.spans import Json
from ...pipeline.wire.splice import encode
from ..client_marks import put_marks_back
from ..recording import About, Recording, Turn
from .lines import Line, LogFile, priced_in, project_of, usage_in

RANDOM_ID_LENGTH = 20

_MESSAGES = ("user", "assistant")
_BOOKKEEPING = (
    "agent-name", "ai-title", "api-request", "api-request-blob", "api-request-route",
    "api-request-shape", "atis-latch", "attachment", "cost-state", "custom-title",
    "file-history-snapshot", "last-prompt", "mode", "permission-mode", "pr-link", "progress",
    "queue-operation", "summary", "system", "tag", "tools-used",
)  # fmt: skip
_ALWAYS_OFFERED = ("Bash", "Read")
_THOUGHTS = ("thinking", "redacted_thinking")
_CLIENTS_OWN = "<synthetic>"
_IS_SUBSCRIPTION = {"key": False, "login": True}
_NO_WORDS = [{"type": "text", "text": "(a notice from the client)"}]


@dataclass(eq=False)
class _Reply:
    id: str
    model: str
    first: "_Node"
    at: float | None
    blocks: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    usage: Usage | None = None
    counted: Json = field(default_factory=dict)  # the last of its lines that has usage
    shares_id: bool = False  # with another reply, as some relays have them do
    # Its request is that of `follows`, and then `added`.
    follows: "_Reply | None" = None
    added: list[bytes] = field(default_factory=list)

    @cached_property
    def entry(self) -> bytes:
        """Once the whole log has been read."""
        return encode({"role": "assistant", "content": self.blocks})

    @property
    def identity(self) -> str:
        """The same for a copy in another log, which may have another request id, or no thinking."""
        said = next((block for block in self.blocks if block.get("type") not in _THOUGHTS), {})
        time = str(self.first.at) if self.shares_id or not self.id else ""
        words = str(said.get("id") or said.get("text"))
        return digest(self.id, str(self.usage and self.usage.prompt), words, time)


@dataclass(eq=False, slots=True)
class _Node:
    parent: "_Node | None"
    thread: str  # "" for the main conversation
    at: float | None
    words: list[Json] = field(default_factory=list)
    reply: _Reply | None = None
    is_users: bool = False
    preserved: "list[_Node]" = field(default_factory=list)  # what a compaction put back after it


def recognises(value: Json) -> bool:
    kind = value.get("type")
    in_session = "sessionId" in value or "parentUuid" in value or "leafUuid" in value
    return (in_session and kind in (*_MESSAGES, *_BOOKKEEPING)) or kind == "file-history-snapshot"


def is_clients_own(entry: Json) -> bool:
    """Whether it is a reply that no model gave, such as an error's text."""
    model = as_object(entry.get("message")).get("model")
    return model == _CLIENTS_OWN or bool(entry.get("isApiErrorMessage"))


def states_subscription(entry: Json) -> bool | None:
    """Newer versions log which kind of credential they use."""
    credential = entry.get("credential") if entry.get("type") == "api-request-route" else None
    return _IS_SUBSCRIPTION.get(str(credential))


def read(records: Iterable[Line], source: LogFile) -> Iterator[Recording]:
    tree = _Tree(source)
    for record in records:
        tree.add(record)
    threads: dict[str, list[_Reply]] = {}
    for reply in tree.replies:
        _trace_request(reply)
        threads.setdefault(reply.first.thread, []).append(reply)
    for thread, replies in threads.items():
        recording = _recording(source.name, replies, is_subagent=bool(thread))
        recording.about.project, recording.about.subscription = tree.project, tree.subscription
        recording.about.agent_type = tree.agent_types.get(thread, "")
        recording.about.recaps = () if thread else tuple(tree.recaps)
        yield recording


class _Tree:
    def __init__(self, source: LogFile) -> None:
        self.replies: list[_Reply] = []
        self.project = ""
        self.subscription: bool | None = None
        self.recaps: list[float] = []
        self.agent_types: dict[str, str] = {}  # by thread
        self._named: dict[tuple[str, str], _Reply] = {}  # the latest, by message and request id
        self._firsts: dict[str, _Reply] = {}  # by message id
        self._source = source
        self._nodes: dict[str, _Node] = {}
        self._latest: dict[bool, _Node] = {}  # by whether it is a sub-agent's
        self._askers: dict[str, _Reply] = {}  # by the id of a call
        self._sent_at: dict[str, float | None] = {}
        self._preserved: dict[str, list[_Node]] = {}  # by the entry that they follow

    def add(self, record: Line) -> None:
        line, value = record
        kind, uuid = value.get("type"), str(value.get("uuid") or "")
        if uuid in self._nodes:
            self._source.skip(line, "an entry that was logged twice")
            return
        at = self._source.time(line, value.get("timestamp"))
        self.project = self.project or project_of(value.get("cwd"))
        if (said := states_subscription(value)) is not None:
            self.subscription = said
        if kind == "api-request":
            self._sent_at[str(value.get("id"))] = at
        node = self._node(record, uuid, at) if uuid or kind in _MESSAGES else None
        message = as_object(value.get("message"))
        if node and kind == "assistant" and message:
            self._add_reply(node, record, message)
            if node.thread and (agent_type := value.get("attributionAgent")):
                self.agent_types[node.thread] = str(agent_type)
        elif value.get("subtype") == "away_summary" and at:
            self.recaps.append(at)
        elif node and kind == "user" and message:
            self._add_words(node, line, _blocks(message))
        elif value.get("subtype") == "compact_boundary":
            self._note_compaction(as_object(value.get("compactMetadata")))
            self._source.skip(line, "a compaction's own request, which the log leaves out")
        else:
            self._source.skip_entry(line, kind, is_known=kind in (*_MESSAGES, *_BOOKKEEPING))

    def _node(self, record: Line, uuid: str, at: float | None) -> _Node:
        line, value = record
        is_side = value.get("isSidechain") is True
        parent = self._nodes.get(str(value.get("parentUuid")))
        if parent is None and (value.get("parentUuid") or not uuid):
            parent = self._latest.get(is_side)
            if parent and uuid:
                self._source.skip(line, "a link to a missing entry; the one before it was used")
        source = parent or self._nodes.get(str(value.get("logicalParentUuid")))
        thread = (source and source.thread) or str(line) if is_side else ""
        node = self._latest[is_side] = _Node(parent, thread, at)
        node.preserved = self._preserved.pop(uuid, [])
        if uuid:
            self._nodes[uuid] = node
        return node

    def _add_reply(self, node: _Node, record: Line, message: Json) -> None:
        line, value = record
        if is_clients_own(value):
            self._source.skip(line, "a reply that the client made itself")
            return
        request = str(value.get("requestRef") or value.get("requestId") or "")
        name, usage = str(message.get("id") or ""), usage_in(message, ANTHROPIC)
        reply = self._named.get((name, request)) if name or request else None
        is_trusted = bool(request) or len(name) >= RANDOM_ID_LENGTH
        if reply is None or not _belongs_to(reply, node, message, usage, is_trusted):
            # A line is written when its part of the reply has ended, so the input's time is nearer.
            times = (self._sent_at.get(request), (node.parent or node).at, node.at)
            at = next(filter(None, times), None)
            reply = _Reply(name, str(message.get("model") or ""), node, at)
            self._named[name, request] = reply
            self.replies.append(reply)
            first = self._firsts.setdefault(name, reply)
            if first is not reply and (not usage or usage != first.usage):
                first.shares_id = reply.shares_id = True
        node.reply = reply
        if usage and usage.output >= (reply.usage.output if reply.usage else 0):
            reply.usage, reply.counted = usage, message
        for block in _blocks(message):
            if block not in reply.blocks:
                reply.blocks.append(block)
            if block.get("type") == "tool_use":
                self._askers[str(block.get("id"))] = reply

    def _add_words(self, node: _Node, line: int, blocks: list[Json]) -> None:
        node.is_users = True
        for block in blocks:
            if block.get("type") != "tool_result":
                node.words.append(block)
            elif asker := self._askers.pop(str(block.get("tool_use_id")), None):
                asker.results.append(block)
            else:
                self._source.skip(line, "a result whose call is not in the log")

    def _note_compaction(self, metadata: Json) -> None:
        segment = as_object(metadata.get("preservedSegment"))
        head, node = (self._nodes.get(str(segment.get(end))) for end in ("headUuid", "tailUuid"))
        path = []
        while node and node is not head:
            path.append(node)
            node = node.parent
        if node:
            self._preserved[str(segment.get("anchorUuid"))] = [node, *reversed(path)]


def _belongs_to(
    reply: _Reply, node: _Node, message: Json, usage: Usage | None, is_trusted: bool
) -> bool:
    """Whether a line with the ids of `reply` is more of it. Some relays give all replies one id."""
    above = node.parent
    while above and not above.reply and not above.is_users:
        above = above.parent
    if above and above.reply is reply:
        return True
    # A result can come between the calls of one reply, and a resumed session can repeat a line.
    has_calls = any(block.get("type") == "tool_use" for block in reply.blocks)
    if not has_calls and any(block not in reply.blocks for block in _blocks(message)):
        return False
    if usage and reply.usage:
        return usage.prompt == reply.usage.prompt
    return is_trusted and not reply.shares_id


def _blocks(message: Json) -> list[Json]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_objects(content)


def _trace_request(reply: _Reply) -> None:
    """Walks up to the reply before this one, whose own request is known already."""
    path, node = list[_Node](), reply.first.parent
    while node and not node.reply:
        path += [*reversed(node.preserved), node]
        node = node.parent
    if node:
        reply.follows = node.reply
        path.append(node)
    words, last = list[Json](), None
    for step in reversed(path):
        if step.reply and step.reply is not last:
            reply.added += [_user_entry(words)] if words else []
            reply.added.append(step.reply.entry)
            words, last = list(step.reply.results), step.reply
        words += step.words
    reply.added.append(_user_entry(words or _NO_WORDS))


def _user_entry(blocks: list[Json]) -> bytes:
    return encode({"role": "user", "content": blocks})


def _history(reply: _Reply | None) -> list[bytes]:
    pieces = []
    while reply:
        pieces.append(reply.added)
        reply = reply.follows
    return [entry for piece in reversed(pieces) for entry in piece]


def _recording(name: str, replies: list[_Reply], is_subagent: bool) -> Recording:
    calls = (block for reply in replies for block in reply.blocks if "input" in block)
    names = sorted({*_ALWAYS_OFFERED, *(str(call.get("name")) for call in calls)})
    tools = [{"name": tool, "input_schema": {"type": "object"}} for tool in names]
    about = About("claude", is_subagent=is_subagent, is_dated=replies[0].at is not None)
    recording = Recording(name, ANTHROPIC.name, about, "claude-code")
    for reply in replies:
        fields = {"model": reply.model, "max_tokens": 32_000, "system": "An agent.", "tools": tools}
        usage, billing = priced_in(reply.counted, ANTHROPIC)
        turn = Turn(recording.next_time(reply.at), reply.model, fields, usage, [reply.entry])
        turn.id, turn.billing = reply.identity, billing
        recording.add(turn, _history(reply))
    put_marks_back(recording)
    return recording
