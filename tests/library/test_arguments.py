"""`Optimizer.optimize` takes what the SDKs take."""

import io
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support.conversation import Conversation
from tests.support.samples import padded_json
from thinwire import Optimizer


def result_in(request):
    return request.body["messages"][2]["content"][0]["content"]


@pytest.mark.parametrize(
    "unset", [anthropic.omit, anthropic.NOT_GIVEN, openai.omit, openai.not_given]
)
def test_a_sentinel_is_left_out(unset):
    body = Conversation(system=unset, metadata={"user_id": unset}).run("curl x", padded_json())
    request = Optimizer().optimize(body.fields | {"messages": iter(body.history)}, body.path)
    assert "system" not in request.body and request.body["metadata"] == {}
    assert len(result_in(request)) < len(padded_json())


@pytest.mark.parametrize("data", [b"\x89PNG", Path("plot.png"), io.BytesIO(b"\x89PNG")])
def test_bytes_and_files_come_back_and_the_forms_stay(data):
    image = {"type": "image", "source": {"type": "base64", "data": data}}
    conversation = Conversation(prompt=[image]).run("curl x", padded_json())
    optimizer, requests = Optimizer(), []
    for _ in range(2):
        body = conversation.fields | {"messages": conversation.history}
        requests.append(optimizer.optimize(body, conversation.path))
        conversation.chat()

    first, second = requests
    assert second.body["messages"][0]["content"][0]["source"]["data"] is data
    assert result_in(first) == result_in(second) != padded_json()
    assert first.trace.conversation == second.trace.conversation


@pytest.mark.parametrize("make", [bytes.decode, bytearray], ids=["text", "bytearray"])
def test_json_that_is_written_already_comes_back_in_its_own_type(make):
    """As boto3's `invoke_model` takes it."""
    talk = Conversation(prompt="Zoë's orders").run("curl x", padded_json())
    expected = Optimizer().optimize(talk.body(), talk.path).body
    body = Optimizer().optimize(make(talk.body()), talk.path).body
    assert (type(body), body) == (type(make(b"")), make(expected)) and expected != talk.body()


def test_a_text_that_is_no_json_comes_back_as_it_is():
    assert Optimizer().optimize("{\ud800", "/v1/messages").body == "{\ud800"
