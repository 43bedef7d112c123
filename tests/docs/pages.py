"""The manual's pages, and the examples in them."""

import re

from tests.backends import ROOT

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose_of(page):
    return _BLOCK.sub("", text_of(page))


def blocks(page, language):
    return [code for named, code in _BLOCK.findall(text_of(page)) if named == language]


def every_block(language):
    """By `page:number`."""
    numbered = ((page, enumerate(blocks(page, language), 1)) for page in PAGES)
    return {f"{page}:{number}": code for page, each in numbered for number, code in each}
