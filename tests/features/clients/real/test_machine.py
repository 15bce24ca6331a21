"""What needs a real machine: installed clients, and a folder that even root cannot write to."""

import pytest

from tests.support.desk import CLIENTS_FOLDER
from tests.support.gateway import THINWIRE
from thinwire.features.clients.registry import CLIENTS

pytestmark = pytest.mark.slow

READ_ONLY = 'mount --bind "$HOME" "$HOME" && mount -o remount,bind,ro "$HOME" && exec "$@"'


async def test_doctor_sees_a_request_from_each_real_client(desk):
    model = await desk.model()
    for kind in CLIENTS:
        desk.install(kind.name)

    path = {"PATH": f"{CLIENTS_FOLDER}:{desk.env['PATH']}"}
    run = await desk.thinwire("doctor", "--upstream", model.url, env=path)

    assert run.status == 0, run.stdout
    assert run.stdout.count("its request came through") == len(CLIENTS)
    assert model.requests == []


@pytest.mark.parametrize("was_used", [False, True])
async def test_a_read_only_home_gives_one_line(desk, was_used):
    command = (*THINWIRE, "exec", "--upstream", (await desk.model()).url, "echo", "ran")
    if was_used:
        await desk.run(*command)

    run = await desk.run("unshare", "-m", "sh", "-c", READ_ONLY, "sh", *command)

    (line,) = run.stderr.splitlines()
    assert (run.status, run.stdout) == (2, "")
    assert line.startswith("thinwire: cannot ")
    assert str(desk.home) in line
