"""An old log's reads are replayed as today's client prints them."""

import pytest

from tests.support.tuned import claude_log
from thinwire.corpus.importers import read_log
from thinwire.corpus.importers.lines import LogFile
from thinwire.corpus.next_steps import NextStep, next_step
from thinwire.stages.tools.calls import Call


def test_padded_line_numbers_are_converted_and_the_usage_still_counts_them(tmp_path):
    log = claude_log(tmp_path, "old", [30_000, 31_000, 32_000], tool="Read")
    log.write_text(log.read_text().replace("done 0", "     1→a\\n    10→b\\n3→c"))

    (recording,) = read_log(LogFile(log, log.name))

    first, second, third = recording.turns
    assert '"1\\ta\\n10\\tb\\n3→c"'.encode() in second.added[-1]
    assert first.left_out == 0 > second.left_out == third.left_out


@pytest.mark.parametrize(
    ("name", "arguments", "is_poll"),
    [
        ("write_stdin", {"chars": ""}, True),
        ("write_stdin", {"chars": "y\n"}, False),
        ("exec", {"input": 'await tools.write_stdin({session_id:1,chars:""})'}, True),
        ("exec", {"input": 'await tools.write_stdin({session_id:1,chars:"y"})'}, False),
        ("exec", {"input": "await tools.write_stdin({}); await tools.apply_patch(p)"}, False),
    ],
)
def test_a_poll_only_asks_whether_a_command_has_ended(name, arguments, is_poll):
    assert (next_step([Call("c", name, arguments)]) is NextStep.POLL) == is_poll
