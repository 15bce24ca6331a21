"""The import graph of a set of files, from their import lines and their paths."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from .code.languages import Language
from .documents import Document

Parts = tuple[str, ...]
Graph = dict[Document, set[Document]]

_STANDS_FOR_FOLDER = ("__init__", "index", "mod")
_PYTHON = re.compile(
    r"^[ \t]{0,32}(?:from (\.*)([\w.]*) import (\([^)]{0,4000}|[^#\n]+)|import ([^#\n]+))", re.M
)
_SCRIPT = re.compile(r"""\b(?:from|import|require) ?\(? ?["']([^"'\n]{1,300})["']""")
_GO = re.compile(r'^[ \t]{0,8}(?:import )?(?:[\w.]{1,60} )?"([\w./~-]{1,300})"', re.M)
_RUST = re.compile(r"\b(?:mod (\w+);|use ((?:\w+::)*)(\{[^;]{0,2000}|\w+))")
_JAVA = re.compile(r"^import (?:static )?([\w.]+\w)", re.M)
_NAME = re.compile(r"(?<!\bas )\b[\w.]+")


def import_graph(languages: Mapping[Document, Language]) -> Graph:
    """From each file to the files that it imports."""
    index = _Index(languages)
    return {
        document: set(index.imported_by(document, language)) - {document}
        for document, language in languages.items()
    }


def distances(graph: Graph, sources: list[Document]) -> dict[Document, int]:
    """An import counts in both directions. Files that can't be reached are left out."""
    neighbours: Graph = defaultdict(set)
    for document, imported in graph.items():
        neighbours[document] |= imported
        for other in imported:
            neighbours[other].add(document)
    found, queue = dict.fromkeys(sources, 0), list(sources)
    for document in queue:
        for other in neighbours[document]:
            if other not in found:
                found[other] = found[document] + 1
                queue.append(other)
    return found


class _Index:
    """Files by each ending of their path, since the project's import roots are not known."""

    def __init__(self, languages: Mapping[Document, Language]) -> None:
        self._modules: dict[Parts, list[Document]] = defaultdict(list)
        self._folders: dict[Parts, list[Document]] = defaultdict(list)
        for document in languages:
            module, folder = _module(document.location), _folder(document)
            for index, parts in ((self._modules, module), (self._folders, folder)):
                for start in range(len(parts)):
                    index[parts[start:]].append(document)

    def imported_by(self, document: Document, language: Language) -> Iterator[Document]:
        text, folder = document.text, _folder(document)
        match language.name:
            case "python":
                modules = list(_python(text, folder))
            case "rust":
                modules = list(_rust(text, _module(document.location), folder))
            case "java":
                # A static or nested import names something inside a file.
                paths = [tuple(name.split(".")) for name in _JAVA.findall(text)]
                modules = [*paths, *(path[:-1] for path in paths)]
                words = set(re.findall(r"\b[A-Z]\w*", text))
                modules += [(*folder, word) for word in sorted(words)]
            case "go":
                yield from self._folders.get(folder, ())
                for path in _GO.findall(text):
                    yield from self._go_package(tuple(path.split("/")))
                return
            case _:
                modules = [_script(name, folder) for name in _SCRIPT.findall(text)]
        for module in modules:
            if found := self._modules.get(module):
                yield max(found, key=lambda other: _shared(_folder(other), folder))

    def _go_package(self, path: Parts) -> list[Document]:
        """The path starts with the module's name, which need not be any folder's."""
        endings = (path[start:] for start in range(len(path)))
        return next((self._folders[end] for end in endings if end in self._folders), [])


def _python(text: str, folder: Parts) -> Iterator[Parts]:
    for dots, module, names, plain in _PYTHON.findall(text):
        base = folder[: len(folder) - len(dots) + 1] if dots else ()
        base += tuple(filter(None, module.split(".")))
        yield base
        yield from ((*base, *name.split(".")) for name in _NAME.findall(names or plain))


def _rust(text: str, module: Parts, folder: Parts) -> Iterator[Parts]:
    for child, prefix, names in _RUST.findall(text):
        if child:
            yield from ((*module, child), (*folder, child))
            continue
        steps = prefix.split("::")[:-1]
        base = module[: len(module) - steps.count("super")] if "super" in steps else ()
        base += tuple(step for step in steps if step not in ("crate", "self", "super"))
        yield base
        yield from ((*base, name) for name in _NAME.findall(names))


def _script(name: str, folder: Parts) -> Parts:
    if name.startswith("."):
        name = posixpath.normpath("/".join((*folder, name)))
    # `./a.js` may be `a.ts`, while `./a.service` is `a.service.ts`.
    name = re.sub(r"\.[cm]?[jt]sx?$", "", name.removeprefix("@/").removeprefix("~/"))
    return _module(f"{name}.ts")


def _module(path: str) -> Parts:
    parts = tuple(posixpath.splitext(path)[0].removesuffix(".d").split("/"))
    return parts[:-1] if parts[-1] in _STANDS_FOR_FOLDER else parts


def _folder(document: Document) -> Parts:
    return tuple(document.location.split("/")[:-1])


def _shared(first: Parts, second: Parts) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))
