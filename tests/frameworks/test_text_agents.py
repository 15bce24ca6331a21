"""The real smolagents and mini-swe-agent, which send tool output as the user's text."""

import json

import pytest
from aiohttp import web

from tests.support.desk import write
from tests.support.provider import Provider
from tests.support.samples import build_log

RUNS = 3
SMOLAGENTS = '''
import subprocess, smolagents

@smolagents.tool
def run(command: str) -> str:
    """Run a command.

    Args:
        command: What to run.
    """
    return subprocess.getoutput(command)

model = smolagents.OpenAIServerModel("gpt-5.5")
assert smolagents.{kind}([run], model, verbosity_level=0).run("Fix the build.") == "done"
'''
MINI_SWE_AGENT = """
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel

config = get_config_from_spec("mini_textbased.yaml")
model = LitellmTextbasedModel(model_name="openai/gpt-5.1", **config["model"])
model.config.cost_tracking = "ignore_errors"  # its own fails with the latest LiteLLM
settings = {name: config["agent"][name] for name in ("system_template", "instance_template")}
ending = DefaultAgent(model, LocalEnvironment(), **settings).run("Fix the build.")
assert ending["exit_status"] == "Submitted", ending
"""


def code(line):
    return {"content": f"Thought: I will go on.\n<code>\n{line}\n</code>"}


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": "c1", "type": "function", "function": function}]}


def bash(command):
    return {"content": f"THOUGHT: I will go on.\n\n```mswea_bash_command\n{command}\n```"}


AGENTS = {
    "CodeAgent": (
        SMOLAGENTS.format(kind="CodeAgent"),
        code("print(run('./build'))"),
        code("final_answer('done')"),
    ),
    "ToolCallingAgent": (
        SMOLAGENTS.format(kind="ToolCallingAgent"),
        call("run", command="./build"),
        call("final_answer", answer="done"),
    ),
    "mini-swe-agent": (
        MINI_SWE_AGENT,
        bash("./build"),
        bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"),
    ),
}


async def scripted(desk, build, finish):
    async def answer(_):
        message = {"role": "assistant"} | (build if len(model.requests) <= RUNS else finish)
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 1000, "completion_tokens": 5, "total_tokens": 1005}
        reply = {"id": "1", "object": "chat.completion", "created": 1, "model": "gpt-5.1"}
        return web.json_response(reply | {"choices": [choice], "usage": usage})

    model = await desk.network.serve(Provider())
    model.handler = answer
    return model


@pytest.mark.parametrize(("program", "build", "finish"), AGENTS.values(), ids=list(AGENTS))
async def test_it_finishes_and_sends_fewer_bytes(program, build, finish, desk, python):
    write(desk.project / "output.data", build_log(250))
    script = write(desk.project / "agent.py", program)
    direct, through = [await scripted(desk, build, finish) for _ in range(2)]

    alone = await desk.run(python, script, env={"OPENAI_BASE_URL": f"{direct.url}/v1"})
    done = await desk.exec(through, python, script)

    assert (alone.status, done.status) == (0, 0), alone.stderr + done.stderr
    assert len(through.requests) == len(direct.requests) == RUNS + 1
    before, after = (sum(len(r.body) for r in model.requests) for model in (direct, through))
    print(f"{before:,} bytes direct, {after:,} through thinwire")
    assert after < 0.85 * before
    histories = [request.json()["messages"] for request in through.requests]
    assert all(history == histories[-1][: len(history)] for history in histories)
    original = direct.last.json()["messages"]
    assert (histories[-1][:2], histories[-1][::2]) == (
        original[:2],
        original[::2],
    )  # all but output
