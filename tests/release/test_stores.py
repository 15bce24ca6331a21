"""What each release stored opens, whole, and its conversations go on with the same forms.

The archives in stores/ hold every kind of conversation, as `record.py` played them in format 1.
Each folder in stores/formats/ holds a home and a Redis dump, as that format left them after three
requests: a read, the same read again, and a log that was cut. `sent.json` is what went upstream.
From format 2 on, the first request's trace has expired.
"""

import json
import os
import shutil
from contextlib import ExitStack, nullcontext

import pytest

from .rig import CONFIG, HERE, eventually, rig_in

TOTALS = ("requests", "optimized", "conversations", "tokens_saved", "cost_usd", "direct_cost_usd")
FORMATS = sorted((HERE / "stores" / "formats").iterdir())


@pytest.fixture(params=["sqlite", "redis"])
def open_store(request, tmp_path):
    """Gives a rig on a copy of a format's folder, or with none, of the archive."""
    is_redis = request.param == "redis"
    if is_redis and not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed.")

    def opened(folder=None):
        rig = stack.enter_context(rig_in(tmp_path / "rig"))
        if folder:
            left_out = shutil.ignore_patterns("home") if is_redis else None
            shutil.copytree(folder, rig.folder, ignore=left_out, dirs_exist_ok=True)
            rig.home.mkdir(exist_ok=True)
            (rig.home / "config.toml").write_text(CONFIG)
        else:
            rig.expected = rig.unpack(request.param)
        stack.enter_context(rig.redis() if is_redis else nullcontext())
        return rig

    with ExitStack() as stack:
        yield opened


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_each_format_opens_and_its_conversation_goes_on(open_store, folder):
    rig = open_store(folder)
    came = json.loads((folder / "came.json").read_bytes())
    sent = json.loads((folder / "sent.json").read_bytes())
    log = came["messages"][-1]["content"][0]["content"]
    came["messages"] += [
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "Go on."},
    ]
    with rig.serving("--mode", "observe") as gateway:
        eventually(lambda: gateway.api("stats").json["requests"] == 3)
        (last,) = gateway.api("traces?last=1&full=true").json
        assert {"line_numbers", "content_hash", "cut"} <= set(last["saved_by_stage"])
        assert gateway.api(f"recall/{last['spans'][-1]['record'][:12]}").text == log
        trace = gateway.trace(gateway.ask("/v1/messages", came))
        assert without_marks(rig.received[-1].json["messages"][:-2]) == without_marks(
            sent["messages"]
        )
        assert trace["conversation"] == last["conversation"]

    rig.env["THINWIRE_TRACE_DAYS"] = "1e-9"
    with rig.serving() as gateway:
        eventually(lambda: not gateway.api("traces").json)
        totals = gateway.api("stats").json
        assert (totals["requests"], totals["cost_usd"]) == (4, pytest.approx(3 * last["cost_usd"]))


def test_the_store_opens_whole_and_its_conversations_go_on(open_store):
    rig = open_store()
    expected = rig.expected
    conversations = expected["conversations"]
    with rig.serving() as gateway:
        check_totals(gateway, expected)
        for conversation in conversations:
            check_trace(gateway, conversation)
        for conversation in conversations:
            check_goes_on(rig, gateway, conversation, conversation["last"], added=0)
            check_goes_on(rig, gateway, conversation, conversation["later"][0], added=1)
    with rig.serving() as gateway:  # from what this version has stored on top of the release's
        for conversation in conversations:
            check_goes_on(rig, gateway, conversation, conversation["later"][1], added=1)
            check_recall(rig, gateway, conversation)
    for recall_id, text in expected["optimized"].items():
        assert rig.run("recall", recall_id).text == text


def test_its_capture_corpus_and_baseline_are_read(tmp_path):
    with rig_in(tmp_path / "rig") as rig:
        rig.unpack("sqlite")
        old = json.loads((rig.folder / "baseline.json").read_bytes())
        for name in ("capture", "corpus"):
            rows = rig.run("replay", name, "--json").json["rows"]
            assert sum(row["turns"] for row in rows) == 12, name
        # Savings may change, so the baseline has to be understood, and need not match.
        flags = ("--baseline", "baseline.json", "--save-baseline", "new.json")
        assert rig.run("replay", "corpus", *flags).status in (0, 1)
        new = json.loads((rig.folder / "new.json").read_bytes())
        assert [row["name"] for row in new] == [row["name"] for row in old]


def check_totals(gateway, expected):
    def every_trace_is_listed():
        listed = gateway.api("traces?last=1000").json
        return sorted(trace["id"] for trace in listed) == sorted(expected["traces"])

    eventually(every_trace_is_listed)
    stats = gateway.api("stats").json
    assert [stats[n] for n in TOTALS] == pytest.approx([expected["stats"][n] for n in TOTALS])


def check_trace(gateway, conversation):
    name, route = conversation["name"], f"traces/{conversation['trace']['id']}"
    assert as_known(gateway.api(route).json, conversation["trace"]) == conversation["trace"], name
    for change in conversation["changes"]:
        assert as_known(gateway.api(f"{route}/changes/{change['key']}").json, change) == change, (
            name
        )


def check_goes_on(rig, gateway, conversation, request, added):
    """`added` is the number of calls that `request` has beyond the last stored one."""
    name, key, before = conversation["name"], conversation["history"], conversation["sent"]
    trace = gateway.trace(gateway.send(request))
    arrived = rig.received[-1]
    now = arrived.json

    assert without_marks(now[key][: len(before[key])]) == without_marks(before[key]), name
    assert len(now[key]) - len(before[key]) == (
        len(request["body"][key]) - len(conversation["last"]["body"][key])
    ), name
    assert lifetimes(now) == lifetimes(before), name
    assert (trace["conversation"], trace["group"], trace["warnings"]) == (
        conversation["trace"]["conversation"],
        conversation["trace"]["group"],
        [],
    ), name
    assert arrived.headers.get("anthropic-beta", "") == conversation["beta"], name
    assert now.get("context_management") == keeping_more(before, added), name


def check_recall(rig, gateway, conversation):
    name, user = conversation["name"], conversation["last"]["user"]
    for recall_id, text in conversation["withheld"].items():
        assert gateway.api(f"recall/{recall_id}", user).text == text, name
        assert gateway.api(f"recall/{recall_id}", "bob").status == 404, name
        if f"/recall/shared/{recall_id}.txt" in json.dumps(conversation["sent"]):
            assert (rig.home / "recall" / "shared" / f"{recall_id}.txt").read_text() == text, name


def as_known(value, known):
    """Without the fields that were added after the release."""
    if isinstance(value, dict) and isinstance(known, dict):
        return {name: as_known(value[name], known[name]) for name in known if name in value}
    if isinstance(value, list) and isinstance(known, list) and len(value) == len(known):
        return list(map(as_known, value, known))
    return value


def without_marks(value):
    """Cache marks move from turn to turn, and are no part of the history."""
    if isinstance(value, dict):
        return {name: without_marks(v) for name, v in value.items() if name != "cache_control"}
    if isinstance(value, list):
        return [without_marks(v) for v in value if not (isinstance(v, dict) and "cachePoint" in v)]
    return value


def lifetimes(value):
    """Of the cache marks in a request."""
    if isinstance(value, dict) and "cache_control" in value:
        return {value["cache_control"].get("ttl", "5m")}
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set().union(*map(lifetimes, inner))


def keeping_more(body, added):
    """The provider's clearing, with its boundary still where it was."""
    if "context_management" not in body:
        return None
    (edit,) = body["context_management"]["edits"]
    counts = {
        name: edit[name] | {"value": edit[name]["value"] + added} for name in ("keep", "trigger")
    }
    return {"edits": [edit | counts]}
