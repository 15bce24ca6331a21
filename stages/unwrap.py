"""Unescape command output that a client wrapped in JSON, as Codex does."""

from .contract import BlockInput, Proposal, Unable
from .text.json_text import Members, Value, compact, documents, heredoc
from .text.wording import counted
from .tools.calls import Role

_OUTPUT_KEYS = ("output", "stdout", "stderr")
_STATUS_KEYS = {"exit_code", "exitCode", "returncode", "chunk_id", "session_id", "metadata"}


def unwrap(block: BlockInput) -> Proposal | Unable | None:
    if not any(f'"{key}":' in block.text for key in _OUTPUT_KEYS):
        return None
    # A file of saved results looks just like a wrapper, unless the wrapper is Codex's.
    call = block.call
    reads_json = call.role is Role.READ or (call.prints_source and ".json" in str(call.arguments))
    if reads_json and '{"chunk_id":' not in block.text:
        return None
    pieces, position = [], 0
    for start, end, value in documents(block.text):
        # A wrapper is one line. More lines mean that a file which looks like one was printed.
        if _is_wrapper(value) and "\n" not in block.text[start:end]:
            assert isinstance(value, Members)
            members = (f"{compact(key)}:{_plain(key, item)}" for key, item in value)
            pieces += [block.text[position:start], "{" + ",".join(members) + "}"]
            position = end
    if not pieces:
        return Unable("the wrapper is not valid JSON") if '{"chunk_id":' in block.text else None
    count = len(pieces) // 2
    text = "".join(pieces) + block.text[position:]
    return Proposal(text, f"unescaped {counted(count, 'wrapped output')}", {"wrappers": count})


def _is_wrapper(value: Value) -> bool:
    if not isinstance(value, Members):
        return False
    has_output = any(_is_output(key, item) for key, item in value)
    return has_output and any(key in _STATUS_KEYS for key, _ in value)


def _is_output(key: str, value: Value) -> bool:
    return key in _OUTPUT_KEYS and isinstance(value, str) and "\\n" in value


def _plain(key: str, value: Value) -> str:
    return (_is_output(key, value) and heredoc(str(value))) or compact(value)
