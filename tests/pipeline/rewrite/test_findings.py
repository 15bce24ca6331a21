"""The engine follows what a live check has found of a host and a model."""

import pytest

from tests.support.agent import RECALL_FOLDER, Wire, lifetimes, taught
from tests.support.conversation import Conversation
from tests.support.samples import source
from thinwire.pipeline.options import Findings, Rule
from thinwire.stages.contract import Mode

COLD = 2 * 3600
RULES = "Follow the house rules for every change. " * 100


def found(*refuted):
    return {"findings": {("", "claude-opus-5-5"): Findings(frozenset(refuted))}}


def worked(**options):
    wire, conversation = Wire(recall_folder=RECALL_FOLDER, **options), Conversation(mark="5m")
    for n in range(6):
        wire.send(conversation.read(f"file_{n}.py", source(name=f"f{n}"), thinking=True))
        wire.send(conversation.run(f"cat {n}.txt", source(name=f"g{n}")))
        wire.send(conversation.read(f"{n}.cfg", "on"))
    return wire, conversation.chat().chat()


def test_no_fresh_start_where_it_was_refuted():
    for refuted, thoughts in (((), 0), ((Rule.FRESH_START,), 6)):
        wire, conversation = worked(mode=Mode.MAX, **found(*refuted))
        assert wire.send(conversation, after=COLD).body.count(b'"signature"') == thoughts


@pytest.mark.parametrize(("refuted", "marks"), [((), ["5m", "5m"]), ((Rule.ADDED_MARKS,), [])])
def test_no_cache_marks_are_added_where_that_was_refuted(refuted, marks):
    wire, conversation = Wire(**found(*refuted)), Conversation(system=RULES)
    wire.send(conversation)
    assert lifetimes(wire.send(conversation.chat()).body) == marks


@pytest.mark.parametrize(("refuted", "mark"), [((), "1h"), ((Rule.LENGTHENED_MARKS,), "5m")])
def test_no_cache_mark_is_lengthened_where_that_was_refuted(refuted, mark):
    wire = taught(1200, turns=20, **found(*refuted))
    assert lifetimes(wire.send(Conversation(prompt=RULES, mark="5m")).body) == [mark]


@pytest.mark.parametrize("refuted", [(), (Rule.REFRESH,)])
def test_no_refresh_where_it_was_refuted(refuted):
    sent = Wire(keep_warm=True, **found(*refuted)).send(Conversation(mark="5m"))
    assert (sent.idle_cache is None) == bool(refuted)
