"""The relative links in the Markdown files."""

import re
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
RELATIVE_LINK = re.compile(r"\]\((?!http)(?P<path>[^)#]*)#?(?P<anchor>[^)]*)\)")


def list_anchors(path):
    """Return the anchor that GitHub generates for each heading."""
    headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page_path", PAGES, ids=lambda path: path.name)
def test_relative_links_resolve(page_path):
    for link in RELATIVE_LINK.finditer(page_path.read_text()):
        target = page_path.parent / link["path"] if link["path"] else page_path
        assert target.exists()
        if link["anchor"]:
            assert link["anchor"] in list_anchors(target)
