"""The manual's examples run as shown, and its links lead somewhere."""

import re

import pytest
from support import ROOT
from test_docstrings import assert_examples_pass

PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
# The tutorial's examples import the file that the reader writes, so test_tutorial.py runs them.
WITH_EXAMPLES = [page for page, text in PAGES.items() if ">>>" in text and not page.endswith("tutorial.md")]


def without_code_blocks(text):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", text)


def links(text):
    prose = re.sub(r"`[^`]*`", "", without_code_blocks(text))
    return [target for target in re.findall(r"\]\(([^)\s]+)", prose) if not re.match(r"\w+:", target)]


def anchors(text):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", without_code_blocks(text))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def resolves(link, page):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target.read_text(encoding="utf-8")))


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_examples(page):
    # Doctest would take a closing fence for more output.
    assert_examples_pass(re.sub(r"(?m)^ *```.*", "", PAGES[page]), page)


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "](" in text])
def test_links_resolve(page):
    assert [link for link in links(PAGES[page]) if not resolves(link, ROOT / page)] == []


def test_a_broken_link_would_be_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## 1. The `real` one: a test\n"
        "[`a`](#1-the-real-one-a-test) [b](page.md) [c](https://example.invalid) `kernel[grid](x)`\n"
        "```python\n# comment\nkernel[grid](y)\n```\n"
        "[d](page.md#comment) ![e](absent.png)\n"
    )
    broken = [link for link in links(page.read_text()) if not resolves(link, page)]
    assert broken == ["page.md#comment", "absent.png"]
