import stat
import sys

import pytest

from tests.support.conversation import Conversation
from tests.support.gateway import thinwire
from tests.support.samples import build_log, padded_json
from thinwire.gateway.reports.changes import changes_of

TEAM = {"token": "admin-secret", "users": {"ann": "ann-secret", "bob": "bob-secret"}}
BODY = Conversation().run("curl", padded_json()).body()


@pytest.mark.parametrize(
    ("prefix", "token", "user"),
    [("", "admin-secret", ""), ("", "ann-secret", "ann"), ("/t/bob-secret", None, "bob")],
)
async def test_a_token_names_its_user_and_goes_no_further(
    start_gateway, provider, prefix, token, user
):
    gateway = await start_gateway(**TEAM)
    response = await gateway.post(
        f"{prefix}/v1/messages", BODY, {"x-thinwire-token": token} if token else None
    )
    trace = await gateway.trace(response)
    assert (trace.user, provider.last.raw_path) == (user, "/v1/messages")
    assert "secret" not in f"{provider.last.raw_headers} {gateway.log.getvalue()} {trace}"


@pytest.mark.parametrize(("prefix", "token"), [("", ""), ("", "ann"), ("", "é"), ("/t/wrong", "")])
async def test_without_the_token_only_health_answers(start_gateway, provider, prefix, token):
    gateway = await start_gateway(**TEAM)
    response = await gateway.post(f"{prefix}/v1/messages", BODY, {"x-thinwire-token": token})
    assert (await response.json())["error"]["type"] == "authentication_error"
    assert response.status == 401 and not provider.requests
    assert (await gateway.client.get(f"{gateway.url}/thinwire/health")).status == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "allowed.example", "Origin": "http://allowed.example:3000"}, 200),
        ({"Origin": "vscode-file://app"}, 200),
    ],
)
async def test_another_web_page_cannot_send_through_it(start_gateway, headers, status):
    gateway = await start_gateway(allowed_hosts=["allowed.example"])
    assert (await gateway.post("/v1/messages", BODY, headers)).status == status


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX modes")
async def test_stored_data_is_private_and_withheld_text_can_be_read_back(
    start_gateway, provider, home
):
    gateway = await start_gateway(recall="file")
    await gateway.send(Conversation().run("make", build_log()))
    (file,) = home.recall.glob("*/*")
    assert f"read {file}]".encode() in provider.last.body
    assert file.read_text() == (await thinwire("recall", file.stem)).stdout == build_log()
    assert all(
        stat.S_IMODE(p.stat().st_mode) & 0o077 == 0 for p in [home.state, *home.state.rglob("*")]
    )


async def test_nothing_is_cut_when_its_recall_file_cannot_be_written(start_gateway, provider, home):
    gateway, conversation = (
        await start_gateway(recall="file"),
        Conversation().run("make", build_log()),
    )
    home.recall.write_text("in the way")
    trace = await gateway.send(conversation)
    assert provider.last.body == conversation.body() and "recall folder" in trace.warnings[0]


@pytest.mark.parametrize("mode", ["observe", "lossless"])
async def test_a_setting_keeps_text_out_of_traces(start_gateway, home, mode):
    gateway = await start_gateway(trace_text=False, mode=mode)
    trace = await gateway.trace(await gateway.post("/v1/messages", BODY))
    (change,) = changes_of(trace, gateway.gateway.storage)
    assert change.saved and change.before is None and change.after is None
    stored = b"".join(path.read_bytes() for path in home.state.glob("*.db*"))
    assert (b"order 11" in stored) == (mode == "lossless")  # a form that was sent must be kept
    assert b'"name": "order 11"' not in stored
