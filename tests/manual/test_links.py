import re

import pytest

from manual.pages import PAGES, ROOT, prose

PACKAGES = ("oxios", "oxios_server", "policies", "sandbox")


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no #{anchor}"


def test_the_readme_leads_to_the_index_and_that_to_every_page():
    index = ROOT / "docs/README.md"
    assert index in {target for target, _ in links(ROOT / "README.md")}
    assert {index, *(target for target, _ in links(index))} >= set(PAGES[1:])


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/audit.md"])
def test_the_source_files_that_a_page_names_exist(page):
    files = [str(file) for top in PACKAGES for file in (ROOT / top).rglob("*.py")]
    named = re.findall(r"`([\w/]*?)(?:\{([\w,]+)\})?\.py`", prose(page))
    assert named
    for start, endings in named:
        for name in (f"/{start}{ending}.py" for ending in endings.split(",")):
            assert any(file.endswith(name) for file in files), name
