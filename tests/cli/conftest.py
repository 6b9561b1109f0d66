import json
from pathlib import Path
from typing import NamedTuple

import pytest

from matperm._cli.main import main


class Run(NamedTuple):
    status: int
    out: str
    errors: list[str]

    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds a few matrices."""
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("1,2\n3,4\n")
    Path("zero.csv").write_text("1,0\n1,0\n")
    Path("named.csv").write_text(",=A1,$x^$\n[/red],1,2\nZoë,3,4\n", "utf-8")

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        out, errors = capsys.readouterr()
        return Run(status, out, [line for line in errors.splitlines() if "compiling" not in line])

    return run
