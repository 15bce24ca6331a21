"""Who owns each part of a request, in every dialect."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.audited import SCHEMA, audit, message, named, size, surveyed, tool, words
from tests.support.conversation import DIALECTS, Conversation
from thinwire.features.levers.measure.counting import Variation
from thinwire.pipeline.dialects import dialect_of
from thinwire.pipeline.wire.spans import Unreadable

RULES = words(200)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_buckets_tools_and_calls(dialect):
    chat = Conversation(dialect).run("make", words(700)).read("a.py", words(300))
    if dialect == "openai-chat":
        chat.history.insert(0, {"role": "system", "content": words(100)})
    else:
        chat.fields["system" if dialect == "anthropic" else "instructions"] = words(100)

    report = audit(chat.request())

    buckets, tools = named(report.buckets), named(report.tools)
    assert dialect_of(chat.request()).name == dialect
    assert buckets["system"].tokens == 100
    assert buckets["tools"].tokens == sum(map(size, chat.fields["tools"]))
    assert tools["Edit"].tokens == size(chat.fields["tools"][2])
    assert {n: t.called for n, t in tools.items()} == {"Bash": True, "Read": True, "Edit": False}
    results = named(buckets["history"].items)
    assert (results["results of Bash"].tokens, results["results of Read"].tokens) == (700, 300)
    assert report.total_tokens == sum(bucket.tokens for bucket in report.buckets)


GEMINI = {
    "systemInstruction": {"parts": [{"text": words(100)}]},
    "tools": [{"functionDeclarations": [tool("ls"), tool("mcp_docs_find")]}, {"googleSearch": {}}],
    "contents": [
        {"role": "user", "parts": [{"text": "List."}]},
        {"role": "model", "parts": [{"functionCall": {"name": "ls", "args": {}}}]},
        {"parts": [{"functionResponse": {"name": "ls", "response": {"output": words(40)}}}]},
    ],
}
BEDROCK = {
    "system": [{"text": words(100)}],
    "toolConfig": {"tools": [{"toolSpec": tool("ls")}, {"cachePoint": {"type": "default"}}]},
    "messages": [
        {"role": "user", "content": [{"text": "List."}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "ls"}}]},
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": "1", "content": [{"text": words(40)}]}}],
        },
    ],
}


@pytest.mark.parametrize(
    ("request_", "names"),
    [
        (GEMINI, {"ls", "mcp_docs_find", "googleSearch"}),
        ({"model": "m", "request": GEMINI}, {"ls", "mcp_docs_find", "googleSearch"}),
        (BEDROCK, {"ls"}),
    ],
    ids=["gemini", "code assist", "bedrock"],
)
def test_other_dialects(request_, names):
    report = audit(request_)

    buckets, tools = named(report.buckets), named(report.tools)
    assert set(tools) == names
    assert tools["ls"].called and tools["ls"].tokens > 50
    assert buckets["system"].tokens == 100
    assert named(buckets["history"].items)["results of ls"].tokens == 40


FILES = {
    "claude": (
        {"role": "user"},
        f"<system-reminder>\nContents of /srv/shop/CLAUDE.md (rules):\n{RULES}\n</system-reminder>",
        "shop/CLAUDE.md",
    ),
    "windows": (
        {"role": "user"},
        f"<system-reminder>\nContents of C:\\a b\\CLAUDE.md:\n{RULES}\n</system-reminder>",
        "a b/CLAUDE.md",
    ),
    "codex": (
        {"role": "user"},
        f"# AGENTS.md instructions for /srv\n<INSTRUCTIONS>{RULES}</INSTRUCTIONS>",
        "AGENTS.md",
    ),
    "gemini": (
        {"role": "system"},
        f"--- Context from: GEMINI.md ---\n{RULES}\n--- End of Context from: GEMINI.md ---",
        "GEMINI.md",
    ),
    "opencode": ({"role": "system"}, f"Instructions from: /a/AGENTS.md\n{RULES}", "a/AGENTS.md"),
}


@pytest.mark.parametrize(("role", "text", "name"), FILES.values(), ids=list(FILES))
def test_instruction_files(role, text, name):
    report = audit(message(messages=[role | {"content": text}]))

    (file,) = named(report.buckets)["instruction files"].items
    assert file.name == name
    assert 200 <= file.tokens < 220


def test_the_users_own_words_are_history():
    pasted = f"Contents of README.md:\n{RULES}"
    for text in (pasted, f"<system-reminder>{words(30)}</system-reminder>\n{pasted}"):
        buckets = named(audit(message(text=text)).buckets)

        assert buckets["instruction files"].tokens == 0
        assert 200 < buckets["history"].tokens < 210


def test_a_listing_goes_with_its_tool():
    system = f"The following skills are available:\n\n- a:{words(300)}\n\nBe brief."

    with_tool = audit(message(tool("Skill"), system=system))
    without = audit(message(tool("Bash"), system=system))

    assert named(with_tool.tools)["Skill"].tokens > size(tool("Skill")) + 300
    assert named(with_tool.buckets)["system"].tokens < 10
    assert named(named(without.buckets)["system"].items)["skill list"].tokens > 300


def test_a_server_owns_its_tools_and_its_notes():
    definitions = [tool("mcp__my-docs__find"), tool("mcp__my-docs__get"), tool("mcp__db__query")]
    notes = (
        f"# MCP Server Instructions\n\n## my-docs\n{words(60)}\n## Usage\n{words(40)}\n## db\nHi"
    )
    chat = Conversation(tools=definitions, system=notes).call("mcp__db__query", {}, "1")

    servers = named(audit(chat.request()).servers)

    assert 100 < servers["my-docs"].tokens - sum(map(size, definitions[:2])) < 115
    assert (servers["my-docs"].called, servers["db"].called) == (False, True)


def test_namespaces_and_the_tools_inside_a_code_mode_tool():
    def inner(name, length):
        return f"### `{name}`\n{words(length)}\ndeclare const tools: {{ {name}() }}\n"

    runner = {
        "type": "custom",
        "name": "exec",
        "description": f"Run.\n{inner('a', 99) + inner('b', 9)}",
    }
    find = {"type": "function", "name": "find", "description": "", "parameters": SCHEMA}
    spaces = [
        {"type": "namespace", "name": "functions", "tools": [runner]},
        {"type": "namespace", "name": "mcp__docs", "tools": [find]},
    ]
    call = {"type": "custom_tool_call", "call_id": "1", "name": "exec", "input": "tools.b({})"}
    declared = {"type": "additional_tools", "tools": spaces}

    report = audit({"input": [declared, {"role": "user", "content": "Go."}, call]})

    tools = named(report.tools)
    called = {name: tool.called for name, tool in tools.items()}
    assert called == {"exec": True, "a": False, "b": True, "mcp__docs__find": False}
    assert tools["a"].tokens - tools["b"].tokens == 90
    assert [server.name for server in report.servers] == ["docs"]


KEYS = "name type text content tools role description defer_loading function parts tool_name"
LEAVES = [
    "user",
    "assistant",
    "system",
    "text",
    "tool_reference",
    "tool_search",
    "mcp__a",
    "\ud800",
]
JUNK = st.recursive(
    st.sampled_from([*LEAVES, "", 1, None, True]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=12,
)
ENTRIES = st.fixed_dictionaries(
    {"role": st.sampled_from(LEAVES[:3]), "content": JUNK}, optional={"tools": JUNK}
)


@settings(max_examples=150)
@given(st.sampled_from(["messages", "input"]), st.lists(ENTRIES, max_size=4), JUNK, JUNK)
def test_any_readable_request_can_be_audited(key, history, tools, system):
    request = {key: history, "tools": tools, "system": system}
    try:
        survey = surveyed(request)
    except Unreadable:
        return

    report = audit(request)

    assert json.loads(report.model_dump_json())["total_tokens"] >= 0
    assert Variation(frozenset(survey.pieces)).apply(request, key)[key]
