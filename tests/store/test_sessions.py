import pytest

from tests.support.traces import store_traces, turn
from thinwire.pipeline.usage import Usage
from thinwire.store.sessions import read_session

MAIN = {"session": "Ses_1", "conversation": "aa11", "project": "shop", "context": {"tools": 900}}


@pytest.fixture
def path(home):
    traces = [
        turn(at=1, saved_usd=0.5, **MAIN),
        turn(Usage(cache_read=5_000_000), at=2, id="cafe", cache_expires_at=302, **MAIN),
        turn(at=3, limits={"5h_used_percent": 4}, **MAIN | {"conversation": "bb", "context": {}}),
        turn(at=4, is_subagent=True, cache_expires_at=304, **MAIN | {"conversation": "cc"}),
        turn(at=5, kind="keep_warm", cache_expires_at=305, **MAIN),
        turn(at=6, conversation="dd44", project="blog", user="bo"),
    ]
    store_traces(home, traces)
    return home.traces


@pytest.mark.parametrize("name", ["Ses_1", "Ses", "AA1", "cc", "cafe"])
def test_sub_agents_add_up_and_the_state_is_the_main_agents(path, name):
    found = read_session(path, name)

    expected = {"session": "Ses_1", "requests": 5, "cost_usd": 5, "saved_usd": 0.5}
    expected |= {"context_tokens": 5_000_000, "cache_expires_at": 305}
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert found["limits"] == {"5h_used_percent": 4}


def test_without_an_id_it_is_the_latest(path):
    assert read_session(path)["conversation"] == "dd44"
    assert read_session(path, project="shop")["session"] == "Ses_1"


def test_what_is_not_there_is_none(path):
    assert read_session(path, "Ses_2") is None
    assert read_session(path, "Ses_1", user="bo") is None
    assert read_session(path.with_name("none.db")) is None
