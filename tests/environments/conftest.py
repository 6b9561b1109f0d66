"""Each test here runs matperm in a process of its own."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import matperm

PACKAGE = Path(matperm.__file__).parent
# Enough for a cold compile on a busy machine. Reaching it means a hang.
PATIENCE = 900


class Python:
    """Runs scripts against the package in ``root``."""

    def __init__(self, root, **variables):
        self.root, self.variables = root, variables

    def start(self, script, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
        path = os.pathsep.join([str(self.root), str(Path(__file__).parents[2])])
        return subprocess.Popen(
            [sys.executable, "-c", textwrap.dedent(script)],
            env={**inherited, "PYTHONPATH": path, **self.variables, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process):
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
        assert process.returncode == 0, errors
        return output.strip()

    def run(self, script, **variables):
        return self.finish(self.start(script, **variables))


@pytest.fixture
def python():
    """For the package under test, whose kernels other tests have mostly compiled."""
    return Python(PACKAGE.parent, NUMBA_CACHE_DIR=os.environ.get("NUMBA_CACHE_DIR", ""))


@pytest.fixture
def install(tmp_path):
    """A copy with no compiled code, and one more kernel, which compiles in a blink.

    The real kernels go through the same policy, but take a hundred times as long.
    """
    package = tmp_path / "site-packages" / "matperm"
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "probe_helper.py").write_text(
        "from matperm._kernels.compile import hot\n@hot\ndef factor():\n    return 2\n"
    )
    (package / "probe.py").write_text(
        "from matperm._kernels.compile import kernel\nfrom matperm.probe_helper import factor\n"
        "@kernel\ndef scaled(x):\n    return factor() * x\n"
    )
    return Python(package.parent)
