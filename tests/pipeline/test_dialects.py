"""Each dialect's routes, and what it finds in a history."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinwire.pipeline.dialects import DIALECTS, route_of
from thinwire.pipeline.dialects.contract import PartKind, Traits
from thinwire.pipeline.request.reading import RequestReader
from thinwire.pipeline.wire.spans import Unreadable

BY_NAME = {dialect.name: dialect for dialect in DIALECTS}
VERTEX = "/v1/projects/p/locations/l/publishers"
ROUTES = {
    "/v1/messages": ("anthropic", True, ""),
    "/messages": ("anthropic", True, ""),
    "/anthropic/v1/messages": ("anthropic", True, ""),
    "/v1/messages/count_tokens": ("anthropic", False, ""),
    f"{VERTEX}/anthropic/models/claude@1:rawPredict": ("anthropic", True, "claude@1"),
    f"{VERTEX}/anthropic/models/claude:streamRawPredict": ("anthropic", True, "claude"),
    f"{VERTEX}/anthropic/models/count-tokens:rawPredict": ("anthropic", False, ""),
    "/openai/v1/responses": ("openai-responses", True, ""),
    "/v1/responses/compact": ("openai-responses", False, ""),
    "/v1/responses/input_tokens": ("openai-responses", False, ""),
    "/chat/completions": ("openai-chat", True, ""),
    "/api/v1/chat/completions": ("openai-chat", True, ""),
    "/openai/deployments/prod/chat/completions": ("openai-chat", True, "prod"),
    "/v1beta/models/g-4.1:generateContent": ("gemini", True, "g-4.1"),
    "/v1beta/models/g%3AstreamGenerateContent": ("gemini", True, "g"),
    "/v1beta/models/g%0A:generateContent": ("gemini", True, ""),
    "/v1/models/g:countTokens": ("gemini", False, "g"),
    f"{VERTEX}/google/models/g:streamGenerateContent": ("gemini", True, "g"),
    "/v1internal:streamGenerateContent": ("gemini", True, ""),
    "/api/chat": ("ollama", True, ""),
    "/model/us.anthropic.c-v1%3A0/invoke": ("bedrock-invoke", True, "us.anthropic.c-v1:0"),
    "/model/m/invoke-with-response-stream": ("bedrock-invoke", True, "m"),
    "/model/m/converse-stream": ("bedrock-converse", True, "m"),
    "/v1/threads/t/messages": None,
    "/v1/messages/batches": ("anthropic", False, ""),
    "/v1/messages/batches/b": None,
    "/v1/responses/resp_1": None,
    "/v1beta/models/g:embedContent": None,
    "/v1internal:loadCodeAssist": None,
    f"{VERTEX}/mistralai/models/m:rawPredict": None,
}


@pytest.mark.parametrize(("path", "expected"), ROUTES.items(), ids=list(ROUTES))
def test_routes(path, expected):
    route = route_of(path)
    assert (route and (route.dialect.name, route.generates, route.model)) == expected


def read(dialect, history, **fields):
    body = json.dumps(fields | {BY_NAME[dialect].history_key: history}).encode()
    return RequestReader().read(body, BY_NAME[dialect], "")


def pairs(request):
    """Each result's call's path, and the texts that its spans stand on."""
    return [
        (
            result.asked.call.path,
            *(json.loads(entry.raw[slice(*entry.spans[block.path])]) for block in result.blocks),
        )
        for result, entry, _ in request.results
    ]


def gemini_call(path, name="read_file", **more):
    return {"functionCall": {"name": name, "args": {"path": path}} | more}


def gemini_result(response, name="read_file", **more):
    response = {"output": response} if isinstance(response, str) else response
    return {"functionResponse": {"name": name, "response": response} | more}


def model(*parts):
    return {"role": "model", "parts": parts}


def user(*parts):
    return {"role": "user", "parts": parts}


def function(path):
    return {"name": "read", "arguments": json.dumps({"path": path})}


IMAGE = {"type": "image", "source": {"data": "AA=="}}
TEXT, INPUT = {"type": "text", "text": "B"}, {"type": "input_text"}
DATA = {"json": {"text": "data"}}
# Two parallel calls, for the paths a and b, whose results are A and B.
PARALLEL = {
    "anthropic": [
        {"role": "assistant", "content": [
            {"type": "tool_use", "id": n, "name": "read", "input": {"path": n}} for n in "ba"
        ]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "a", "content": "A"},
            {"type": "tool_result", "tool_use_id": "b", "content": [IMAGE, TEXT]},
        ]},
    ],
    "openai-responses": [
        *({"type": "function_call", "call_id": n} | function(n) for n in "ba"),
        {"type": "function_call_output", "call_id": "a", "output": "A"},
        {"type": "function_call_output", "call_id": "b", "output": [TEXT | INPUT]},
    ],
    "openai-chat": [
        {"role": "assistant", "tool_calls": [{"id": n, "function": function(n)} for n in "ba"]},
        *({"role": "tool", "tool_call_id": n, "content": n.upper()} for n in "ab"),
    ],
    "gemini": [
        model(*(gemini_call(n, id=n) for n in "ba")),
        user(*(gemini_result(n.upper(), id=n) for n in "ab")),
    ],
    "ollama": [
        {"role": "assistant", "tool_calls": [
            {"function": {"name": "read", "arguments": {"path": n}}} for n in "ab"
        ]},
        {"role": "tool", "content": "A"},
        {"role": "tool", "tool_name": "read", "content": "B"},
    ],
    "bedrock-converse": [
        {"role": "assistant", "content": [
            {"toolUse": {"toolUseId": n, "name": "read", "input": {"path": n}}} for n in "ba"
        ]},
        {"role": "user", "content": [
            {"toolResult": {"toolUseId": "a", "content": [DATA, {"text": "A"}]}},
            {"toolResult": {"toolUseId": "b", "content": [{"text": "B"}]}},
            {"cachePoint": {"type": "default"}},
        ]},
    ],
}  # fmt: skip
PARALLEL["bedrock-invoke"] = PARALLEL["anthropic"]


@pytest.mark.parametrize("dialect", BY_NAME)
def test_parallel_results_find_their_calls(dialect):
    request = read(dialect, PARALLEL[dialect])
    assert pairs(request) == [("a", "A"), ("b", "B")]
    assert request.first_new == request.results[0].position


CALLS = gemini_call("a"), gemini_call("b")
RESULTS = gemini_result("A"), gemini_result("B")
WITHOUT_IDS = {
    "in one entry": [model(*CALLS), user(*RESULTS)],
    "calls as they were streamed": [*map(model, CALLS), user(*RESULTS)],
    "a result to an entry": [model(*CALLS), *map(user, RESULTS)],
    "in turns": [model(CALLS[0]), user(RESULTS[0]), model(CALLS[1]), user(RESULTS[1])],
    "tools out of order": [
        model(gemini_call("b", "ls"), CALLS[0]),
        user(RESULTS[0], gemini_result("B", "ls")),
    ],
    "ids that the client made up": [
        model(*CALLS),
        user(gemini_result("A", id="x"), gemini_result("B", id="y")),
    ],
    "after an unanswered call": [
        model(gemini_call("z")),
        user({"text": "Stop."}),
        model(*CALLS),
        user(*RESULTS),
    ],
}


@pytest.mark.parametrize("history", WITHOUT_IDS.values(), ids=list(WITHOUT_IDS))
def test_calls_without_ids_pair_by_name_and_order(history):
    reader = RequestReader()
    for end in range(1, len(history) + 1):  # the earlier entries are then known by their bytes
        body = json.dumps({"contents": history[:end]}).encode()
        request = reader.read(body, BY_NAME["gemini"], "")
    assert pairs(request) == pairs(read("gemini", history)) == [("a", "A"), ("b", "B")]


@pytest.mark.parametrize(
    ("response", "texts", "only_text", "is_error"),
    [
        ({"output": "x"}, ["x"], True, False),
        ({"error": "x"}, ["x"], True, True),
        ({"result": "x", "error": None}, ["x"], False, False),
        ({"result": {"content": [{"type": "text", "text": "x"}]}}, ["x"], False, False),
        ({"city": "x", "output": [{"text": "data"}]}, [], False, False),
    ],
)
def test_what_is_text_in_a_gemini_result(response, texts, only_text, is_error):
    request = read("gemini", [model(CALLS[0]), user(gemini_result(response))])
    part = request.results[0].result.part
    assert (pairs(request), part.only_text, part.is_error) == ([("a", *texts)], only_text, is_error)


def test_gemini_s_other_spelling():
    history = json.dumps(WITHOUT_IDS["in one entry"])
    history = history.replace("nCall", "n_call").replace("nResponse", "n_response")
    assert pairs(read("gemini", json.loads(history))) == [("a", "A"), ("b", "B")]


SAME_HISTORY = {
    "gemini": (
        [model({"text": "Hm.", "thought": True}, CALLS[0] | {"thoughtSignature": "c2ln"})],
        [model(CALLS[0])],
    ),
    "anthropic": (
        [{"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {}}]}],
        [{"role": "user", "content": "Hi"}],
    ),
    "openai-responses": (
        [{"type": "reasoning", "encrypted_content": "x"}, {"role": "assistant", "content": "Hi"}],
        [{"role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}],
    ),
    "openai-chat": (
        [{"role": "assistant", "content": "Hi", "reasoning_content": "Hm."}],
        [{"role": "assistant", "content": "Hi"}],
    ),
    "bedrock-converse": (
        [{"role": "user", "content": [{"text": "Hi"}, {"cachePoint": {"type": "default"}}]}],
        [{"role": "user", "content": [{"text": "Hi"}]}],
    ),
}


@pytest.mark.parametrize("dialect", SAME_HISTORY)
def test_reasoning_and_cache_marks_are_no_part_of_a_history_s_identity(dialect):
    before, after = (read(dialect, history) for history in SAME_HISTORY[dialect])
    assert before.entries[-1].chain == after.entries[-1].chain != before.root


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("anthropic", {"tools": [{"name": "read"}]}),
        ("openai-chat", {"tools": [{"type": "function", "function": {"name": "read"}}]}),
        ("openai-responses", {"tools": [{"type": "namespace", "tools": [{"name": "read"}]}]}),
        ("gemini", {"tools": [{"functionDeclarations": [{"name": "read"}]}]}),
        ("bedrock-converse", {"toolConfig": {"tools": [{"toolSpec": {"name": "read"}}]}}),
    ],
)
def test_tools_are_found(dialect, fields):
    assert "read" in read(dialect, [], **fields).tool_names


@pytest.mark.parametrize(
    ("dialect", "fields", "traits"),
    [
        ("anthropic", {"context_management": {"edits": [{"type": "clear_thinking_1"}]}}, {}),
        (
            "anthropic",
            {"context_management": {"edits": [{"type": "clear_tool_uses_1"}]}},
            {"provider_trims": True, "provider_clears": True},
        ),
        ("anthropic", {"thread": {"type": "create"}}, {"in_thread": True, "takes_no_edits": True}),
        ("anthropic", {"cache_control": {"ttl": "1h"}}, {"end_mark": 3600}),
        ("openai-responses", {"previous_response_id": "r"}, {"server_holds_history": True}),
        ("openai-responses", {"truncation": "auto"}, {"provider_trims": True}),
        ("openai-responses", {"prompt_cache_options": {"ttl": "12h"}}, {"long_lifetime": True}),
        ("openai-chat", {"transforms": ["middle-out"]}, {"provider_trims": True}),
        ("ollama", {}, {"provider_trims": True}),
    ],
)
def test_traits(dialect, fields, traits):
    assert read(dialect, [], **fields).traits == Traits(**traits)


@pytest.mark.parametrize("dialect", DIALECTS, ids=BY_NAME)
def test_an_error_carries_its_message(dialect):
    assert '"No."' in json.dumps(dialect.error_body(502, "No."))


WORDS = st.sampled_from([
    "role", "type", "content", "parts", "text", "id", "name", "args", "input", "output", "response",
    "tool", "model", "assistant", "tool_use", "tool_result", "function", "function_call_output",
    "functionCall", "functionResponse", "toolResult", "cache_control", "source", "additional_tools",
])  # fmt: skip
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
    max_leaves=10,
)


@st.composite
def damaged(draw, value):
    """`value`, with one of the values in it replaced."""
    if not value or not isinstance(value, dict | list | tuple) or draw(st.integers(0, 5)) == 5:
        return draw(VALUES)
    copy = dict(value) if isinstance(value, dict) else list(value)
    key = draw(st.sampled_from(list(copy if isinstance(copy, dict) else range(len(copy)))))
    copy[key] = draw(damaged(copy[key]))
    return copy


@pytest.mark.parametrize("dialect", BY_NAME)
@given(data=st.data())
def test_a_damaged_history_is_unreadable_or_its_leaves_are_results_texts(dialect, data):
    try:
        request = read(dialect, data.draw(damaged(PARALLEL[dialect])))
    except Unreadable:
        return
    texts = [tuple(block.text for block in placed.result.blocks) for placed in request.results]
    assert [found[1:] for found in pairs(request)] == texts
    parts = [part for entry in request.entries for part in entry.parts]
    assert all(part.kind is PartKind.RESULT for part in parts if part.blocks)
