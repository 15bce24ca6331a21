"""All that the release offered is still there."""

import pytest

from .interface import PARTS
from .rig import HERE, rig_in


def pinned(name):
    facts = (HERE / "pinned" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    assert facts
    return facts


@pytest.mark.parametrize("part", PARTS)
def test_no_fact_is_lost(part, tmp_path):
    with rig_in(tmp_path / "rig") as rig:
        observed = set(PARTS[part](rig))
    lost = [fact for fact in pinned(part) if fact not in observed]
    assert not lost, "\n".join(["These no longer hold:", *lost])
