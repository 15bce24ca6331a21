"""The real boto3 and botocore, in a private network, before a Bedrock that checks signatures."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager, nullcontext
from subprocess import PIPE

import pytest
from multidict import CIMultiDict
from yarl import URL

from tests.support.bedrock import AWS, BOTO, CONVERSE, INVOKE, KEY_ID, ORDERS, SECRET, Bedrock
from tests.support.desk import write
from tests.support.dialects import outputs_in
from tests.support.gateway import THINWIRE, thinwire
from tests.support.namespace import private_network
from thinwire.gateway import signing
from thinwire.gateway.bedrock_hosts import Scope
from thinwire.gateway.refusal import Refusal
from thinwire.store.config.settings import Settings
from thinwire.store.errors import UserError


def credentials(key_id, secret):
    return f"[default]\naws_access_key_id = {key_id}\naws_secret_access_key = {secret}\n"


@asynccontextmanager
async def signing_gateway(network, bedrock, env):
    """Yields its URL, and a function that returns its log once it has stopped."""
    command = (*THINWIRE, "serve", "--port", "0", "--upstream", bedrock.url)
    async with network.started(command, env=env, stderr=PIPE) as process:
        while b'"listening"' not in (line := await process.stderr.readline()):
            assert line, "the gateway did not start"

        async def stop():
            process.terminate()
            return (await process.communicate())[1].decode()

        yield json.loads(line)["url"], stop


@pytest.mark.slow
async def test_boto3_is_optimised_priced_and_signed_for_the_owner_only(tmp_path, home):
    env = {name: value for name, value in AWS.items() if "KEY" not in name}
    env |= {
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
        "THINWIRE_HOME": str(home.config_folder),
    }
    write(home.config, 'sign_bedrock = true\ntoken = "owner"\n[users]\nana = "member"\n')
    async with private_network() as network:
        bedrock = await network.serve(Bedrock())
        async with (
            signing_gateway(network, bedrock, env) as (url, stop),
            network.started(BOTO, env=env, stdin=PIPE, stdout=PIPE) as boto,
        ):

            async def call(operation="converse", arguments=CONVERSE, token="owner", key=KEY_ID):
                asked = {"operation": operation, "arguments": arguments, "key": key}
                boto.stdin.write(json.dumps(asked | {"url": f"{url}/t/{token}"}).encode() + b"\n")
                return json.loads(await asyncio.wait_for(boto.stdout.readline(), 120))

            assert "thinwire: no AWS credentials were found" in await call()
            keys = write(tmp_path / ".aws/credentials", f"[default\nkey = {SECRET}")
            assert "could not be loaded (ConfigParseError)" in await call()
            assert not bedrock.requests
            write(keys, credentials(KEY_ID, "expired"))
            assert "403" in await call()
            write(keys, credentials(KEY_ID, SECRET) + "aws_session_token = dummy-session\n")

            for operation in ("invoke_model", "invoke_model_with_response_stream"):
                assert (
                    "tool_use" not in (said := await call(operation, INVOKE)) and "end_turn" in said
                )
                assert len(outputs_in(bedrock.last.body)[0]) < len(ORDERS)
            for operation in ("converse", "converse_stream"):
                assert "Done." in await call(operation)
                assert len(outputs_in(bedrock.last.body)[0]) < len(ORDERS)
            assert bedrock.last.headers["x-amz-security-token"] == "dummy-session"
            assert "signed with another AWS key" in await call(key="AKIAOTHER")
            assert len(bedrock.refused) == 1

            assert "Bad signature" in await call(token="member", key="AKIAANA")
            assert "AKIAANA" in bedrock.last.headers["authorization"]
            assert outputs_in(bedrock.last.body) == [ORDERS]
            assert (await call(token="wrong")).startswith("401") and len(bedrock.requests) == 6
            log = await stop()

    answered = [line for line in map(json.loads, log.splitlines()) if line.get("status") == 200]
    assert len(answered) == 4 and all(line["cost_usd"] > 0 for line in answered)
    stored = b"".join(path.read_bytes() for path in home.config_folder.rglob("*") if path.is_file())
    for secret in (SECRET, "dummy-session", KEY_ID):
        assert secret not in log and secret.encode() not in stored


@pytest.mark.parametrize("shares_login", [False, True])
async def test_another_temporary_key_counts_only_from_the_same_login(shares_login, monkeypatch):
    for name, value in (AWS | {"AWS_SESSION_TOKEN": "ours"}).items():
        monkeypatch.setenv(name, value)
    signer = signing.Signer(Settings(token="owner", sign_bedrock=True), shares_login)
    headers, theirs = CIMultiDict({"x-amz-security-token": "t"}), Scope("ASIAOTHER", "eu-west-1")
    with nullcontext() if shares_login else pytest.raises(Refusal, match="another AWS key"):
        signed = await signer.sign("POST", URL("http://127.0.0.1:9/model/m"), headers, b"", theirs)
        assert KEY_ID in signed["authorization"]


async def test_signing_needs_a_token(provider):
    flags = ("serve", "--port", "0", "--upstream", provider.url)
    done = await thinwire(*flags, env={"THINWIRE_SIGN_BEDROCK": "1"})
    assert done.status == 2 and "sign_bedrock needs a token" in done.stderr


def test_signing_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(UserError, match=r"thinwire\[bedrock\]"):
        signing.Signer(Settings(token="owner", sign_bedrock=True))


async def test_the_gateway_loads_without_botocore():
    script = (
        "import sys; sys.modules['botocore'] = None;"
        " import thinwire.gateway.server, thinwire.features.clients.session"
    )
    process = await asyncio.create_subprocess_exec(sys.executable, "-P", "-c", script)
    assert await process.wait() == 0
