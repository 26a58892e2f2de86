"""What can be checked in the manual without running it. test_examples.py runs it."""

import ast
import json
import re
import runpy

import click
import pytest

from tests.support.manual import FENCE, PAGES, ROOT, blocks, commands, parse


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)\)", prose(ROOT / "README.md")))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_reference_is_that_of_the_code():
    for path, text in runpy.run_path(ROOT / "scripts/reference")["pages"]().items():
        assert path.read_text() == text, "run scripts/reference"


def test_the_tutorial_shows_the_program_that_it_runs():
    [shown] = blocks("py")
    assert (ROOT / "examples/shop/broken.py").read_text().endswith(shown.text)


def test_every_command_parses():
    found = [each for block in blocks("sh", "console", "") for each in commands(block.text)]
    assert {"frlm ask", "frlm invite", "frlm trace why"} < set(map(parse, found))


def test_a_wrong_flag_would_be_caught():
    with pytest.raises(click.NoSuchOption):
        list(map(parse, commands("A=1 frlm worker $(frlm invite \\\n --rol worker)")))


def test_code_compiles():
    for block in blocks("python"):
        compile(block.text, block.place, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for block in blocks("json"):
        for server in json.loads(block.text).get("mcpServers", {}).values():
            assert parse(server["args"]) == "frlm mcp"
