"""Any other program, through the variables that the official SDKs and LiteLLM read."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .contract import Changes, Client, Endpoint, Wiring, from_variables

# Each of these changes what a program does merely by being set, so only the user sets them.
_IF_SET = {
    "ANTHROPIC_API_BASE": ("anthropic", ""),
    "OPENAI_API_BASE": ("openai", "/v1"),
    "AZURE_OPENAI_ENDPOINT": ("azure", ""),
    "GOOGLE_VERTEX_BASE_URL": ("vertex", ""),
    "ANTHROPIC_VERTEX_BASE_URL": ("vertex", "/v1"),
}
_ALWAYS = {
    "ANTHROPIC_BASE_URL": ("anthropic", ""),
    "OPENAI_BASE_URL": ("openai", "/v1"),
    "GOOGLE_GEMINI_BASE_URL": ("gemini", ""),
    "GEMINI_API_BASE": ("gemini", "/v1beta"),
}
_PYTHON_STARTUP = str(Path(__file__).parent / "data" / "python")
_AZURE = re.compile(r"(?:AZURE_OPENAI_\w+|OPENAI_API_VERSION)=.|OPENAI_API_TYPE=azure")


class SdkProgram(Client):
    name = "program"
    title = "this program"

    def endpoints(self) -> list[Endpoint]:
        env, variables = self.invocation.env, self.invocation.variables()
        wanted = _ALWAYS | {key: rest for key, rest in _IF_SET.items() if env.get(key)}
        if (env.get("OPENAI_API_BASE") or self._azure) and not env.get("OPENAI_BASE_URL"):
            del wanted["OPENAI_BASE_URL"]  # it would win, and take another provider's key to OpenAI
        return [from_variables(variables, key, *rest) for key, rest in wanted.items()]

    def connect(self, wiring: Wiring) -> Changes:
        env, changed = self.invocation.env, dict(wiring.urls)
        if "OPENAI_BASE_URL" in changed and "OPENAI_BASE_URL" not in env:
            # The variable would stop LangChain from asking for usage. The file there says more.
            folders = (_PYTHON_STARTUP, env.get("PYTHONPATH"))
            changed["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        return Changes(self.invocation.args, changed)

    def warnings(self, on_loopback: bool) -> Iterator[str]:
        if self._azure and not self.invocation.env.get("OPENAI_BASE_URL"):
            yield (
                f"{self._azure} is set, so OPENAI_BASE_URL is left unset: an Azure client would"
                " use it. Requests to OpenAI itself go past thinwire, unless you set it yourself."
            )

    @property
    def _azure(self) -> str | None:
        """A variable which shows that Azure OpenAI is in use."""
        env = self.invocation.env
        return next((name for name in sorted(env) if _AZURE.match(f"{name}={env[name]}")), None)
