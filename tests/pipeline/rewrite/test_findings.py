"""The engine follows what a live check has found of a host and a model."""

import json
from itertools import product

import pytest

from tests.support.agent import RECALL_FOLDER, Wire, lifetimes, taught
from tests.support.conversation import Conversation
from tests.support.rule_provider import RuleProvider
from tests.support.samples import source
from thinwire.pipeline.rules import Findings, KeepCount, Rule
from thinwire.stages.contract import Mode

COLD = 2 * 3600
RULES = "Follow the house rules for every change. " * 100


def found(*refuted, keep=None):
    return {"findings": {("", "claude-opus-5-5"): Findings(frozenset(refuted), keep)}}


def worked(**options):
    wire, conversation = Wire(recall_folder=RECALL_FOLDER, **options), Conversation(mark="5m")
    for n in range(6):
        wire.send(conversation.read(f"file_{n}.py", source(name=f"f{n}"), thinking=True))
        wire.send(conversation.run(f"cat {n}.txt", source(name=f"g{n}")))
        wire.send(conversation.read(f"{n}.cfg", "on"))
    return wire, conversation.chat().chat()


def cleared_by(provider, body):
    request = json.loads(body)
    blocks = [b for m in request["messages"][1:] for b in m["content"] if isinstance(b, dict)]
    edits = provider._clear(request, blocks).get("context_management", {}).get("applied_edits")
    return edits[0]["cleared_tool_uses"] if edits else 0


@pytest.mark.parametrize(("excluded", "short"), list(product([True, False], repeat=2)))
def test_by_a_confirmed_rule_the_provider_clears_the_same_old_reads_on_every_turn(excluded, short):
    provider = RuleProvider(*["skips excluded"] * (not excluded), *["skips short"] * (not short))
    wire, conversation = worked(
        **found(keep=KeepCount(excluded_tools=excluded, short_results=short))
    )

    sent = [wire.send(conversation, after=COLD)]
    for tool, output in product(["Read", "Bash", "New"], ["ok", "x" * 47, "x" * 48, source(5)]):
        sent.append(wire.send(conversation.call(tool, {"file_path": f"{len(sent)}"}, output)))

    count = sent[0].trace.pruned_results
    assert count >= 6 and {cleared_by(provider, each.body) for each in sent} == {count}
    assert "Bash" in json.loads(sent[0].body)["context_management"]["edits"][0]["exclude_tools"]


def test_a_rule_is_confirmed_for_its_host_alone():
    wire, conversation = worked(**found(keep=KeepCount()))
    assert b"context_management" not in wire.send(conversation, COLD, host="elsewhere").body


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
    assert lifetimes(wire.send(Conversation(mark="5m")).body) == [mark]


@pytest.mark.parametrize("refuted", [(), (Rule.REFRESH,)])
def test_no_refresh_where_it_was_refuted(refuted):
    sent = Wire(keep_warm=True, **found(*refuted)).send(Conversation(mark="5m"))
    assert (sent.idle_cache is None) == bool(refuted)
