"""Where a signature of the user's may go. No request is sent here."""

import pytest

from thinwire.gateway.bedrock_hosts import is_bedrock_operation, scope_of
from thinwire.gateway.refusal import Refusal
from thinwire.gateway.routing import destination
from thinwire.store.config.settings import Settings

INVOKE = "/model/m/invoke"
OWN = "https://bedrock-runtime.us-east-1.amazonaws.com"


def signed(region="eu-west-1", service="bedrock"):
    scope = f"KEY/20260101/{region}/{service}/aws4_request"
    return {"authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=a, Signature=0"}


UPSTREAMS = {
    OWN: True,
    "https://bedrock-runtime-fips.us-gov-west-1.amazonaws.com": True,
    "https://vpce-0a1b-c2.bedrock-runtime.eu-west-1.vpce.amazonaws.com": True,
    "http://127.0.0.1:9000": True,
    "http://bedrock-runtime.us-east-1.amazonaws.com": False,
    "https://bedrock-runtime.us-east-1.amazonaws.com.example": False,
    "https://bedrock-runtime.s3.amazonaws.com": False,
    "https://bedrock-runtime.s3-us-west-2.amazonaws.com": False,
    "https://abc.execute-api.us-east-1.amazonaws.com": False,
    "https://proxy.example/bedrock-runtime.us-east-1.amazonaws.com": False,
    "http://10.0.0.7": False,
}


@pytest.mark.parametrize(("base", "is_bedrock"), UPSTREAMS.items())
def test_only_bedrocks_hosts_count_whatever_they_are_named(base, is_bedrock):
    for settings in (Settings(upstreams={"bedrock": base}), Settings(upstream=base)):
        found = destination(f"/u/bedrock{INVOKE}", "", signed(), settings)
        assert found.bedrock_path == (INVOKE if is_bedrock else None)


def test_a_local_server_under_another_name_does_not_count():
    settings = Settings(upstreams={"ollama": "http://127.0.0.1:11434", "east": OWN})
    assert destination(f"/u/ollama{INVOKE}", "", signed(), settings).bedrock_path is None
    assert destination(f"/u/east{INVOKE}", "", signed(), settings).bedrock_path == INVOKE


@pytest.mark.parametrize(
    ("path", "host"),
    [(INVOKE, "bedrock-runtime"), ("/inference-profiles", "bedrock")],
)
def test_the_signature_names_the_region(path, host):
    found = destination(f"/u/bedrock{path}", "", signed(), Settings())
    assert str(found.url) == f"https://{host}.eu-west-1.amazonaws.com{path}"


@pytest.mark.parametrize(
    "headers",
    [signed("example.com#"), signed("s3"), signed(service="sts"), {"authorization": "Bearer ABSK"}],
)
def test_nothing_else_chooses_a_host(headers):
    assert scope_of(headers) is None
    with pytest.raises(Refusal, match="names no upstream"):
        destination(f"/u/bedrock{INVOKE}", "", headers, Settings())


@pytest.mark.parametrize(
    ("method", "path", "is_signed"),
    [
        ("POST", "/model/arn%3Aaws%2Fp/converse-stream", True),
        ("POST", "/guardrail/g/version/1/apply", True),
        ("GET", "/inference-profiles/p", True),
        ("DELETE", "/inference-profiles/p", False),
        ("GET", "/inference-profiles/..", False),
        ("POST", "/model/../provisioned-model-throughput", False),
        ("POST", "/v1/messages", False),
    ],
)
def test_only_calls_to_models_are_signed(method, path, is_signed):
    assert is_bedrock_operation(method, path) == is_signed
