import copy
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import anthropic
import pytest

from tests.support.conversation import DIALECTS, Conversation, results_in
from tests.support.programs import program
from tests.support.samples import build_log, numbered, padded_json
from thinwire import Optimizer, UserError
from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings
from thinwire.store.storage import open_storage


def results(optimizer, conversation, **options):
    return results_in(optimizer.optimize(conversation.body(), conversation.path, **options).body)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_form_is_repeated_on_later_turns(dialect):
    optimizer, conversation = Optimizer(), Conversation(dialect).run("curl x", padded_json())

    (first,) = results(optimizer, conversation)
    later = results(optimizer, conversation.chat().run("ls", "a.py"))

    assert len(first) < len(padded_json())
    assert later == [first, "a.py"]


def test_with_a_home_forms_outlive_the_optimizer_and_its_mode(tmp_path):
    conversation = Conversation().run("make", build_log())
    with Optimizer(home=tmp_path, recall_files=True) as optimizer:
        (first,) = results(optimizer, conversation)

    with Optimizer("observe", home=tmp_path) as optimizer:
        assert results(optimizer, conversation.chat()) == [first]
        file = re.search(r"read (.+\.txt)\]", first)[1]
        assert optimizer.recall(file) == Path(file).read_text() == build_log()


def test_a_recall_tool_is_a_way_back_only_with_a_home(tmp_path):
    conversation = Conversation().run("make", build_log())
    conversation.fields["tools"] = conversation.tools("Bash", "thinwire_recall")

    assert results(Optimizer("max"), conversation) == [build_log()]
    with Optimizer(home=tmp_path) as optimizer:
        (cut,) = results(optimizer, conversation, user="ana")
        recall_id = re.search(r"with id (\w+)", cut)[1]
        assert optimizer.recall(recall_id, user="ana") == build_log()
        with pytest.raises(UserError, match="is gone"):
            optimizer.recall(recall_id, user="bo")


async def test_a_loop_with_the_real_sdk(provider):
    optimizer, body = Optimizer(), Conversation().run("curl x", padded_json()).request()
    sent = []
    async with anthropic.AsyncAnthropic(base_url=provider.url, api_key="key") as client:
        for _ in range(2):
            before = copy.deepcopy(body)
            request = optimizer.optimize(body, "/v1/messages")
            assert body == before
            reply = await client.messages.create(**request.body, extra_headers=request.headers)
            trace = optimizer.record(request, reply)
            sent += results_in(provider.last.body)
            body["messages"] += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": "Go on."},
            ]

    assert sent[0] == sent[1] != padded_json()
    assert trace.usage.cache_read == 900
    assert 0 < trace.cost_usd < trace.direct_cost_usd


def test_an_unreadable_body_comes_back_as_it_is():
    request = Optimizer().optimize(b"{not json", "https://example.com/v1/messages?beta=true")

    assert request.body == b"{not json"
    assert request.trace.outcome == "verbatim"


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize("value", [{(1,): 2}, LOOP])
def test_a_body_that_is_not_json_comes_back_as_it_is(value):
    body = Conversation().run("curl x", padded_json()).request() | {"metadata": value}
    optimizer = Optimizer()

    request = optimizer.optimize(body, "/v1/messages", user="ana")

    assert request.body == body and request.body["metadata"] is value
    assert (request.trace.outcome, request.trace.user) == ("verbatim", "ana")
    assert "cannot be written as JSON" in request.trace.reason
    assert optimizer.record(request, {"usage": {"input_tokens": 5}}).usage.input == 5


def test_a_reply_may_hold_bytes_as_boto3s_do():
    optimizer = Optimizer()
    request = optimizer.optimize({"messages": []}, "/model/house/converse")
    reply = {"output": {"redactedContent": b"\xff"}, "usage": {"inputTokens": 5}}
    assert optimizer.record(request, reply).usage.input == 5


@pytest.mark.parametrize("user", ["org:42", "\udc80"])
def test_any_user_can_recall_from_redis(tmp_path, redis_server, user):
    (tmp_path / "config.toml").write_text(f'store = "{redis_server.url}"')
    conversation = Conversation().run("make", build_log())
    with Optimizer(home=tmp_path, recall_files=True) as optimizer:
        request = optimizer.optimize(conversation.body(), conversation.path, user=user)
        assert optimizer.record(request, {}).warnings == []
        (file,) = tmp_path.glob("recall/*/*")
        assert optimizer.recall(file.stem, user=user) == build_log()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Optimizer("fast"), 'bad setting "mode"'),
        (lambda: Optimizer(disabled_stages=["jsno"]), 'did you mean "json"'),
        (lambda: Optimizer(recall_files=True), "needs a home"),
        (lambda: Optimizer().optimize({}, "/v1/embeddings"), "not a route"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(UserError, match=message):
        mistake()


def test_importing_the_package_loads_no_engine():
    code = "import json, sys, thinwire; print(json.dumps(list(sys.modules)))"

    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))

    assert not {"pydantic", "tiktoken", "thinwire.pipeline"} & set(loaded)


def test_max_mode_sends_code_whole(tmp_path):
    text = numbered(program())
    conversation = Conversation().read("shop.py", text)

    with Optimizer("max", home=tmp_path, recall_files=True) as optimizer:
        (shown,) = results(optimizer, conversation)

    assert shown.count("shipping_cost") == 50


FORKS = """
import os, sys, thinwire

def ask():
    request = optimizer.optimize({"model": "gpt-5.5", "input": "Hello."}, "/v1/responses")
    optimizer.record(request, {"usage": {"input_tokens": 9}})

optimizer, (waiting, holding) = thinwire.Optimizer(home=sys.argv[1]), os.pipe()
ask()
if os.fork():
    optimizer.close()
else:
    os.close(holding)
    os.read(waiting, 1)  # until the parent has gone
    ask()
    os._exit(0)  # as the workers of multiprocessing do
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork.")
def test_a_forked_process_stores_on_after_its_parent_has_gone(tmp_path):
    done = subprocess.run([sys.executable, "-P", "-c", FORKS, tmp_path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    with open_storage(Home.at(tmp_path), Settings()) as storage:
        assert storage.traces.database.read("SELECT count(*) FROM traces") == [(2,)]
