"""`tune`, `replay --compare`, `audit` and the dashboard advise alike on the same traffic."""

import json
import time

import pytest
from click.testing import CliRunner

from tests.support.audited import tool
from tests.support.conversation import Conversation
from tests.support.traces import store_traces, turn
from tests.support.tuned import claude_log
from tests.support.user import user_home  # noqa: F401
from thinwire.cli.main import main
from thinwire.features.levers.measure.client import mark_recommended
from thinwire.features.levers.measure.report import LeverRow
from thinwire.features.levers.measure.stored import audit_stored
from thinwire.gateway.headers import CLIENT_HEADER
from thinwire.gateway.reports.advice import best_setting
from thinwire.gateway.reports.adviser import Offer, mode_of, modes_beside, recommend
from thinwire.gateway.reports.stats import compute_stats
from thinwire.pipeline.trace import CacheMiss
from thinwire.pipeline.usage import Usage
from thinwire.stages.contract import Mode
from thinwire.store.config.settings import Settings
from thinwire.store.storage import open_storage
from thinwire.store.trace_filter import EVERY_TRACE


def report_of(*args):
    result = CliRunner().invoke(main, [*map(str, args), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def tuned(*args):
    """The levers that `tune` would leave on."""
    levers = report_of("tune", "--no-clients", *args)["levers"]
    return {row["name"] for row in levers if row["state"] in ("applied", "recommended")}


@pytest.mark.parametrize(
    ("present", "savings", "expected"),
    [
        ("balanced", (1.5, 1.6, 3.5), "balanced"),
        ("balanced", (4, 2, 3), "lossless"),
        ("balanced", (4, 2, 7), "max"),
        ("lossless", (1.5, 1.6, 3.4), "lossless"),
        ("lossless", (1, 3, 4), "balanced"),
        ("observe", (0.5, 0.5, 0.5), None),
    ],
)
def test_the_mode_in_use_stays_unless_one_other_wins_clearly(present, savings, expected):
    saved = dict(zip((Mode.LOSSLESS, Mode.BALANCED, Mode.MAX), savings, strict=True))
    offers = [Offer(mode=mode, is_on=on) for mode, on in modes_beside(Mode(present)).items()]

    objections = recommend(offers, lambda some: saved.get(mode_of(some), 0))

    chosen = [offer.mode for offer, objection in objections.items() if not objection]
    assert chosen == ([] if expected in (present, None) else [expected])


@pytest.mark.parametrize(("pauses", "is_warmed"), [({8: 400}, True), ({}, False)])
def test_tune_and_replay(user_home, pauses, is_warmed):  # noqa: F811
    for n in range(5):
        prompts = range(100_000, 112_000, 1000)
        log = claude_log(user_home, f"s{n}", prompts, lifetime="5m", pauses=pauses, start=n * 1e5)

    advice = report_of("replay", log.parent, "--compare")["recommendation"]
    levers = tuned(log.parent)

    assert advice["keep_warm"] == ("keep-warm" in levers) == is_warmed
    # Where thinwire saves next to nothing, replay names no mode, and tune changes none.
    assert {name for name in levers if name.startswith("mode:")} == {"mode:balanced"}
    assert advice["mode"] == ("balanced" if is_warmed else None)


@pytest.mark.parametrize(("miss_usd", "is_warmed"), [(0.48, False), (0.9, True)])
def test_tune_and_the_dashboard(home, miss_usd, is_warmed):
    """Of a bill of about $50, keep-warm would save 0.7% or 1.5%."""
    usage, at = Usage(cache_read=100_000, output=49_000), time.time() - 500
    miss = CacheMiss(cause="expiry", by="expiry", tokens=100_000, cost_usd=miss_usd)
    paused = turn(Usage(cache_write=100_000), at=at - 400, cache_miss=miss, pause_seconds=400)
    store_traces(
        home, [paused, *(turn(usage, at=at + n, conversation=f"c{n % 5}") for n in range(50))]
    )

    with open_storage(home, Settings()) as storage:
        stats = compute_stats(storage.traces)
        advice = best_setting(storage.traces, Settings(), stats, EVERY_TRACE)

    assert (advice is not None) == ("keep-warm" in tuned("--traces")) == is_warmed


async def test_tune_and_audit(gateway, provider):
    names = ("Workflow", "ListAgents", "Edit")
    usage = {"input_tokens": 0, "output_tokens": 9, "cache_read_input_tokens": 3000}
    provider.extra = {"usage": usage}
    for number in range(5):
        chat = Conversation(prompt=f"Task {number}", tools=[tool(n, 500) for n in (*names, "Bash")])
        for step in range(10):
            await gateway.send(chat, {CLIENT_HEADER: "claude"})
            chat.call("Bash" if number or step else "ListAgents", {"step": step}, "ok")
    rows = [LeverRow(name=f"deny:{n}", summary="", checked_on="", verdict="saves") for n in names]

    mark_recommended("claude", rows, audit_stored(gateway.gateway.storage, 0))

    by_audit = {row.name for row in rows if row.recommended}
    assert by_audit == tuned("--traces") & {row.name for row in rows} == {"deny:Workflow"}
