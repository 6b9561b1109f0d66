"""Every Python block in the manual runs, in order, in one namespace a page."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXTRAS = re.compile(
    r"^(?:import|from) (?:matperm\.)?(torch|jax|stonesoup|dask|distributed)\b", re.MULTILINE
)
# The front page is a copy of the README, which `make docs` writes.
MANUAL = sorted(set((ROOT / "docs").rglob("*.md")) - {ROOT / "docs" / "index.md"})
PAGES = {
    str(path.relative_to(ROOT)): blocks
    for path in [ROOT / "README.md", *MANUAL]
    if (blocks := BLOCK.findall(path.read_text("utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in PAGES[page]:
        for extra in EXTRAS.findall(block):
            pytest.importorskip(extra)
        exec(compile(block, page, "exec"), namespace)


def test_the_site_links_to_every_page():
    listed = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text("utf-8"))
    assert {ROOT / "docs" / name for name in listed if name != "index.md"} == set(MANUAL)
