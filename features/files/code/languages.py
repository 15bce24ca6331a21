"""The programming languages that thinwire can outline, and their tree-sitter grammars."""

import importlib
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from .bounded_parse import bounded_parse

if TYPE_CHECKING:
    import tree_sitter

_LINES_PER_STRAY_WORD = 25
_MAX_STRAY_BYTES = 120
_ALL_ERROR = b")\n" * _MAX_STRAY_BYTES


@dataclass(frozen=True, slots=True)
class Language:
    name: str
    extensions: tuple[str, ...]
    grammar: str  # module:function
    functions: tuple[str, ...]  # node types, as are the next two
    blocks: tuple[str, ...]
    declarations: tuple[str, ...]  # those that may stand inside a function
    more_declarations: str = ""  # query patterns
    comment: str = "//"
    placeholder: str = ""  # for a language that has no empty block
    grammar_lags: bool = False  # valid code can hold words that the grammar does not know yet


_JAVASCRIPT = Language(
    "javascript",
    (".js", ".jsx", ".mjs", ".cjs"),
    "tree_sitter_javascript:language",
    functions=(
        "function_declaration",
        "function_expression",
        "generator_function",
        "generator_function_declaration",
        "arrow_function",
        "method_definition",
    ),
    blocks=("statement_block", "switch_body"),
    declarations=(
        "function_declaration",
        "generator_function_declaration",
        "class_declaration",
        "method_definition",
    ),
    more_declarations="""
        (variable_declarator value: [(arrow_function) (function_expression)]) @declaration
        (assignment_expression right: [(arrow_function) (function_expression)]) @declaration
        (call_expression
            function: (identifier) @test (#any-of? @test "describe" "it" "test")
            arguments: (arguments . [(string) (template_string)])) @declaration
    """,
)
_TYPESCRIPT = replace(
    _JAVASCRIPT,
    name="typescript",
    extensions=(".ts", ".mts", ".cts"),
    grammar="tree_sitter_typescript:language_typescript",
    declarations=(
        *_JAVASCRIPT.declarations,
        "function_signature",
        "method_signature",
        "abstract_class_declaration",
        "interface_declaration",
        "enum_declaration",
    ),
    grammar_lags=True,
)
_ALL = (
    Language(
        "python",
        (".py", ".pyi", ".pyw"),
        "tree_sitter_python:language",
        functions=("function_definition",),
        blocks=("block",),
        declarations=("function_definition", "class_definition"),
        comment="#",
        placeholder="...  ",
    ),
    _TYPESCRIPT,
    replace(
        _TYPESCRIPT, name="tsx", extensions=(".tsx",), grammar="tree_sitter_typescript:language_tsx"
    ),
    _JAVASCRIPT,
    Language(
        "go",
        (".go",),
        "tree_sitter_go:language",
        functions=("function_declaration", "method_declaration", "func_literal"),
        blocks=("block",),
        declarations=("type_declaration",),
    ),
    Language(
        "rust",
        (".rs",),
        "tree_sitter_rust:language",
        functions=("function_item",),
        blocks=("block", "match_block"),
        declarations=("function_item", "struct_item", "enum_item", "trait_item", "impl_item"),
    ),
    Language(
        "java",
        (".java",),
        "tree_sitter_java:language",
        functions=(
            "method_declaration",
            "constructor_declaration",
            "compact_constructor_declaration",
            "lambda_expression",
            "static_initializer",
        ),
        blocks=("block", "constructor_body"),
        declarations=(
            "method_declaration",
            "class_declaration",
            "record_declaration",
            "interface_declaration",
            "enum_declaration",
        ),
    ),
)
LANGUAGES = {language.name: language for language in _ALL}


def language_of_path(path: str) -> Language | None:
    return next((each for each in _ALL if path.lower().endswith(each.extensions)), None)


def parse(source: bytes, language: Language) -> "tree_sitter.Node":
    """Source that would take too much work gets a tree that is all error."""
    return parse_within_bounds(source, language) or parse(_ALL_ERROR, language)


def parse_within_bounds(source: bytes, language: Language) -> "tree_sitter.Node | None":
    return bounded_parse(source, _grammar(language))


def declarations(root: "tree_sitter.Node", language: Language) -> "list[tree_sitter.Node]":
    from tree_sitter import QueryCursor

    return QueryCursor(_query(language)).captures(root).get("declaration", [])


def syntax_errors(root: "tree_sitter.Node") -> "list[tree_sitter.Node]":
    found, waiting = [], [root] if root.has_error else []
    while waiting:
        node = waiting.pop()
        faulty = [] if node.is_error else [child for child in node.children if child.has_error]
        waiting += reversed(faulty)
        if not faulty:
            found.append(node)
    return found


def first_bad_line(root: "tree_sitter.Node", language: Language) -> int | None:
    """Where the grammar lags, a stray word here and there does not count."""
    allowed = 3 + root.end_point.row // _LINES_PER_STRAY_WORD if language.grammar_lags else 0
    errors = syntax_errors(root)
    for error in errors:
        is_short = error.end_byte - error.start_byte <= _MAX_STRAY_BYTES
        is_stray = error.is_error and is_short and error.start_point.row == error.end_point.row
        if not is_stray or len(errors) > allowed:
            return error.start_point.row + 1
    return None


@cache
def _grammar(language: Language) -> "tree_sitter.Language":
    import tree_sitter

    module, function = language.grammar.split(":")
    return tree_sitter.Language(getattr(importlib.import_module(module), function)())


@cache
def _query(language: Language) -> "tree_sitter.Query":
    from tree_sitter import Query

    types = " ".join(f"({name})" for name in language.declarations)
    return Query(_grammar(language), f"[{types}] @declaration {language.more_declarations}")
