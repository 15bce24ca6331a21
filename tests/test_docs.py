"""The manual names what exists, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from thinwire.cli.main import COMMANDS
from thinwire.gateway.config.settings import Settings
from thinwire.stages.drift import LIMITS
from thinwire.stages.registry import STAGE_NAMES

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_setting_stage_limit_command_and_page_is_named():
    assert [
        n for n in Settings.model_fields if f"`{n}`" not in text_of("docs/configuration.md")
    ] == []
    assert [n for n in STAGE_NAMES if f"`{n}`" not in text_of("docs/modes.md")] == []
    assert [n for n in LIMITS.values() if f"| {n} |" not in text_of("docs/cuts.md")] == []
    assert [n for n in COMMANDS if not any(f"thinwire {n}" in text_of(p) for p in PAGES)] == []
    assert [p.name for p in ROOT.glob("docs/*.md") if p.name not in text_of("README.md")] == []
