"""The manual names what exists, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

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


def test_pages_that_other_files_name_exist():
    files = [ROOT / "NOTICE", ROOT / "docker-compose.yml", *ROOT.glob("[!.]*/**/*.py")]
    texts = (text_of(file) for file in files if "data" not in file.relative_to(ROOT).parts)
    named = {page for text in texts for page in re.findall(r"(?<![\w/\"])docs/[\w-]+\.md", text)}
    assert [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_source_files_that_a_page_names_exist(page):
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", text_of(page))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_reference_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["page"]()
    assert text_of("docs/reference.md") == page, "run `make docs`"


def test_every_stage_limit_and_page_is_named():
    manual = text_of("docs/savings.md") + text_of("docs/library.md")
    assert [name for name in STAGE_NAMES if f"`{name}`" not in manual] == []
    assert [limit for limit in LIMITS.values() if f"| {limit} |" not in manual] == []
    assert [p.name for p in ROOT.glob("docs/*.md") if p.name not in text_of("README.md")] == []


def test_every_parameter_of_the_api_is_named():
    reference = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    routes = text_of("docs/reference.md").partition("## Routes")[2]
    names = reference["class_named"]("Query").model_fields
    assert [name for name in names if not re.search(f"`{name}[`=]", routes)] == []
