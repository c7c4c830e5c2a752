"""The manual's examples run as shown, its links lead somewhere, and its API pages leave nothing out."""

import pkgutil
import re

import pytest
from support import ROOT
from test_docstrings import EXPORTED, assert_examples_pass

import gradops.compat

PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/**/*.md")])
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


def test_the_api_pages_cover_every_public_name():
    """A page names an object, or a module for all of its `__all__`."""
    text = "\n".join(text for page, text in PAGES.items() if page.startswith("docs/api/"))
    shown = re.findall(r"(?m)^::: (\S+)", text)
    drop_ins = [f"compat.{each.name}" for each in pkgutil.iter_modules(gradops.compat.__path__)]
    modules = {f"gradops.{name}" for name in ["kit", "kit.cpu", "kit.gpu", "testing", "bench", *drop_ins]}
    assert modules - set(shown) == set()

    objects = [pkgutil.resolve_name(name) for name in shown if name not in modules]
    assert [each for each in EXPORTED if callable(each) and each not in objects] == []
