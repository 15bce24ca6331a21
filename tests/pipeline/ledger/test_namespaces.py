"""Codex sends an MCP tool's namespace apart from its name."""

import re

from tests.support.agent import Wire
from tests.support.conversation import Conversation, results_in
from tests.support.samples import build_log


def test_a_recall_in_a_namespace_comes_whole():
    log, wire = build_log(), Wire()
    conversation = Conversation("openai-responses").run("make", log)
    namespace = {"type": "namespace", "name": "mcp__thinwire"}
    conversation.fields["tools"].append(namespace | {"tools": conversation.tools("recall")})
    recall_id = re.search(r"with id (\w+)\]", results_in(wire.send(conversation).body)[0])[1]

    conversation.call("recall", {"id": recall_id}, log)
    conversation.history[-2]["namespace"] = namespace["name"]

    assert results_in(wire.send(conversation).body)[-1] == log
