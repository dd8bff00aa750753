"""Every link in the manual leads somewhere, and so does every page that the code names."""

import re

import pytest

from tests.helpers import ROOT

DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "models/README.md", *DOCS]
CODE_FOLDERS = ("ghostlap", "benchmarks", "examples", "tests")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def links(page):
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in target]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(target, page):
    name, _, anchor = target.partition("#")
    file = page.parent / name if name else page
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_and_anchor_exists(page):
    assert [target for target in links(page) if not leads_somewhere(target, page)] == []


def test_every_page_that_the_code_names_exists():
    files = [*ROOT.glob("*.py"), ROOT / "colab.ipynb", ROOT / "pyproject.toml"]
    files += [
        file
        for folder in CODE_FOLDERS
        for suffix in ("py", "html", "js")
        for file in (ROOT / folder).rglob(f"*.{suffix}")
    ]
    named = {
        (file.name, target)
        for file in files
        for target in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8"))
    }
    assert named
    assert [(name, target) for name, target in named if not leads_somewhere(target, ROOT / "README.md")] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in DOCS} <= set(links(ROOT / "README.md"))
