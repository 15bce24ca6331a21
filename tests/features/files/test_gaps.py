import ast
import asyncio
from pathlib import Path

import pytest

from thinwire.features.files.code.gaps import find_gaps, with_gaps
from thinwire.features.files.code.languages import LANGUAGES
from thinwire.stages.contract import Unable
from thinwire.stages.text.signatures import declares, signatures

WORK = "result = transform(first_argument, second_argument, third_argument, fourth_argument, fifth)"
WORDS = (
    "Turns the given arguments into a result, in a way that takes a fairly long sentence to tell."
)


def skeleton(code, language="python", keep_docs=False):
    code = code.replace("WORK", WORK).replace("WORDS", WORDS)
    gaps = find_gaps(code, LANGUAGES[language], keep_docs=keep_docs)
    return (
        "\n".join(with_gaps(code.split("\n"), gaps)).replace(WORK, "WORK").replace(WORDS, "WORDS")
    )


CASES = {
    "a nested signature stays, with what encloses it": (
        "python",
        "def a():\n    WORK\n    if b:\n        def c(\n            d):\n            WORK\n",
        "def a():\n    ...  # [… 1 line omitted: 2]\n    if b:\n        def c(\n            d):\n"
        "            ...  # [… 1 line omitted: 6]\n",
    ),
    "comments that open a body go with it": (
        "python",
        "def a():\n    # why\n    WORK\n",
        "def a():\n    ...  # [… 2 lines omitted: 2-3]\n",
    ),
    "a directive stays, with the rest of its sentence": (
        "python",
        "def a():\n    WORK\n    # Callers must\n    # hold the lock.\n    WORK\n",
        "def a():\n    ...  # [… 1 line omitted: 2]\n    # Callers must\n    # hold the lock.\n"
        "    ...  # [… 1 line omitted: 5]\n",
    ),
    "a docstring is cut down to its directive": (
        "python",
        'def a():\n    """Do.\n    WORDS\n\n    Never block.\n    """\n',
        'def a():\n    """Do.\n    [… 2 lines omitted: 3-4]\n    Never block.\n    """\n',
    ),
    "line endings survive": (
        "python",
        "def a():\r\n\tWORK\r\n\tWORK\r\n",
        "def a():\r\n\t...  # [… 2 lines omitted: 2-3]\r\n",
    ),
    "the type `never` is no directive": (
        "typescript",
        "function a() {\n  let b: never;\n  WORK;\n}",
        "function a() {\n  // [… 2 lines omitted: 2-3]\n}",
    ),
    "syntax that is newer than the grammar": (
        "typescript",
        "interface B<out T> {}\nfunction a() {\n  WORK;\n}",
        "interface B<out T> {}\nfunction a() {\n  // [… 1 line omitted: 3]\n}",
    ),
    "the names of tests stay": (
        "javascript",
        "describe('a', () => {\n  it('b', () => {\n    WORK;\n  });\n});",
        "describe('a', () => {\n  it('b', () => {\n    // [… 1 line omitted: 3]\n  });\n});",
    ),
    "doc comments go, and pragmas stay": (
        "go",
        "package a\n\n// WORDS\n//go:noinline\nfunc A() {\n\tWORK\n}\n",
        "package a\n\n// [… 1 line omitted: 3]\n//go:noinline\nfunc A() {\n"
        "\t// [… 1 line omitted: 6]\n}\n",
    ),
    "a tail expression goes": (
        "rust",
        "use a;\n/// WORDS\nfn b() -> u8 {\n    WORK;\n    result\n}\n",
        "use a;\n// [… 1 line omitted: 2]\nfn b() -> u8 {\n    // [… 2 lines omitted: 4-5]\n}\n",
    ),
}
UNTOUCHED = {
    "a body on its signature's line": ("python", "def a(): WORK\n"),
    "a body shorter than its marker": ("python", "def a():\n    return 1\n"),
    "code outside functions": ("python", '"""WORDS"""\nif a:\n    WORK\n'),
    "a statement that shares a line with a brace": ("javascript", "function a() {\n  WORK; }\n"),
}


@pytest.mark.parametrize(("language", "code", "expected"), CASES.values(), ids=list(CASES))
def test_gaps(language, code, expected):
    assert skeleton(code, language) == expected


@pytest.mark.parametrize(("language", "code"), UNTOUCHED.values(), ids=list(UNTOUCHED))
def test_no_gaps(language, code):
    assert skeleton(code, language) == code


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "python",
            'class A:\n    """WORDS"""\n    def b(self):\n        """WORDS"""\n        WORK',
        ),
        ("java", "class A {\n  /** WORDS */\n  void b() {\n    WORK;\n  }\n}"),
    ],
)
def test_docs_stay_on_request(language, code):
    kept = skeleton(code, language, keep_docs=True)

    assert kept.count("WORDS") == code.count("WORDS")
    assert "WORK" not in kept
    assert "WORDS" not in skeleton(code, language)


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "def a():\n" + "    # b\n" * 501 + "    c\n"), ("typescript", "a" + "(" * 500)],
    ids=["a long comment", "a long error"],
)
def test_what_would_take_quadratic_time_is_declined(language, code):
    assert isinstance(find_gaps(code, LANGUAGES[language], keep_docs=False), Unable)


def test_real_code_still_compiles_with_the_same_signatures():
    def declared(code):
        nodes = [node for node in ast.walk(ast.parse(code)) if hasattr(node, "decorator_list")]
        return sorted((node.name, ast.dump(getattr(node, "args", ast.Pass()))) for node in nodes)

    before = after = 0
    for path in Path(asyncio.__file__).parent.glob("*.py"):
        code = path.read_text(encoding="utf-8")
        result = skeleton(code)
        compile(result, path.name, "exec")
        assert declared(result) == declared(code)
        before, after = before + len(code), after + len(result)
    assert after < 0.6 * before


@pytest.mark.parametrize(
    "line",
    [
        "    async def close(self):",
        "export default async function* pages<T>(",
        "  private async load(id: string): Promise<void> {",
        "  size(): number {",
        "export const add = (a: number, b: number) => {",
        "func (s *Server) Serve(l net.Listener) error {",
        "type Handler interface {",
        "pub(crate) const fn new() -> Self {",
        "impl<T> Drop for Guard<T> {",
        "    public static <T> List<T> copyOf(T[] items) {",
        "    void run() throws IOException {",
    ],
)
def test_declarations(line):
    assert declares(line)


@pytest.mark.parametrize(
    "line",
    ["  if (ready) {", "  else if (ready) {", "    function that does the work", "  run(task);"],
)
def test_lookalikes(line):
    assert not declares(line)


def test_losing_one_of_two_equal_signatures_shows():
    method = "    def close(self):\n"

    assert signatures(method * 2) - signatures(method)
