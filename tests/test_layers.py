"""Data flows one way: a part imports only from the parts before it."""

import ast
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "matperm"
LAYERS = ["_version", "_errors", "_runtime", "_problem", "_methods", "_solve", "_files"]


def layer(name):
    """Everything else (theory, adapters, the command line) stands on top."""
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


@pytest.mark.parametrize("part", LAYERS[2:])
def test_imports_point_down(part):
    upward = [
        f"{path.relative_to(SOURCE)} imports {module}"
        for path in (SOURCE / part).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for module in (
            [node.module] if isinstance(node, ast.ImportFrom) else [n.name for n in node.names]
        )
        if module.split(".")[0] == "matperm" and layer([*module.split("."), ""][1]) > layer(part)
    ]
    assert not upward
