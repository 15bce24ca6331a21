import asyncio
import os
import shutil
import time
from pathlib import Path

import pytest

from tests.support.conversation import Conversation
from tests.support.desk import write
from tests.support.gateway import thinwire
from tests.support.samples import build_log
from tests.support.traces import turn
from thinwire.store.config.settings import Settings


async def test_purge_leaves_no_text_behind_and_recall_says_that_it_is_gone(start_gateway, home):
    gateway = await start_gateway(recall="file")
    gone = await gateway.send(Conversation(prompt="One.").run("make", build_log(name="first")))
    await gateway.send(Conversation(prompt="Two.").run("make", build_log(name="second")))

    purged = await thinwire("purge", "--conversation", gone.conversation)

    assert purged.stdout == "Deleted 1 conversation and 1 trace.\n"
    recalled = await thinwire("recall", gone.spans[0].record[:12])
    assert recalled.status == 2 and "is gone" in recalled.stderr
    stored = b"".join(path.read_bytes() for path in home.state.rglob("*") if path.is_file())
    assert b"first_7.o" not in stored and b"second_7.o" in stored


async def test_it_must_be_told_what_to_delete_and_everything_needs_a_yes(gateway):
    await gateway.send(Conversation())
    for arguments in ([], ["--all"], ["--user", ""], ["--user", "nobody", "--yes"]):
        assert (await thinwire("purge", *arguments)).status == 2
    assert (await thinwire("purge", "--all", "--yes", "--json")).json() == {
        "conversations": 1,
        "traces": 1,
    }


def stored_in(home):
    return b"".join(path.read_bytes() for path in home.state.rglob("*") if path.is_file())


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("by", ["session", "conversation"])
async def test_an_id_is_found_after_its_traces_have_gone(
    start_gateway, home, request, by, is_shared
):
    store = request.getfixturevalue("redis_server").url if is_shared else None
    gateway = await start_gateway(recall="file", mode="max", store=store)
    sent = {
        name: await gateway.send(
            Conversation(prompt=name).run("make", build_log(name=name)),
            {"x-claude-code-session-id": f"{name}-session"},
        )
        for name in ("first", "second")
    }
    storage = gateway.gateway.storage
    storage.traces.evict_before(time.time() + 1)

    start = getattr(sent["first"], by)[:8]
    purged = await thinwire("purge", f"--{by}", start, env={"THINWIRE_STORE": store or ""})

    assert purged.stdout.startswith("Deleted 1 conversation and 0 traces."), purged.stderr
    assert storage.ledger.original(None, sent["first"].spans[0].record[:12]) is None
    assert b"first_7.o" not in stored_in(home) and b"second_7.o" in stored_in(home)


@pytest.mark.parametrize("how", ["ledger_days", "--all", "--session"])
async def test_every_copy_of_tool_output_goes(start_gateway, home, how):
    """Here they are in a live store's log, in a damaged file, and in a trial's run."""
    conversation = Conversation().run("make", build_log(name="secret"))
    gateway = await start_gateway(mode="max", recall="file")
    await gateway.send(conversation, {"x-claude-code-session-id": "one-session"})
    run = home.state / "trials/tasks-0123abcd-1/0001"
    shutil.copytree(home.state, run)
    write(run.parent / "trial.json", "{}")
    for path in (
        run / "run.json",
        run / "output.log",
        f"{home.ledger}.damaged-20260101-120000-7-wal",
    ):
        write(Path(path), "secret_7.o" * (path != run / "run.json"))
    for path in home.recall.glob("*/*"):
        os.utime(path, (1, 1))

    if how == "ledger_days":
        await asyncio.sleep(0.05)
        gateway.gateway.storage.enforce_bounds(Settings(ledger_days=1e-9))
    else:
        purged = await thinwire("purge", how, "--yes" if how == "--all" else "one-session")
        assert purged.status == 0, purged.stderr

    assert b"secret_7.o" not in stored_in(home)
    assert run.exists() == (how != "--all")


async def test_a_user_s_data_goes_only_after_a_yes(start_gateway):
    gateway = await start_gateway()
    gateway.gateway.storage.traces.add([turn(user="ann", at=time.time())])
    assert "nothing was deleted" in (await thinwire("purge", "--user", "ann")).stderr
    assert (await thinwire("purge", "--user", "ann", "--yes", "--json")).json()["traces"] == 1
