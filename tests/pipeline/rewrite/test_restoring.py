"""Text stays withheld only while the request at hand lets the model recall it."""

import json
import re

import pytest

from tests.support.agent import RECALL_FOLDER, Wire, extends
from tests.support.conversation import Conversation, results_in
from tests.support.dialects import History, Step, outputs_in
from tests.support.samples import build_log, source
from thinwire.pipeline.ledger.store import MemoryStore
from thinwire.stages.contract import Mode

LOG = build_log()
COLD = 100 * 3600


def function(name):
    return {"type": "function", "function": {"name": name}}


def allowed(*tools):
    return {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools}}


def gemini(mode, *names):
    return {"toolConfig": {"functionCallingConfig": {"mode": mode, "allowedFunctionNames": names}}}


CHOICES = [
    ("anthropic", {"tool_choice": {"type": "none"}}, False),
    ("anthropic", {"tool_choice": {"type": "tool", "name": "Write"}}, False),
    ("anthropic", {"tool_choice": {"type": "tool", "name": "Read"}}, True),
    ("anthropic", {"tool_choice": {"type": "any"}}, True),
    ("anthropic", {"tools": []}, False),
    ("anthropic", {"tools": [{"name": "Write"}]}, False),
    ("anthropic", {"tools": [{"name": "Read"}]}, True),
    ("bedrock-invoke", {"tool_choice": {"type": "none"}}, False),
    ("bedrock-converse", {"toolChoice": {"tool": {"name": "Write"}}}, False),
    ("bedrock-converse", {"toolChoice": {"any": {}}}, True),
    ("openai-chat", {"tool_choice": "none"}, False),
    ("openai-chat", {"tool_choice": "required"}, True),
    ("openai-chat", {"tool_choice": function("Write")}, False),
    ("openai-chat", {"tool_choice": allowed(function("Write"))}, False),
    ("openai-chat", {"tool_choice": allowed(function("Write"), function("Bash"))}, True),
    ("openai-responses", {"tool_choice": {"type": "function", "name": "Write"}}, False),
    ("openai-responses", {"tool_choice": {"type": "web_search"}}, False),
    ("openai-responses", {"tool_choice": {"type": "allowed_tools", "tools": []}}, False),
    (
        "openai-responses",
        {"tool_choice": {"type": "allowed_tools", "tools": [{"name": "Read"}]}},
        True,
    ),
    ("gemini", gemini("NONE"), False),
    ("gemini", gemini("ANY", "Write"), False),
    ("gemini", gemini("ANY", "Read"), True),
    ("gemini", gemini("AUTO"), True),
    ("gemini", {"tool_config": {"function_calling_config": {"mode": "none"}}}, False),
    ("ollama", {"tools": []}, False),
]


class WithFields:
    def __init__(self, history, fields):
        self.path, self._request = history.path, json.loads(history.body())
        self._request["toolConfig"] = self._request.get("toolConfig", {})
        (self._request["toolConfig"] if "toolChoice" in fields else self._request).update(fields)

    def body(self):
        return json.dumps(self._request).encode()


def at_max(store=None):
    return Wire(store, mode=Mode.MAX, recall_folder=RECALL_FOLDER)


@pytest.mark.parametrize("was_cut", [False, True], ids=["new", "recorded"])
@pytest.mark.parametrize(("dialect", "fields", "can_recall"), CHOICES)
def test_a_cut_needs_a_way_back_in_this_request(dialect, fields, can_recall, was_cut):
    wire = at_max()
    history = History(dialect, [("user", "Build."), Step("Bash", {"command": "make"}, LOG, "c1")])
    if was_cut:
        assert outputs_in(wire.send(history).body) != [LOG]
        history = history.then(("assistant", "Done."), ("user", "Sum it up."))
    outcome = wire.send(WithFields(history, fields))
    assert (outputs_in(outcome.body) != [LOG]) == can_recall
    assert bool(outcome.trace.warnings) == (was_cut and not can_recall)


@pytest.mark.parametrize(("tools", "stays"), [(["Bash"], False), (["mcp__thinwire__recall"], True)])
def test_it_takes_the_way_back_that_the_marker_names(tools, stays):
    store, conversation = MemoryStore(), Conversation().run("make", LOG)
    conversation.fields["tools"] = conversation.tools("Bash", "mcp__thinwire__recall")
    Wire(store, mode=Mode.MAX).send(conversation)
    conversation.fields["tools"] = conversation.tools(*tools)
    assert (results_in(at_max(store).send(conversation.chat()).body) != [LOG]) == stays


def test_what_was_restored_stays_so_and_only_the_earlier_reasoning_goes():
    store, conversation = MemoryStore(), Conversation()
    wire = at_max(store)
    for n in range(6):
        wire.send(conversation.read(f"{n}.py", source(name=f"f{n}"), thinking=True))
    assert wire.send(conversation.chat(), after=COLD).trace.pruned_results
    wire.send(conversation.run("make", LOG, thinking=True))
    conversation.fields["tool_choice"] = {"type": "none"}
    restored = wire.send(conversation.run("true", "ok", thinking=True))
    del conversation.fields["tool_choice"]
    later = at_max(store).send(conversation.run("make b", build_log(name="b"), thinking=True))

    assert RECALL_FOLDER not in later.body.decode() and extends(later.body, restored.body)
    assert re.findall(r'"signature": "(\w+)"', later.body.decode()) == ["call_9"]
    assert len(restored.trace.warnings) == 2 and not later.trace.warnings


def test_a_side_request_without_tools_costs_the_conversation_nothing():
    wire, conversation = at_max(), Conversation().run("make", LOG, thinking=True)
    before, side = wire.send(conversation), conversation.fork().chat(words="Give it a title.")
    side.fields["tools"] = []
    assert results_in(wire.send(side).body) == [LOG]
    assert extends(wire.send(conversation.run("true", "ok", thinking=True)).body, before.body)


def test_markers_stay_where_the_whole_history_might_overflow_the_model():
    wire, conversation = at_max(), Conversation(prompt="Read on. " * 70_000)
    (cut,) = results_in(wire.send(conversation.run("make", build_log(2000))).body)
    conversation.fields["tools"] = []
    outcome = wire.send(conversation.chat())
    assert results_in(outcome.body) == [cut] and "might not fit" in outcome.trace.warnings[0]


def test_after_a_failed_recall_the_new_result_holds_the_original():
    wire, conversation = at_max(), Conversation().run("make", LOG)
    path = re.search(r"read (\S+)\]", results_in(wire.send(conversation).body)[0])[1]
    failed = wire.send(conversation.read(path, "File does not exist."))
    error, notice, text = results_in(failed.body)[-1].split("\n", 2)
    assert (error, text) == ("File does not exist.", LOG) and path[-16:-4] in notice
    assert failed.trace.recalls == 1 and failed.trace.tokens_saved < 0
    assert extends(wire.send(conversation.chat()).body, failed.body)
