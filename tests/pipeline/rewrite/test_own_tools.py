"""An agent's own tools: known by their arguments, or declared in the settings."""

import pytest

from tests.support.agent import RECALL_FOLDER, Wire
from tests.support.conversation import DIALECTS, Conversation, results_in
from tests.support.samples import build_log, padded_json
from thinwire import Optimizer


def offering(dialect, name, *arguments, description=""):
    conversation = Conversation(dialect)
    (tool,) = conversation.fields["tools"] = conversation.tools(name)
    definition = tool.get("function", tool)
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in arguments}}
    definition["input_schema" if dialect == "anthropic" else "parameters"] = schema
    definition["description"] = description
    return conversation


def is_cut(conversation):
    body = Wire(recall_folder=RECALL_FOLDER).send(conversation.run("make", build_log())).body
    return results_in(body)[-1].startswith("[Shortened")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", ["run_shell", "run_bash", "execute", "RunTerminalCommand"])
def test_a_local_shell_known_by_its_arguments_is_a_way_back(dialect, name):
    assert is_cut(offering(dialect, name, "command"))


@pytest.mark.parametrize(
    ("name", "arguments", "description"),
    [
        ("mcp__box__shell", ["command"], ""),
        ("box_run_shell", ["command"], ""),
        ("steer_drone", ["command"], ""),
        ("execute", ["query"], ""),
        ("execute", ["command", "host"], ""),
        ("run_shell", ["command"], "Runs a command in a remote sandbox."),
    ],
)
def test_a_tool_that_may_run_elsewhere_is_none(name, arguments, description):
    assert not is_cut(offering("anthropic", name, *arguments, description=description))


@pytest.mark.parametrize(("beside", "expected"), [((), False), (("shell",), True)])
def test_a_shell_in_an_mcp_namespace_is_none(beside, expected):
    conversation = Conversation("openai-responses")
    server = {"type": "namespace", "name": "mcp__box", "tools": conversation.tools("shell")}
    conversation.fields["tools"] = [server, *conversation.tools(*beside)]
    assert is_cut(conversation) == expected


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("setting", ["shell_tools", "read_tools"])
def test_a_declared_tool_is_a_way_back_and_its_files_are_exact(tmp_path, setting, is_declared):
    conversation = offering("anthropic", "mcp__box__do", "what")
    asked = "sudo cat config" if setting == "shell_tools" else "config"
    declared = {setting: ["mcp__box__*"]} if is_declared else {}

    def last_result():
        return results_in(optimizer.optimize(conversation.body(), conversation.path).body)[-1]

    with Optimizer(home=tmp_path, recall_files=True, **declared) as optimizer:
        conversation.call("mcp__box__do", {"what": asked}, padded_json())
        assert (last_result() == padded_json()) == is_declared
        conversation.run("make", build_log())
        assert last_result().startswith("[Shortened") == is_declared
