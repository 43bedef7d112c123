"""What the manual names exists, and what is public is in the manual."""

import re

import pytest

import kernloom as kl
from kernloom._cli import main
from tests.backends import ROOT
from tests.docs.pages import PAGES, prose_of, text_of


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def first_cells(page, heading):
    """Of the first table after the heading."""
    table = re.search(r"(^\|.*\n)+", prose_of(page).partition(heading)[2], re.MULTILINE)[0]
    return " ".join(row.split("|")[1] for row in table.splitlines())


@pytest.mark.parametrize("page", [*PAGES, "generated/README.md"])
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_public_names_are_those_listed():
    listed = re.findall(r"`kl\.(\w+)", first_cells("docs/kernels.md", "# Calling kernels"))
    assert {*dir(kl)} - {*kl.generated.__all__} == {*listed}


def test_the_tile_engines_names_are_those_listed():
    section = prose_of("docs/tiles.md").partition("## `kernloom.tile`")[2]
    listed = re.findall(r"`(\w+)`", first_cells("docs/tiles.md", "## `kernloom.tile`"))
    assert {*listed} <= {*kl.tile.__all__} <= {*re.findall(r"`(\w+)`", section)}


def test_every_command_and_option_is_explained():
    manual = "".join(map(text_of, PAGES))
    names = {each.opts[0] for command in main.commands.values() for each in command.params}
    words = [f"kernloom {name}" for name in main.commands] + [n for n in names if n[0] == "-"]
    assert [word for word in words if word not in manual] == []


def test_the_environment_variables_are_those_listed():
    paths = (*ROOT.glob("runtime/**/*.py"), *ROOT.glob("generator/**/*.py"))
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    listed = first_cells("docs/kernels.md", "## Environment")
    assert {*re.findall(r"KERNLOOM_\w+", source)} == {*re.findall(r"KERNLOOM_\w+", listed)}
