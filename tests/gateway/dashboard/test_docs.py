"""The manual names everything that a program can read."""

import re
from pathlib import Path

from thinwire.gateway.dashboard.api import Query
from thinwire.gateway.dashboard.metrics import Metrics
from thinwire.pipeline.trace import Trace

DOCS = Path(__file__).parents[3] / "docs"


def missing_from(page, names):
    text = (DOCS / page).read_text(encoding="utf-8")
    return [name for name in names if not re.search(f"`{name}[`=]", text)]


def test_every_field_of_a_trace_is_explained():
    assert missing_from("traces.md", Trace.model_fields) == []


def test_every_metric_is_listed():
    names = re.findall(r"^# TYPE (\w+)", Metrics().render(None).decode(), re.M)

    assert names
    assert missing_from("traces.md", names) == []


def test_every_parameter_of_the_api_is_listed():
    assert missing_from("dashboard.md", Query.model_fields) == []
