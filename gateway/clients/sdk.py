"""Any other program, through the variables that the official SDKs and LiteLLM read."""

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


class SdkProgram(Client):
    name = "program"
    title = "this program"

    def endpoints(self) -> list[Endpoint]:
        env, variables = self.invocation.env, self.invocation.variables()
        wanted = _ALWAYS | {key: rest for key, rest in _IF_SET.items() if env.get(key)}
        if env.get("OPENAI_API_BASE") and not env.get("OPENAI_BASE_URL"):
            del wanted["OPENAI_BASE_URL"]  # it would win, and take another provider's key to OpenAI
        return [from_variables(variables, key, *rest) for key, rest in wanted.items()]

    def connect(self, wiring: Wiring) -> Changes:
        return Changes(self.invocation.args, wiring.urls)
