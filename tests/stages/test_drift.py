import pytest

from tests.support.agent import RECALL_FOLDER, Wire, stage_of
from tests.support.conversation import Conversation, results_in
from tests.support.samples import build_log, source
from thinwire.stages.contract import BlockStage, Proposal
from thinwire.stages.drift import LIMITS, judge
from thinwire.stages.text.kinds import Kind

SENTENCE = "Run deploy_{0}.sh after step {0}, and then wait until the queue has drained.\n"
DOCUMENT = ("# Release guide\n" + "".join(SENTENCE.format(n) for n in range(60)))[:3500]
MARKER = "[The release guide was left out here. To see it, read /recall/0123.txt.]"


def test_a_document_cut_to_a_marker_is_refused():
    assert "would be lost" in judge(DOCUMENT, MARKER, Kind.PROSE, [MARKER]).refusal


def test_code_that_loses_two_thirds_of_its_declarations_is_refused():
    assert judge(source(30), source(10), Kind.CODE).refusal == "20 of 30 signatures would be lost"


def test_text_with_no_witnesses_is_unmeasurable():
    verdict = judge("the quick brown fox\n" * 50, "the quick brown fox\n", Kind.PROSE)
    assert verdict.drift is None and "no witnesses" in verdict.refusal


def test_reaching_the_limit_is_failing_it():
    kind = Kind.CODE
    names = [f"name_{n}" for n in range(100)]
    lost = round(LIMITS[kind] * 100)
    at_limit = judge(" ".join(names), " ".join(names[lost:]), kind)
    assert at_limit.drift == LIMITS[kind] and "limit" in at_limit.refusal
    assert judge(" ".join(names), " ".join(names[lost - 1 :]), kind).refusal is None


def test_a_word_in_our_own_marker_is_no_survivor():
    marker = "[omitted: alpha_1 beta_2 gamma_3]"
    assert judge("alpha_1 beta_2 gamma_3", marker, Kind.LOG, [marker]).drift == 1


LOSSES = {
    "an error line": (Kind.LOG, "ok a_1\nerror: no b_2", "ok a_1"),
    "an exit status": (Kind.LOG, "ok a_1\nexit code 3", "ok a_1"),
    "a directive": (Kind.PROSE, "See a_1.\nNever push to main.", "See a_1."),
    "a key": (Kind.JSON, '{"a_1":1,"b":2}', '{"a_1":1}'),
    "a line in any language": (Kind.LOG, "ok a_1\nlevy on täynnä", "ok a_1"),
    "an error's values": (Kind.LOG, "error at 09:00:00\nerror at 10:00:00", "error at 09:00:00"),
    "a file with hits": (Kind.HITS, "a.py:1:x_1\nb.py:2:x_1", "a.py:1:x_1"),
}


@pytest.mark.parametrize(("kind", "original", "shown"), LOSSES.values(), ids=list(LOSSES))
def test_must_survive(kind, original, shown):
    assert judge(original, original, kind).refusal is None
    assert judge(original, shown, kind).refusal


def test_a_refusal_reverts_that_block_alone():
    def halve(block):
        return Proposal(block.text[: block.text.index("\n", 5000)], "halved", kind=Kind.LOG)

    wire = Wire(
        stages=([BlockStage("halve", halve, withholds=True)], []), recall_folder=RECALL_FOLDER
    )
    harmless = "\n".join(line for line in build_log().split("\n") if "compiled" in line)
    conversation = Conversation("openai-chat").run("make a", build_log()).run("make b", harmless)
    calls = conversation.history.pop(3)["tool_calls"]
    conversation.history[1]["tool_calls"] += calls

    outcome = wire.send(conversation)

    assert results_in(outcome.body) == [build_log(), harmless[: harmless.index("\n", 5000)]]
    assert "errors and shapes of line would be lost" in stage_of(outcome, "halve").note


def test_past_the_conversations_budget_nothing_more_is_withheld():
    wire, conversation = Wire(recall_folder=RECALL_FOLDER), Conversation()
    outcomes = [
        wire.send(conversation.run(f"make {n}", build_log(name=f"u{n}"))) for n in range(20)
    ]
    assert stage_of(outcomes[0], "cut").changed
    assert "budget is spent" in stage_of(outcomes[-1], "cut").note
    assert 12 <= outcomes[-1].trace.conversation_drift < 13
