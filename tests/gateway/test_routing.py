"""Which URL a request is given. Default hosts are tested on the pure function alone."""

import pytest
from multidict import CIMultiDict

from thinwire.gateway.refusal import Refusal
from thinwire.gateway.routing import destination, error_dialect
from thinwire.store.config.settings import Settings

CLAUDE = {"x-api-key": "sk-ant-api03-secret", "anthropic-version": "2023-06-01"}
GOOGLE = {"x-goog-api-key": "AIzaSecret"}
AZURE = {"api-key": "0123456789abcdef0123456789secret"}
CHAT = "/v1/chat/completions"
GENERATE = "/v1beta/models/gemini-4-argon:generateContent"
VERTEX = "/v1/projects/p/locations/global/publishers/google/models/m:generateContent"
NAMED = {"upstreams": {"router": "https://openrouter.ai/api/v1", "local": "http://127.0.0.1:1"}}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


OPENAI = bearer("sk-proj-secret")
ROUTER = bearer("sk-or-v1-secret")
LOGIN = bearer("eyJ.secret") | {"ChatGPT-Account-Id": "account"}


def url_for(target, headers, **settings):
    path, mark, query = target.partition("?")
    return str(destination(path, mark + query, CIMultiDict(headers), Settings(**settings)).url)


AT_ANTHROPIC, AT_OPENAI = "https://api.anthropic.com", "https://api.openai.com"
AT_GOOGLE = "https://generativelanguage.googleapis.com"
AT_CHATGPT = "https://chatgpt.com/backend-api/codex"
DEFAULTS = {
    "messages": ("/v1/messages?beta=true", CLAUDE, f"{AT_ANTHROPIC}/v1/messages?beta=true"),
    "subscription": ("/v1/messages", bearer("sk-ant-oat01-x"), f"{AT_ANTHROPIC}/v1/messages"),
    "opencode": ("/messages", CLAUDE, f"{AT_ANTHROPIC}/v1/messages"),
    "hello": ("/api/hello", {}, f"{AT_ANTHROPIC}/api/hello"),
    "anthropic's models": ("/v1/models", CLAUDE, f"{AT_ANTHROPIC}/v1/models"),
    "chat": (CHAT, OPENAI, AT_OPENAI + CHAT),
    "old key": (CHAT, bearer(f"sk-{'a' * 20}T3BlbkFJ{'b' * 20}"), AT_OPENAI + CHAT),
    "base without /v1": ("/responses", OPENAI, f"{AT_OPENAI}/v1/responses"),
    "other route, by its key": ("/v1/embeddings", OPENAI, f"{AT_OPENAI}/v1/embeddings"),
    "login": ("/v1/responses", LOGIN, f"{AT_CHATGPT}/responses"),
    "login's models": (
        "/v1/models?client_version=1",
        LOGIN,
        f"{AT_CHATGPT}/models?client_version=1",
    ),
    "login's own path": ("/backend-api/codex/responses", LOGIN, f"{AT_CHATGPT}/responses"),
    "login under /u/openai": ("/u/openai/v1/responses", LOGIN, f"{AT_CHATGPT}/responses"),
    "/u/chatgpt": ("/u/chatgpt/responses", bearer("eyJ.x"), f"{AT_CHATGPT}/responses"),
    "gemini": (GENERATE, GOOGLE, AT_GOOGLE + GENERATE),
    "key in the query": (f"{GENERATE}?key=AIzaX", {}, f"{AT_GOOGLE}{GENERATE}?key=AIzaX"),
    "gemini's files": ("/upload/v1beta/files", GOOGLE, f"{AT_GOOGLE}/upload/v1beta/files"),
    "gemini as openai": (
        "/v1beta/openai/chat/completions",
        bearer("AIzaX"),
        f"{AT_GOOGLE}/v1beta/openai/chat/completions",
    ),
    "code assist": (
        "/v1internal:loadCodeAssist",
        bearer("ya29.x"),
        "https://cloudcode-pa.googleapis.com/v1internal:loadCodeAssist",
    ),
    "a prefix vouches for a key": (f"/u/openai{CHAT}", bearer("new-kind"), AT_OPENAI + CHAT),
    "openai's key, twice": (CHAT, OPENAI | {"api-key": "sk-proj-secret"}, AT_OPENAI + CHAT),
    "azure's key at the user's own host": ("/u/local/x", AZURE, "http://127.0.0.1:1/x"),
    "a prefix beats the shape": (f"/u/anthropic{CHAT}", bearer("sk-ant-x"), AT_ANTHROPIC + CHAT),
    "named": (f"/u/router{CHAT}", ROUTER, f"https://openrouter.ai/api{CHAT}"),
    "named, no key": ("/u/local/api/chat", {}, "http://127.0.0.1:1/api/chat"),
    "named, bare": ("/u/local", {}, "http://127.0.0.1:1/"),
    "escapes stay": ("/u/local/model/a%2Fb/invoke", {}, "http://127.0.0.1:1/model/a%2Fb/invoke"),
}


@pytest.mark.parametrize(("target", "headers", "expected"), DEFAULTS.values(), ids=list(DEFAULTS))
def test_a_clear_request_goes_to_its_provider(target, headers, expected):
    assert url_for(target, headers, **NAMED) == expected


UNCLEAR = {
    "openrouter's key": (CHAT, ROUTER, "is for OpenRouter"),
    "openrouter's key, with a prefix": (f"/u/openai{CHAT}", ROUTER, "is for OpenRouter"),
    "deepseek's key": ("/chat/completions", bearer("sk-0123456789secret"), "does not look like"),
    "deepseek's key on messages": ("/v1/messages", {"x-api-key": "sk-secret"}, "does not look"),
    "azure's key": ("/v1/responses", AZURE, "does not look like"),
    "azure's path": ("/openai/deployments/d/chat/completions", AZURE, "does not serve"),
    "azure's path, with a prefix": ("/u/openai/openai/v1/responses", AZURE, "does not serve"),
    "azure's key, with a prefix": ("/u/openai/v1/deployments/d/responses", AZURE, "for Azure"),
    "azure's key beside openai's": (f"/u/openai{CHAT}", AZURE | OPENAI, "for Azure"),
    "azure's login": (f"/u/openai{CHAT}?api-version=1", bearer("eyJ.secret"), "for Azure"),
    "azure's key at a named host": (f"/u/router{CHAT}", AZURE, "for Azure"),
    "vertex": (VERTEX, bearer("ya29.secret"), "does not serve"),
    "bedrock": ("/model/m/invoke", bearer("ABSKsecret"), "cannot tell"),
    "ollama": ("/api/chat", OPENAI, "cannot tell"),
    "anthropic's key on chat": (CHAT, bearer("sk-ant-secret"), "is for Anthropic"),
    "openai's key on messages": ("/v1/messages", OPENAI, "is for OpenAI"),
    "a foreign key in the query": (f"{GENERATE}?key=sk-or-secret", {}, "is for OpenRouter"),
    "a second, unknown key": ("/v1/messages", CLAUDE | bearer("secret"), "does not look like"),
    "no key": (CHAT, {}, "has no key"),
    "a key on the keyless route": ("/api/hello", bearer("sk-secret"), "does not look like"),
    "nothing to go by": ("/v1/models", bearer("secret"), "cannot tell"),
    "the wrong name": (f"/u/router{CHAT}", OPENAI, "is for OpenAI"),
    "an unknown name": (f"/u/ruoter{CHAT}", ROUTER, "anthropic, chatgpt, gemini, local, openai"),
    "an empty name": (f"/u/{CHAT}", OPENAI, "names no upstream"),
    "a forward proxy's request": (f"http://example.invalid{CHAT}", OPENAI, "no forward proxy"),
}


@pytest.mark.parametrize(("target", "headers", "words"), UNCLEAR.values(), ids=list(UNCLEAR))
def test_an_unclear_request_is_refused_without_quoting_its_key(target, headers, words):
    with pytest.raises(Refusal, match=words) as refusal:
        url_for(target, headers, **NAMED)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("", CHAT, CHAT),
        ("/v1", CHAT, CHAT),
        ("/v1/", "/chat/completions", CHAT),
        ("", "/chat/completions", "/chat/completions"),
        ("/v1", "/v1x/y", "/v1/v1x/y"),
        ("/api/v4", CHAT, "/api/v4/chat/completions"),
        ("/v1beta", GENERATE, GENERATE),
        ("/v1", GENERATE, GENERATE),
        ("/backend-api/codex", "/v1/responses", "/responses"),
        ("", f"/u/anything{CHAT}", CHAT),
        ("", f"/u/router{CHAT}", CHAT),
    ],
)
def test_with_upstream_everything_goes_there(base, path, expected):
    kept = base if "codex" in base else ""
    url = url_for(path, ROUTER | LOGIN, upstream=f"http://v1{base}", **NAMED)
    assert url == f"http://v1{kept}{expected}"


def test_an_upstream_that_the_user_set_takes_keys_of_any_look_but_another_provider_s():
    own = {"openai_upstream": "http://127.0.0.1:1/v1"}
    assert url_for(CHAT, ROUTER, **own) == url_for(CHAT, {}, **own) == f"http://127.0.0.1:1{CHAT}"
    with pytest.raises(Refusal, match="is for Anthropic"):
        url_for(CHAT, bearer("sk-ant-x"), **own)
    with pytest.raises(Refusal, match="is for OpenAI"):
        url_for(CHAT, OPENAI, openai_upstream="https://openrouter.ai/api/v1")
    assert url_for("/v1/messages", CLAUDE, **own).startswith(AT_ANTHROPIC)


@pytest.mark.parametrize(
    ("path", "headers", "dialect"),
    [
        ("/u/x/messages", {}, "anthropic"),
        ("/u/gemini/anything", {}, "gemini"),
        ("/v1beta/files", {}, "gemini"),
        ("/v1/models", CLAUDE, "anthropic"),
        ("/v1/models", {}, "openai-chat"),
    ],
)
def test_errors_are_in_the_client_s_format(path, headers, dialect):
    assert error_dialect(path, CIMultiDict(headers)).name == dialect


async def test_each_key_arrives_at_its_own_provider_alone(start_gateway, provider):
    names = ("anthropic", "openai", "gemini", "chatgpt")
    bases = {f"{name}_upstream": f"{provider.url}/{name}" for name in names}
    gateway = await start_gateway(upstream=None, upstreams={"x": f"{provider.url}/x"}, **bases)
    sent = [
        ("/messages", CLAUDE, "/anthropic/v1/messages"),
        (CHAT, OPENAI, f"/openai{CHAT}"),
        ("/v1/responses", LOGIN, "/chatgpt/responses"),
        (GENERATE, GOOGLE, f"/gemini{GENERATE}"),
        (f"/u/x{CHAT}", ROUTER, f"/x{CHAT}"),
    ]
    for path, headers, arrives in sent:
        await gateway.post(path, {}, headers)
        assert provider.last.raw_path == arrives
        assert all(provider.last.headers[name] == value for name, value in headers.items())

    refused = await gateway.post(CHAT, {}, bearer("sk-ant-x"))
    assert refused.status == 400
    assert "is for Anthropic" in (await refused.json())["error"]["message"]
    assert len(provider.requests) == len(sent)


def test_not_even_upstream_takes_an_azure_key_to_openai():
    with pytest.raises(Refusal, match="for Azure"):
        url_for("/openai/deployments/d/chat/completions", AZURE, upstream=AT_OPENAI)
