"""Keep LangChain asking for the usage of its streams under `thinwire exec`.

LangChain asks for it unless `OPENAI_BASE_URL` is set, since another provider might refuse that.
Where only `exec` has set the variable, the provider is still OpenAI. So `exec` puts this folder on
`PYTHONPATH`, and this file hides the variable from that one check. Every Python that the program
starts runs it, of whatever version, so it needs nothing of thinwire.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_VARIABLE = "OPENAI_BASE_URL"
_GIVEN = os.environ.get(_VARIABLE)
_CHECKS_IT = "langchain_openai.chat_models.base"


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


sys.meta_path.insert(0, _LangChainFinder())
_run_the_one_that_this_hides()
