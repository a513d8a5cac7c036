"""Every link between the pages leads to a file, and to a heading in it."""

import re

from tests.support import REPOSITORY

PAGES = [
    REPOSITORY / "README.md",
    *(
        page
        for folder in ("docs", "shapes", "tuned")
        for page in (REPOSITORY / folder).rglob("*.md")
    ),
]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """Returns the link target of each heading, spelt as GitHub spells it."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        # Of two headings with one anchor, the link may mean the second.
        if not target.is_file() or (anchor and anchors(target).count(anchor) != 1):
            yield link


def test_every_link_resolves():
    broken = [f"{p.relative_to(REPOSITORY)}: {link}" for p in PAGES for link in broken_links(p)]
    assert not broken, "\n".join(broken)


def test_readme_links_to_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    paths = [page.relative_to(REPOSITORY) for page in (REPOSITORY / "docs").rglob("*.md")]
    assert not [path for path in paths if f"({path})" not in readme]


def test_missing_file_and_missing_heading_are_seen(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# aiter's `log`\n[a](#aiters-log) [b](page.md#log) [c](gone.md) [d](page.md)\n"
    )
    assert list(broken_links(page)) == ["page.md#log", "gone.md"]
