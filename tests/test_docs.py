"""The manual's links, and the paths that the manual and the source give for each other."""

import re
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from testkit.data import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PACKAGE = ROOT / "vllm_deepseek_ocr"


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def inline_tokens(page):
    return [child for token in tokens_of(page) for child in token.children or ()]


def links_in(page):
    targets = (one.attrGet("href") or one.attrGet("src") for one in inline_tokens(page))
    return [target for target in targets if target and "://" not in target]


def anchors_of(page):
    """Return the anchors that GitHub gives the page's headings."""
    tokens = tokens_of(page)
    titles = [tokens[n + 1].content for n, one in enumerate(tokens) if one.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(link, start):
    name, _, anchor = link.partition("#")
    target = start.parent / name if name else start
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in links_in(page) if not leads_somewhere(link, page)] == []


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# `/v1/ocr`'s 8-bit page\n\n```sh\n# comment\n```\n\n"
        "[a](#v1ocrs-8-bit-page) [b](a.md#comment) ![c](gone.png) `[d](code.md)`\n"
    )
    broken = [link for link in links_in(page) if not leads_somewhere(link, page)]
    assert broken == ["a.md#comment", "gone.png"]


def test_the_readme_lists_every_page():
    listed = {ROOT / link.partition("#")[0] for link in links_in(PAGES[0])}
    assert set(PAGES[1:]) - listed == set()


def test_the_pages_that_the_source_names_exist():
    folders = [PACKAGE, *(ROOT / name for name in ("benchmarks", "examples", "testkit"))]
    named = {
        link
        for folder in folders
        for path in folder.rglob("*")
        if path.suffix in (".py", ".js", ".html")
        for link in re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text())
    }
    assert [link for link in named if not leads_somewhere(link, PAGES[0])] == []


@pytest.mark.parametrize("name", ["architecture.md", "extending.md"])
def test_the_modules_that_the_manual_names_exist(name):
    """A module or a folder may be named by the last parts of its path."""
    folders = [PACKAGE, *(ROOT / name for name in ("benchmarks", "client", "testkit", "tests"))]
    paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
    endings = {Path(*path.parts[-count:]) for path in paths for count in range(1, 7)}
    code = (one.content for one in inline_tokens(ROOT / "docs" / name) if one.type == "code_inline")
    named = [text for text in code if re.fullmatch(r"\w[\w/]*(\.py|/)", text)]
    assert named
    assert [text for text in named if Path(text) not in endings] == []
