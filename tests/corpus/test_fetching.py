import pytest

from tests.support.conversation import Conversation
from tests.support.logs import replayed, transcript, write_lines
from tests.support.samples import source
from thinwire.stages.contract import Mode

LINE = "    total = total * factor + offset"


def after_a_pause(tmp_path, said, arguments, mode=Mode.MAX, later_turns=0):
    """`max` prunes the first read, and the agent then makes this call."""
    conversation = Conversation().read("rates.py", f"{source()}\ndef apply_rate():\n{LINE}\n")
    for n in range(9):
        conversation.read(f"{n}.py", source(name=f"f{n}"))
    conversation.chat(words=said).call("Edit", arguments, "Done.")
    for _ in range(later_turns):
        conversation.chat()
    times = [*range(11), *range(4000, 4002 + later_turns)]
    return replayed(write_lines(tmp_path / "t.json", [transcript(conversation, times)]), mode=mode)


@pytest.mark.parametrize(
    ("said", "arguments", "fetches"),
    [
        ("Go on.", {"new_string": "apply_rate()"}, 1),
        ("Go on.", {"edits": [{"old_string": LINE}]}, 1),
        ("Go on.", {"patch": f"-{LINE}\n+pass"}, 1),
        ("Call apply_rate.", {"new_string": "apply_rate()"}, 0),
        ("Go on.", {"new_string": "a_new_name = factor"}, 0),
    ],
)
def test_a_reply_that_draws_on_withheld_text_is_charged_a_call(tmp_path, said, arguments, fetches):
    report = after_a_pause(tmp_path, said, arguments)
    assert report.withheld > 0
    assert report.fetches == fetches
    assert any(stage.name == "fetching" and stage.usd < 0 for stage in report.stages) == fetches
    saved = report.direct_cost_usd - report.cost_usd
    assert sum(stage.usd for stage in report.stages) == pytest.approx(saved, abs=1e-5)


def test_fetched_text_stays_in_later_prompts_and_nothing_is_fetched_that_was_shown(tmp_path):
    def charge(**assumed):
        report = after_a_pause(tmp_path, "Go on.", {"old_string": LINE}, **assumed)
        return report.fetches, -sum(s.usd for s in report.stages if s.name == "fetching")

    assert (1, 0) < charge() < charge(later_turns=5) < (2, 0)
    assert charge(mode=Mode.LOSSLESS) == (0, 0)
