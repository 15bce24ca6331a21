"""The gateway's summary does a bounded amount of tokenising, whatever the request."""

import pytest

from tests.support.audited import audit, message, named, surveyed, tool, words
from tests.support.conversation import Conversation
from tests.support.samples import build_log
from thinwire.pipeline.survey import summary


def long_history():
    chat = Conversation()
    for turn in range(100):
        chat.run("make", build_log(100) if turn % 3 else words(2000))
    return chat.request()


LARGE = {
    "history": (long_history, 20_000),
    "first message": (lambda: message(text=words(400_000)), 20_000),
    "system": (lambda: message(system=words(400_000)), 320_000),
    "tools": (lambda: message(*(tool(f"T{n}", 1000) for n in range(400))), 320_000),
}


@pytest.mark.parametrize(("make", "limit"), LARGE.values(), ids=list(LARGE))
def test_a_large_request_is_sampled(make, limit, monkeypatch):
    request, counted, count = make(), [], summary.count_tokens
    monkeypatch.setattr(summary, "count_tokens", lambda t: counted.append(len(t)) or count(t))

    phase = summary.phase_of(surveyed(request), 0, None)

    whole = audit(request)
    assert 0 < sum(counted) <= limit
    assert phase.fixed + phase.history == pytest.approx(whole.total_tokens, rel=0.1)
    assert phase.history == pytest.approx(named(whole.buckets)["history"].tokens, rel=0.1)
