import pytest

from tests.support.programs import EXTENSIONS, program
from tests.support.samples import build_log, padded_json
from thinwire.features.files.detect import Shape, detect
from thinwire.features.files.documents import Document, Goal
from thinwire.features.files.optimize import optimize_documents
from thinwire.stages.contract import Mode


def lines(form, count=400):
    return "".join(form.format(n=n, s=n % 60) + "\n" for n in range(count))


WRITING = {
    "one paragraph, again and again": "The tide comes in and goes out again each day.\n" * 500,
    "a changelog": lines("## 1.{n}.0\n* fix(core): crash in load_{n} (#4{n}) by @dev_{n}"),
    "in colour": "\x1b[1mTides\x1b[0m\n" + "The tide comes in and goes out each day.\n" * 500,
    "a transcript": lines("00:{s:02}:{s:02} Ana: I think we should look at item {n} once more"),
    "Russian": lines("Наша команда давно хотела написать для вас эту длинную главу {n}."),
    "Japanese": lines("この章ではシステム全体の設計とその理由について説明します{n}。"),
    "verse": "Rain falls\nRain falls\nRain falls\nRain falls\nRain falls\nOn slate\n\nNight\n"
    + "".join(f"Still {'o' * n}\n" for n in range(90)),
    "code in a guide": f"# Guide\n\nCall it like this:\n\n```python\n{program()}```\n",
    "a table with times": "time,city,degrees\n" + lines("2030-01-02 10:00:{s:02},Oslo,{n}"),
    "a C header": lines("#define ERROR_CODE_{n} {n}"),
    "a diff": "--- a/x\n+++ b/x\n@@ -1,400 +1,400 @@\n" + lines("-same line\n-same line"),
}


@pytest.mark.parametrize("name", ["-", "notes.txt"])
@pytest.mark.parametrize("text", WRITING.values(), ids=list(WRITING))
def test_what_someone_wrote_is_never_shortened(text, name):
    result = optimize_documents([Document(text, name)], Goal(Mode.MAX, max_input_tokens=10))

    assert result.text == text
    assert result.shortfall


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_code_has_the_same_skeleton_with_or_without_its_name(extension):
    code, goal = program(extension), Goal(Mode.MAX)

    named = optimize_documents([Document(code, f"shop.{extension}")], goal)

    assert optimize_documents([Document(code)], goal).text == named.text != code


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (build_log(), Shape.LOG),
        (
            lines("2030-01-02 10:00:{s:02},123 INFO the worker took the job from the queue"),
            Shape.LOG,
        ),
        (lines("src/app/module_{n}/view.py"), Shape.LOG),
        ("\ufeff\r\n  " + padded_json() + "  \r\n", Shape.JSON),
        (lines('{{"id": {n}}}'), Shape.JSON),
        ("// settings\n" + padded_json(), Shape.TEXT),
        ("caf\udce9", Shape.BYTES),
        ("", Shape.TEXT),
    ],
    ids=[
        "build",
        "levels",
        "listing",
        "json",
        "json lines",
        "json with comments",
        "latin-1",
        "empty",
    ],
)
def test_shapes(text, shape):
    assert detect(Document(text)) is shape
