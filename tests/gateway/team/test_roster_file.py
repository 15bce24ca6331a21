import sys

import pytest

from thinwire.gateway.team.roster_stores import RosterFile
from thinwire.pipeline.ledger.store import StoreError


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_first_user_who_finds_no_room_leaves_no_roster(tmp_path):
    import resource

    roster = RosterFile(tmp_path / "state/users.db")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        with pytest.raises(StoreError):
            roster.add(["a line"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)

    assert not roster.read().exists
    assert list(roster.path.parent.iterdir()) == []
