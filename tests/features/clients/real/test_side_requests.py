"""In a terminal, Claude Code sends its whole history again for suggestions and for a recap."""

import asyncio
import json
import time

import pytest

from tests.features.clients.real.test_same_in_a_terminal import skip_introductions
from tests.support.desk import Desk, write
from tests.support.first_screen import shown_until
from tests.support.gateway import THINWIRE

pytestmark = pytest.mark.slow

# What the client would fetch from its maker, with the shortest wait before a recap that it takes.
FLAGS = {
    "tengu_chomp_inflection": True,
    "tengu_sedge_lantern_config": {"delayMs": 30_000},
}
LEAVE = b"\x1b[O"  # the terminal has lost the focus


async def side_requests(desk, levers, is_done):
    claude, model = desk.install("claude"), await desk.model()
    del desk.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
    skip_introductions(desk)
    known = json.loads((desk.home / ".claude.json").read_text())
    write(desk.home / ".claude.json", known | {"cachedGrowthBookFeatures": FLAGS})
    if levers:
        await desk.thinwire("audit", "apply", *levers, "--yes")

    def asked(words):
        return [t for t in model.turns if words in json.dumps(t.json()["messages"][-2:])]

    def kinds():
        return {words for words in ("SUGGESTION MODE", "stepped away") if asked(words)}

    async def user(press):
        for last, words in (("First.", b"Second."), ("Second.", b"Third."), ("Third.", LEAVE)):
            while not asked(last):
                await asyncio.sleep(0.2)
            await asyncio.sleep(3)
            press(words)
            await asyncio.sleep(1)
            press(b"\r" * (words != LEAVE))
        left = time.monotonic()
        while not is_done(kinds(), time.monotonic() - left):
            await asyncio.sleep(0.5)

    command = (*THINWIRE, "exec", "--upstream", model.url, "--", claude, "First.")
    await shown_until(desk, command, {}, lambda text: False, user=user)
    return kinds()


async def test_the_levers_end_both_kinds(desk, tmp_path):
    (tmp_path / "other").mkdir()
    other = Desk.at(tmp_path / "other", desk.network)

    without, having = await asyncio.gather(
        side_requests(desk, (), lambda kinds, waited: len(kinds) == 2 or waited > 45),
        side_requests(other, ("no-suggestions", "no-recap"), lambda _, waited: waited > 40),
    )

    assert (without, having) == ({"SUGGESTION MODE", "stepped away"}, set())
