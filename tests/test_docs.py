"""The docs name what exists, and all of it."""

import re
from pathlib import Path

import msgspec
import pytest

from cabine.__main__ import main
from cabine.agents.contracts.alerts import SEVERITIES
from cabine.config import settings
from cabine.sandbox.drills import DRILLS
from docs import generate

PAGES = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]


def missing(page, names, before="`"):
    text = Path("docs", page).read_text()
    return [name for name in names if not re.search(rf"[{before}]{re.escape(name)}\b", text)]


def test_what_is_generated_is_up_to_date():
    assert [path.name for path, text in generate.current().items() if path.read_text() != text] == [], "run `make docs`"


def test_each_generated_part_is_shown_once():
    shown = [name for page in PAGES for _, name in generate.MARKED.findall(page.read_text())]
    assert sorted(shown) == sorted(generate.parts())


def test_the_readme_leads_to_every_page():
    readme = Path("README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"({page})" not in readme] == []


def test_every_alert_drill_command_and_setting_is_documented():
    sections = [
        each for each in vars(settings).values() if isinstance(each, type) and issubclass(each, settings.Section)
    ]
    keys = {field.name for section in sections for field in msgspec.structs.fields(section)}
    assert missing("runbook.md", SEVERITIES) == []
    assert missing("runbook.md", re.findall(r"alert: (\w+)", Path("helm/cabine/files/rules.yaml").read_text())) == []
    assert missing("drills.md", DRILLS) == []
    assert missing("commands.md", main.commands, "` ") == []
    assert missing("settings.md", keys, r"`. \[") == []


def test_every_test_that_the_docs_cite_exists():
    source = "".join(path.read_text() for path in Path("tests").rglob("test_*.py"))
    cited = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())}
    assert cited
    assert [name for name in cited if f"def {name}(" not in source] == []


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_every_link_leads_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
