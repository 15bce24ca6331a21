import codecs
import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.conversation import Conversation
from tests.support.logs import SAMPLES, histories, read, replayed, transcript, write_lines
from thinwire.corpus.errors import BadInput
from thinwire.corpus.importers import lines as line_reader
from thinwire.pipeline.wire import encodings

LOG = (
    (SAMPLES / "claude-code" / "session.jsonl")
    .read_bytes()
    .replace(b"ready", "prêt\u2028".encode())
)
FORMS = {
    "a byte-order mark": lambda data: codecs.BOM_UTF8 + data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n \n" + data.replace(b"\n", b"\n\n"),
    "no final newline": bytes.rstrip,
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "gzip": gzip.compress,
    "zstd": lambda data: encodings.encode(data, "zstd"),
    "an array": lambda data: b"[\n" + data.rstrip().replace(b"\n", b",\n") + b"\n]",
}


def written(tmp_path, data):
    (tmp_path / "log").write_bytes(data)
    return read(tmp_path / "log")


@pytest.mark.parametrize("form", FORMS)
def test_how_a_log_was_saved_changes_nothing(tmp_path, form):
    assert written(tmp_path, FORMS[form](LOG)) == written(tmp_path, LOG)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (LOG + b'{"type":"assistant","mess', "a half-written last line"),
        (b'ge":"cut"}\n' + LOG, "a line that is not JSON"),
        (LOG + b"[" * 100_000 + b"\n", "a line that is not JSON"),
        (LOG + b"7\n", "not a JSON object"),
        (LOG + b'{"type":"tag","tag":"\xe9"}\n', "bytes that are not UTF-8"),
    ],
    ids=range(5),
)
def test_a_damaged_line_costs_only_itself(tmp_path, data, reason):
    (recording,), skipped = written(tmp_path, data)
    assert histories(recording) == histories(written(tmp_path, LOG)[0][0])
    assert any(found.startswith(reason) for found in skipped)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "log, line 1: the file is empty"),
        (b"\n\nname,price\n", "log, line 3: not JSON"),
        (b"\x89PNG\r\n\x00\xff", "log, line 1: not JSON"),
        (b'\n{"name": "package"}', "log, line 2: not a log"),
        (b'{\n\n"turns": [],\n"request": {,}\n}', "log, line 4: not valid JSON"),
        (gzip.compress(LOG)[:-40], "log: the compressed file is damaged"),
        (b'{"dialect": "soap", "request": {}, "turns": []}', 'line 1: "dialect" must be one of'),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_log_is_named_with_its_line(tmp_path, data, message):
    with pytest.raises(BadInput, match=message):
        written(tmp_path, data)


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _slots(value[key])


_CONVERSATION = Conversation(mark="5m", system="Be brief.").run("ls", "a.py").chat()
_KINDS = [
    (SAMPLES / "claude-code" / "fork.jsonl").read_text(),
    min((SAMPLES / "codex").glob("*")).read_text(),
    json.dumps(transcript(_CONVERSATION, [0, 5, 9], [{"input_tokens": 900}] * 3)),
    json.dumps(
        {
            "at": 5,
            "path": "/v1/messages",
            "body": _CONVERSATION.request(),
            "usage": {"input_tokens": 900},
        }
    ),
]


@settings(max_examples=200)
@given(st.data())
def test_a_wrong_value_anywhere_is_a_message_and_never_a_crash(tmp_path, data):
    lines = [json.loads(line) for line in data.draw(st.sampled_from(_KINDS)).splitlines()]
    holder, key = data.draw(st.sampled_from(list(_slots(lines))))
    holder[key] = data.draw(st.sampled_from([None, -1, 1e400, True, "", "\ud800", [], [[]], {}]))
    try:
        report = replayed(write_lines(tmp_path / "log.jsonl", lines))
    except BadInput as error:
        assert "log.jsonl, line" in str(error)
    else:
        assert not [warning for warning in report.warnings if "failed" in warning]


@pytest.mark.parametrize("spelling", [r"\1\2.0", r'\1"\2"'])
@pytest.mark.parametrize("kind", range(len(_KINDS)))
def test_a_count_means_the_same_as_a_decimal_or_as_text(tmp_path, kind, spelling):
    def figures(text):
        recordings, _ = written(tmp_path, text.encode())
        return [(turn.usage, len(turn.added)) for turn in recordings[0].turns]

    respelt = re.sub(r'((?:_tokens|ordinal|upto)": ?)(\d+)', spelling, _KINDS[kind])
    assert figures(respelt) == figures(_KINDS[kind])


def test_captured_times_may_be_in_milliseconds(tmp_path):
    line = {"thinwire_capture": 1, "id": "a", "conversation": "c", "dialect": "anthropic"}
    line |= {"at": 1.8e12, "status": 200, "added": _CONVERSATION.history}
    assert read(write_lines(tmp_path / "log", [line]))[0][0].turns[0].at == 1.8e9


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("limit", "data", "message"),
    [
        ("MAX_LINE_LENGTH", b"{}\n" + b"x" * 2000, "line 2: the line is over the limit of 128 MB"),
        ("MAX_LINE_LENGTH", b"[\n" + b"{},\n" * 500, "spread over lines is over the limit"),
        ("MAX_FILE_BYTES", b"not even JSON\n" * 100, "the file is over the limit of 1 GB"),
        ("MAX_LINES", b"\n" * 2000, "the file is over the limit"),
    ],
)
def test_past_a_limit_a_file_is_refused(tmp_path, monkeypatch, pack, limit, data, message):
    monkeypatch.setattr(line_reader, limit, 1000)
    with pytest.raises(BadInput, match=message):
        written(tmp_path, pack(data))


@pytest.mark.parametrize("start", [b'{"a":[', b"[\n"])
def test_too_many_values_are_refused_before_they_are_parsed(tmp_path, start):
    with pytest.raises(BadInput, match=r"line \d: .* over the limit of 5,000,000 values"):
        written(tmp_path, start + b"{}," * 2_600_000)


def test_commas_in_a_string_are_no_values(tmp_path):
    (path := tmp_path / "log").write_bytes(b'{"a":"\\"' + b"{}," * 2_600_000 + b'"}')
    (record,) = line_reader.LogFile(path, "log").records()
    assert len(record.value["a"]) == 7_800_001
