import json
import re
import shutil
from datetime import date

import pytest

from tests.support.logs import SAMPLES
from thinwire.corpus.errors import BadInput
from thinwire.corpus.freeze import freeze
from thinwire.corpus.logs import find_logs
from thinwire.corpus.manifest import BUNDLED, open_corpus
from thinwire.features.files.corpus import bucket_for

TODAY = date(2026, 12, 25)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(BUNDLED, tmp_path / "corpus")


def miscount(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["buckets"]["prose"] += 1
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "prose/returns.txt").write_text("x"), "prose/returns.txt has changed"),
        (lambda f: (f / "source/lib.rs").unlink(), "source/lib.rs is missing"),
        (lambda f: (f / "data/new.csv").touch(), "data/new.csv is not in the manifest"),
        (miscount, "the bucket prose lists 2 files, not 3"),
        (lambda f: (f / "manifest.json").write_text("{"), "is not a corpus manifest"),
    ],
)
def test_a_mismatch_is_refused_by_name(copy, damage, message):
    damage(copy)
    with pytest.raises(BadInput, match=message):
        open_corpus(copy)


def test_an_emptied_manifest_does_not_turn_a_corpus_into_a_plain_folder(copy):
    (copy / "manifest.json").write_bytes(b"")
    with pytest.raises(BadInput, match="is not a corpus manifest"):
        find_logs([copy])


def test_what_an_installer_or_a_desktop_adds_is_no_mismatch(copy):
    (copy / "source/__pycache__").mkdir(exist_ok=True)
    (copy / "source/__pycache__/pricing.pyc").touch()
    (copy / "prose/.DS_Store").touch()
    assert open_corpus(copy).manifest == open_corpus(BUNDLED).manifest


def test_the_bundled_corpus_has_every_bucket_and_the_main_dialects():
    corpus = open_corpus(BUNDLED)
    dialects = {json.loads((BUNDLED / name).read_bytes())["dialect"] for name in corpus.logs}
    assert set(corpus.manifest.buckets) == {"conversations", "source", "prose", "data"}
    assert dialects >= {"anthropic", "openai-responses", "openai-chat", "gemini"}
    for name in corpus.manifest.files:
        assert set(re.findall(rb"/home/(\w+)", (BUNDLED / name).read_bytes())) <= {b"dev"}


def test_freezing_copies_logs_from_folders_and_other_files_only_by_name(tmp_path):
    logs = shutil.copytree(SAMPLES / "claude-code", tmp_path / "logs")
    (logs / "auth.json").write_text('{"key": "secret"}')
    named = [BUNDLED / name for name in ("source/cart.ts", "prose/runbook.md", "data/orders.json")]

    manifest, left_out = freeze([logs, *named], tmp_path / "frozen", TODAY, bucket_for)
    shutil.rmtree(logs)

    assert manifest.buckets == {"conversations": 3, "data": 1, "prose": 1, "source": 1}
    assert left_out == [str(logs / "auth.json")]
    assert open_corpus(tmp_path / "frozen").manifest == manifest


def test_freezing_again_accepts_an_edit_and_keeps_the_date_of_the_prices(copy):
    (copy / "prose/returns.txt").write_text("No returns.")
    freeze([], copy, date(2030, 1, 1), bucket_for)
    assert open_corpus(copy).manifest.priced_on == open_corpus(BUNDLED).manifest.priced_on


def test_freezing_overwrites_nothing(tmp_path, copy):
    (tmp_path / "returns.txt").write_text("Another text.")
    with pytest.raises(BadInput, match=r"prose/returns\.txt is taken"):
        freeze([tmp_path / "returns.txt"], copy, TODAY, bucket_for)
    with pytest.raises(BadInput, match="not a corpus, and not empty"):
        freeze([SAMPLES], tmp_path, TODAY, bucket_for)
    open_corpus(copy)
