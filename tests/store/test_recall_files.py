import os
import shutil

import pytest

from tests.support.conversation import Conversation
from tests.support.desk import write
from tests.support.gateway import thinwire
from tests.support.samples import build_log
from thinwire.store.config.settings import Settings
from thinwire.store.storage import open_storage


@pytest.mark.parametrize("later", [{"recall": "file"}, {"mode": "observe", "recall": "none"}])
async def test_a_marker_s_file_is_written_again_when_it_is_missing(start_gateway, home, later):
    conversation = Conversation().run("make", build_log())
    await (await start_gateway(recall="file", mode="max")).send(conversation)
    (file,) = home.recall.glob("*/*")
    shutil.rmtree(home.recall)

    await (await start_gateway(**later)).send(conversation.run("ls", "a"))

    assert file.read_text() == build_log()


async def test_nothing_deletes_a_file_that_thinwire_did_not_write(home):
    names = (
        "recall/experiments/results.csv",
        "recall/experiments/202401011200.txt",
        "recall/shared/notes.txt",
        "trials/drug-a/0001/output.log",
        "trials/notes.md",
        "ledger.db.backup",
        "ledger.db.damaged-notes",
        "demo/ledger.db.backup",
        "demo/recall/replay/mine.txt",
    )
    files = [write(home.state / name, "mine") for name in names]
    for file in files:
        os.utime(file, (1, 1))

    with open_storage(home, Settings()) as storage:
        storage.enforce_bounds(Settings())
    assert (await thinwire("purge", "--all", "--yes")).status == 0

    assert [file for file in files if not file.exists()] == []


@pytest.mark.parametrize("is_link", [False, True])
async def test_a_file_that_the_agent_has_altered_is_put_right(start_gateway, home, is_link):
    conversation = Conversation().run("make", build_log())
    gateway = await start_gateway(recall="file", mode="max")
    await gateway.send(conversation)
    (file,) = home.recall.glob("*/*")
    other = write(home.state / "other", "x" * len(build_log()))
    file.unlink()
    (file.symlink_to if is_link else file.hardlink_to)(other)

    await gateway.send(conversation.run("ls", "a"))

    assert (file.read_text(), set(other.read_text())) == (build_log(), {"x"})
