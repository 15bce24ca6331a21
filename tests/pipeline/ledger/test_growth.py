"""The ledger grows in proportion to a conversation's length."""

import pytest

from tests.support.agent import RECALL_FOLDER, Wire, extends
from tests.support.conversation import Conversation
from tests.support.samples import source
from thinwire.stages.contract import Mode
from thinwire.store.sqlite_ledger import SqliteLedger


@pytest.mark.parametrize("mode", Mode)
def test_four_times_the_turns_take_at_most_five_times_the_room(mode, tmp_path):
    store, conversation = (
        SqliteLedger(tmp_path / "ledger.db"),
        Conversation(model="claude-opus-4-6"),
    )
    wire, sizes, empty = Wire(store, mode=mode, recall_folder=RECALL_FOLDER), [], store.size
    for n in range(1, 241):
        wire.send(conversation.read(f"{n}.py", source(8, f"f{n}")))
        if n % 20 == 0:
            last = wire.send(conversation.chat(), after=7200)
            sizes.append(store.size - empty)
    restarted = Wire(store, mode=Mode.OBSERVE).send(conversation.chat())
    store.close()

    assert sizes[11] <= 5 * sizes[2]
    assert (last.body.count(b"Old output") > 200) == (mode in (Mode.BALANCED, Mode.MAX))
    assert extends(restarted.body, last.body)
