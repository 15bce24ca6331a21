"""Keep a Python program's own choices in force under `thinwire exec`.

`exec` adds base URLs that the user had not set, and lists them in `THINWIRE_ADDED`. A program would
take one for the user's word, and drop the URL in its `.env` or its code. LangChain would stop
asking for the usage of its streams. So `exec` puts this folder on `PYTHONPATH`, and this file hides
the variables from those checks. Every Python that the program starts runs it, of whatever version,
so it needs nothing of thinwire.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_ADDED = dict(pair.partition("=")[::2] for pair in os.environ.get("THINWIRE_ADDED", "").split())
# A URL has no such prefix where the user has named one upstream for everything.
_GUESSED = {name: url for name, url in _ADDED.items() if "/u/" in url}
_HOSTS = {
    "ANTHROPIC": "api.anthropic.com",
    "OPENAI": "api.openai.com",
    "GEMINI": "generativelanguage.googleapis.com",
}
_ADDRESS = ("BASE", "URL", "ENDPOINT", "HOST", "AZURE")
_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
_VARIABLE = "OPENAI_BASE_URL"
_GIVEN = _ADDED.get(_VARIABLE)
_CHECKS_IT = "langchain_openai.chat_models.base"
_Environ = type(os.environ)


def _provider(name):
    return next((provider for provider in _HOSTS if provider in name), None)


class _YieldingEnviron(_Environ):
    """A guessed base URL can be read, and gives way to any that the program has."""

    def __contains__(self, name):
        return super().__contains__(name) and not self._is_guessed(name)

    def __setitem__(self, name, value):
        is_new = super().get(name) != value
        super().__setitem__(name, value)
        upper = name.upper()
        is_address = any(word in upper for word in _ADDRESS)
        for guess in filter(self._is_guessed, _GUESSED if value and is_new else ()):
            if upper in _NETWORK or (is_address and _provider(upper) == _provider(guess)):
                del self[guess]

    def setdefault(self, name, value):
        if name not in self:
            self[name] = value
        return self[name]

    def get(self, key, default=None):
        if self._is_guessed(key) and isinstance(default, str) and "://" in default:
            is_elsewhere = default.split("/")[2] != _HOSTS[_provider(key)]
            return default if is_elsewhere else self[key]
        return super().get(key, default)

    def _is_guessed(self, name):
        return name in _GUESSED and super().get(name) == _GUESSED[name]


class _View:
    """Passes everything on to an object, but for the attributes that it is given."""

    def __init__(self, real, **own):
        self.__dict__.update(own, _real=real)

    def __getattr__(self, name):
        return getattr(self._real, name)


class _Environment(_View):
    def __contains__(self, name):
        return name in os.environ and (name, os.environ[name]) != (_VARIABLE, _GIVEN)

    def __getitem__(self, name):
        return os.environ[name]


class _LangChainFinder:
    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == _CHECKS_IT else None
        if spec is not None:
            loader = spec.loader

            def exec_module(module):
                loader.exec_module(module)
                module.os = _View(os, environ=_Environment(os.environ))

            spec.loader = _View(loader, exec_module=exec_module)
        return spec


def _run_the_one_that_this_hides():
    here = os.path.dirname(__file__)  # noqa: PTH120 - importing pathlib would slow every start
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != here])
    if spec is not None and spec.loader is not None and spec.origin != __file__:
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if _GUESSED:
    os.environ.__class__ = _YieldingEnviron
sys.meta_path.insert(0, _LangChainFinder())
_run_the_one_that_this_hides()
