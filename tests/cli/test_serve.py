"""Starting up: a wrong setting gets one line that names it and its source."""

import asyncio
import socket

import pytest

from tests.support.gateway import thinwire
from thinwire.gateway import server
from thinwire.store.config.sources import load_config
from thinwire.store.errors import UserError
from thinwire.store.storage import Storage

UPSTREAM = ("--upstream", "http://127.0.0.1:9")


def write_config(home, text, encoding="utf-8"):
    home.create()
    home.config.write_text(text, encoding=encoding)


WRONG = {
    "a flag": ({"mode": "fast"}, {}, "", r'"mode" from the flag --mode: .*lossless'),
    "a variable": ({}, {"THINWIRE_PORT": "http"}, "", r'"port" from the variable THINWIRE_PORT'),
    "a URL": (
        {"upstream": "api.example"},
        {},
        "",
        r'"upstream" from the flag --upstream: .*http://',
    ),
    "a stage": (
        {},
        {},
        'disabled_stages = ["jsno"]',
        r'config.toml: unknown stage "jsno"; did you mean "json"',
    ),
    "a name": (
        {},
        {},
        "keep_worm = true",
        r'"keep_worm" in .*config.toml. Did you mean "keep_warm"',
    ),
    "a price": ({}, {}, "[models.m]\ninput = -1", r'"models.m.input" from .*config.toml'),
    "the syntax": ({}, {}, "mode = max", r"config.toml is not valid TOML: .*line 1"),
    "a shared token": (
        {"token": "t"},
        {"THINWIRE_USERS": '{"a": "t"}'},
        "",
        "a token of their own",
    ),
}


@pytest.mark.parametrize(("flags", "variables", "text", "message"), WRONG.values(), ids=list(WRONG))
def test_a_wrong_setting_is_named_with_its_source(home, flags, variables, text, message):
    write_config(home, text)
    with pytest.raises(UserError, match=message):
        load_config(flags, {"THINWIRE_HOME": str(home.state)} | variables)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_beat_variables_and_variables_beat_the_file(home, monkeypatch, encoding):
    write_config(home, 'mode = "max"\r\nport = 1\r\nhost = "::1"\r\n', encoding)
    monkeypatch.setenv("THINWIRE_MODE", "observe")
    monkeypatch.setenv("THINWIRE_PORT", "2")
    settings = load_config({"mode": "lossless", "port": None}).settings
    assert (settings.mode, settings.port, settings.host) == ("lossless", 2, "::1")


async def refusal(*flags, env=None):
    finished = await thinwire("serve", *UPSTREAM, *flags, env=env)
    assert finished.status == 2 and finished.stderr.count("\n") == 1
    return finished.stderr


async def test_it_refuses_to_leave_loopback_without_a_token():
    assert "without a token" in await refusal("--host", "0.0.0.0")


async def test_a_busy_port():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"cannot listen on 127.0.0.1:{port}" in await refusal("--port", port)


async def test_a_home_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert "THINWIRE_HOME" in await refusal(env={"THINWIRE_HOME": str(tmp_path / "file" / "home")})


async def test_a_store_that_is_not_there_is_named_without_its_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        message = await refusal("--store", f"redis://:secret@127.0.0.1:{unused.getsockname()[1]}")
    assert "Redis" in message and "secret" not in message


async def test_housekeeping_goes_on_after_any_failure(start_gateway, monkeypatch):
    loop, rounds = asyncio.get_running_loop(), asyncio.Queue()

    def fail(*_):
        loop.call_soon_threadsafe(rounds.put_nowait, None)
        raise ValueError("stored text")

    monkeypatch.setattr(Storage, "enforce_bounds", fail)
    monkeypatch.setattr(server, "_HOUSEKEEPING_SECONDS", 0.01)
    gateway = await start_gateway()
    for _ in range(2):
        await asyncio.wait_for(rounds.get(), 10)
    assert "ValueError" in gateway.log.getvalue() and "stored text" not in gateway.log.getvalue()
