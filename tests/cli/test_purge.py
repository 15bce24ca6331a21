from tests.support.conversation import Conversation
from tests.support.gateway import thinwire
from tests.support.samples import build_log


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
