"""The command that rebuilds the page."""

import re
import sys

import pytest

from reproduce import __main__ as command
from reproduce import ring
from reproduce.page import require

TEMPLATE = (command.HERE / "template.md").read_text(encoding="utf-8")
DOCS = command.HERE.parent / "docs"


def test_the_page_is_the_filled_template():
    page = (DOCS / "paper.md").read_text(encoding="utf-8")
    position = 0
    for text in re.split(r"<<\w+>>", TEMPLATE):
        position = page.index(text, position) + len(text)
    assert position == len(page)
    assert all((DOCS / path).is_file() for path in re.findall(r"\((images/.*?)\)", page))


def test_a_run_repeats_and_writes_its_pictures(tmp_path):
    experiments = {"ring": ring.oscillation, "draw": lambda rng: {"draw": str(rng.random())}}
    fields, failures = command.run(experiments, 2020)
    command.write("<<oscillation>> <<draw>>", fields, tmp_path)
    assert not failures
    assert fields["draw"] == command.run({"draw": experiments["draw"]}, 2020)[0]["draw"]
    assert (tmp_path / "paper.md").read_text().endswith(f"oscillation.png) {fields['draw']}")
    assert (tmp_path / "images" / "paper-oscillation.png").read_bytes().startswith(b"\x89PNG")


def test_a_contradiction_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "EXPERIMENTS", {"Sums": lambda rng: require(False, "1 = 2")})
    monkeypatch.setattr(sys, "argv", ["reproduce", "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match="wrong on: Sums"):
        command.main()
    assert "1 = 2" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
