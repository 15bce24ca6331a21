"""Tool output in a user's message is a result, and a person's words never are."""

import json
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.agent import Wire
from tests.support.dialects import PATHS, History
from tests.support.samples import build_log, padded_json
from thinwire.pipeline.request import entries
from thinwire.pipeline.request.text_agents import find_output

LOG = build_log(120) + 'It said "é" and \\ went on.\n'
COMMAND = "make test < /dev/null"
WORDS = "Please stop, and explain this instead.\n" * 40


class Agent(NamedTuple):
    system: str
    action: str
    before: str
    after: str

    def history(self, dialect="openai-chat", outputs=(LOG, LOG)):
        turns = [
            (("assistant", self.action), ("user", self.before + o + self.after)) for o in outputs
        ]
        items = [("user", "Fix the build."), *(item for turn in turns for item in turn)]
        return WithoutTools(dialect, items, self.system)


class WithoutTools(History):
    def body(self):
        request = json.loads(super().body())
        return json.dumps({k: v for k, v in request.items() if not k.startswith("tool")}).encode()


def calling(name, arguments):
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return f"I will look.\nCalling tools:\n{[call]}"


MINI = Agent(
    "Answer with one mswea_bash_command block.",
    f"I will test.\n\n```mswea_bash_command\n{COMMAND}\n```",
    "<returncode>2</returncode>\n<output>\n",
    "</output>",
)
SMOL = Agent(
    "Each action has an Observation. End with final_answer.",
    calling("bash", {"command": COMMAND, "note": 'it\'s "é"\n\x00', "quiet": True, "cwd": None}),
    "Observation:\n",
    "",
)
CLINE = Agent(
    "Your tools are execute_command and attempt_completion.",
    f"<execute_command>\n<command>{COMMAND}</command>\n</execute_command>",
    f"[execute_command for '{COMMAND}'] Result:\nCommand executed.\nOutput:\n",
    "\n<environment_details>\n# Current Mode\nACT MODE\n</environment_details>",
)
AGENTS = {
    "mini-swe-agent": MINI,
    "mini-swe-agent, in XML": MINI._replace(
        action=f"<mswea_bash_command>{COMMAND}</mswea_bash_command>"
    ),
    "smolagents, calling tools": SMOL,
    "smolagents, given a new task": SMOL._replace(after=f"\nNew task:\n{WORDS}"),
    "smolagents, writing code": SMOL._replace(
        action=calling("python_interpreter", "print(run('make'))"),
        before="Observation:\nExecution logs:\n",
        after="Last output from code snippet:\nNone",
    ),
    "Cline": CLINE,
}


def play(history, wire=None):
    """Sends each turn, and returns the exchanges."""
    wire, kind = wire or Wire(), type(history)
    ends = range(1, len(history.items) + 1, 2)
    return [wire.send(kind(history.dialect, history.items[:n], history.system)) for n in ends]


def last_text(exchange):
    return exchange.request.dialect.read_entry(sent_history(exchange)[-1])[1][-1].text


def sent_history(exchange):
    return json.loads(exchange.body)[exchange.request.dialect.history_key]


@pytest.mark.parametrize(
    ("name", "dialect"),
    [
        *((name, "openai-chat") for name in AGENTS),
        # Ollama trims a history unasked, so nothing may refer back there.
        *(("Cline", dialect) for dialect in PATHS if dialect not in ("openai-chat", "ollama")),
    ],
)
def test_a_repeat_is_folded_inside_its_envelope_for_good(name, dialect):
    agent = AGENTS[name]
    wire = Wire(disabled_stages=frozenset({"cache_marks"}))
    *_, first, second, third = play(agent.history(dialect, (LOG, LOG, "ok")), wire)

    assert last_text(first) == agent.before + LOG + agent.after
    folded = last_text(second)
    assert folded.startswith(agent.before) and folded.endswith(f"]\n{agent.after}")
    assert len(folded) < len(agent.before + agent.after) + 200
    assert sent_history(third)[:-2] == sent_history(second)


def test_cline_may_put_the_output_in_a_text_of_its_own():
    heading = "[execute_command for 'curl x'] Result:"
    feedback = f"The user provided the following feedback:\n<feedback>\n{WORDS}</feedback>"
    texts = [feedback, heading, f"Command executed.\nOutput:\n{padded_json()}", CLINE.after]
    action = "<execute_command><command>curl x</command></execute_command>"
    turn = ("assistant", action), ("user", [{"type": "text", "text": text} for text in texts])
    history = WithoutTools("openai-chat", [("user", "Go."), *turn], CLINE.system)

    sent = [block["text"] for block in sent_history(play(history)[-1])[-1]["content"]]

    assert [a == b for a, b in zip(sent, texts, strict=True)] == [True, True, False, True]
    assert sent[2].startswith("Command executed.\nOutput:\n") and len(sent[2]) < len(texts[2])


def test_the_head_and_tail_of_a_long_output_are_one_result():
    before = "<returncode>0</returncode>\n<warning>\nToo long.\n</warning>"
    output = f"<output_head>\n{LOG}</output_head>\n<output_tail>\n{LOG}</output_tail>"
    folded = last_text(
        play(MINI._replace(before=before, after="").history(outputs=[output] * 2))[-1]
    )
    assert folded.startswith(before) and len(folded) < 300


def with_tools(agent):
    history = agent.history()
    return History(history.dialect, history.items, history.system)


NOT_RESULTS = {
    **{
        f"{name}: {case}": history
        for name, agent in (("mini-swe-agent", MINI), ("smolagents", SMOL), ("Cline", CLINE))
        for case, history in {
            "pasted into a chat": agent._replace(system="You are helpful.").history(),
            "pasted into an agent that knows the form": with_tools(agent),
            "after no action": agent._replace(action="What did it print?").history(),
            "after a person's words": agent._replace(before=f"Look:\n{agent.before}").history(),
        }.items()
    },
    "words after the envelope": MINI._replace(after="</output>\nAnd I add: </output>").history(),
    "two actions": MINI._replace(action=MINI.action * 2).history(),
    "an answer to a question": SMOL._replace(action=calling("user_input", {"q": "?"})).history(),
    "another tool's heading": CLINE._replace(action="<read_file></read_file>").history(),
    "feedback on a command": CLINE._replace(after="\n<feedback>\nNo.\n</feedback>").history(),
}


@pytest.mark.parametrize("history", NOT_RESULTS.values(), ids=list(NOT_RESULTS))
def test_anything_else_is_left_alone(history):
    assert play(history)[-1].body == history.body()


def test_a_form_outlives_a_change_of_the_system_prompt():
    wire, history = Wire(), MINI.history(outputs=(LOG, LOG))
    before = play(history, wire)[-1]
    after = wire.send(MINI._replace(system="Sum it up.").history(outputs=(LOG, LOG, LOG)))
    assert sent_history(after)[1:-2] == sent_history(before)[1:]
    assert last_text(after) == MINI.before + LOG + MINI.after


def test_a_conversation_from_before_these_were_results_goes_on_unchanged(monkeypatch):
    old, history = Wire(), MINI.history()
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(entries, "find_output", lambda *_: None)
        last = play(history, old)[-1]
    wire = Wire()
    wire.engine.ledger, wire.now = old.engine.ledger, old.now

    retry = wire.send(history)
    following = wire.send(MINI.history(outputs=[LOG] * 3))

    assert retry.body == last.body == history.body()
    assert retry.sent.state.chain == last.sent.state.chain
    assert (
        following.sent.turn.past.is_unbroken
        and following.trace.conversation == last.trace.conversation
    )
    assert sent_history(following)[:-2] == sent_history(last)
    assert len(last_text(following)) < 300


PIECES = st.sampled_from(
    [*MINI, *SMOL, *CLINE, "] Result:", "'", '"', "\\", "[", "]", "\n", "x", "\ud800", "None"]
)
TEXTS = st.lists(PIECES, max_size=6).map("".join)


@given(TEXTS, st.lists(TEXTS, min_size=1, max_size=3))
def test_no_text_raises_and_an_output_lies_within_one(reply, texts):
    if found := find_output(reply, texts):
        _, (_, index, start, end) = found
        assert 0 <= start < end <= len(texts[index])
