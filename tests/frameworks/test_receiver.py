"""A real OpenTelemetry receiver, MLflow's server, gets a span and understands its conventions."""

import asyncio
import json
import subprocess

from tests.support.child import MESSAGES, poster
from tests.support.gateway import require
from tests.support.provider import Provider

URL = "http://127.0.0.1:5000"  # the namespace is this test's alone
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
READ = """
import json, time, mlflow
while not (found := mlflow.search_traces(locations=["0"], return_type="list")):
    time.sleep(0.5)
(trace,) = found
(span,) = trace.data.spans
print(json.dumps([span.name, span.span_type, trace.info.token_usage, trace.to_json()]))
"""


async def test_mlflow_shows_a_turn_with_its_usage(desk, python, tmp_path):
    provider = await desk.network.serve(Provider())
    store = ("--backend-store-uri", f"sqlite:///{tmp_path}/mlflow.db")
    server = (python, "-m", "mlflow", "server", "--workers", "1", *store)
    options = {"env": desk.env | QUIET, "cwd": tmp_path, "stdout": subprocess.DEVNULL}
    async with desk.network.started(server, **options) as process, asyncio.timeout(240):
        while (await desk.run(require("curl"), "--fail", f"{URL}/health")).status:
            assert process.returncode is None
            await asyncio.sleep(0.5)

        env = {"THINWIRE_OTEL_ENDPOINT": URL}
        env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-mlflow-experiment-id=0"
        done = await desk.exec(provider, *poster(MESSAGES), env=env)
        assert done.status == 0, done.stderr
        read = await desk.run(python, "-c", READ, env=QUIET | {"MLFLOW_TRACKING_URI": URL})

    name, kind, usage, whole = read.json()
    assert (name, kind) == ("chat claude-opus-5-5", "CHAT_MODEL")
    assert (usage["input_tokens"], usage["output_tokens"]) == (1000, 5)
    assert "Hello." in json.dumps(provider.last.json()) and "Hello." not in whole
