"""The commands in the docs parse, the tutorial's run, and links lead somewhere."""

import re
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from edgesel.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands_in(page):
    lines = re.findall(
        r"^(?:\$ )?edgesel (.*)$",
        "".join(re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.S)).replace("\\\n", ""),
        re.M,
    )
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("words", [words for page in PAGES for words in commands_in(page)], ids=" ".join)
def test_a_documented_command_parses(words):
    command = main.get_command(click.Context(main), words[0])
    assert command.make_context(words[0], words[1:]).params


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_tutorial_runs(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(shapes.folder)
    quicker = {"timm:mobilenetv2_100": shapes.arguments[0], "10m": "6s"}
    for words in commands_in(ROOT / "docs" / "tutorial.md"):
        outcome = CliRunner().invoke(
            main, [quicker.get(word, word) for word in words], catch_exceptions=False
        )
        assert outcome.exit_code == 0, outcome.output
    assert (tmp_path / "model.onnx").exists() and list(tmp_path.glob("runs/*/report.html"))
