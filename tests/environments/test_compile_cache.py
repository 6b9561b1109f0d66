import os
import sys

import pytest

# Prints the answer, and whether it came from the cache.
PROBE = """
from matperm.probe import scaled
print(scaled(21), bool(scaled.stats.cache_hits))
"""


def test_importing_compiles_nothing(install):
    script = """
    import importlib, pkgutil, sys
    import matperm
    assert not {"numpy", "numba"} & set(sys.modules)
    from numba.core import event
    with event.install_recorder("numba:compile") as compiles:
        for name in matperm.__all__:
            getattr(matperm, name)
        for module in pkgutil.walk_packages(matperm.__path__, "matperm."):
            if module.name.split(".")[1] in ("_kernels", "_runtime", "_problem", "_api"):
                importlib.import_module(module.name)
    print(len(compiles.buffer))
    """
    assert install.run(script) == "0"


def test_a_read_only_install_with_no_writable_home(install):
    # Permissions do not bind root, but nobody can make a folder where a file stands.
    for source in install.root.rglob("__init__.py"):
        (source.parent / "__pycache__").touch()
    before = sorted(install.root.rglob("*"))
    assert [install.run(PROBE, HOME=os.devnull) for _ in range(2)] == ["42 False"] * 2
    assert sorted(install.root.rglob("*")) == before


def test_a_read_only_install_keeps_its_cache_in_the_home_folder(install, tmp_path):
    (install.root / "matperm" / "__pycache__").touch()
    assert [install.run(PROBE, HOME=str(tmp_path)) for _ in range(2)] == ["42 False", "42 True"]


def test_two_processes_compile_at_once(install, tmp_path):
    # Neither process saves its code until both have compiled it.
    script = f"""
    import os, pathlib, time
    from numba.core import event
    from matperm.probe import scaled

    class Meet(event.Listener):
        def on_start(self, _):
            pass

        def on_end(self, _):
            folder = pathlib.Path({str(tmp_path)!r})
            (folder / f"{{os.getpid()}}.compiled").touch()
            while len(list(folder.glob("*.compiled"))) < 2:
                time.sleep(0.001)

    with event.install_listener("numba:compile", Meet()):
        print(scaled(21))
    """
    processes = [install.start(script) for _ in range(2)]
    assert [install.finish(process) for process in processes] == ["42", "42"]
    assert install.run(PROBE) == "42 True"


def test_an_upgrade_does_not_run_the_old_cache(install):
    assert [install.run(PROBE) for _ in range(2)] == ["42 False", "42 True"]
    helper = install.root / "matperm" / "probe_helper.py"
    helper.write_text(helper.read_text().replace("return 2", "return 10"))
    assert install.run(PROBE) == "210 False"


def test_the_command_line_says_that_it_compiles_only_when_it_does(install):
    script = """
    import sys
    from matperm._cli.terminal import compile_notice
    from matperm.probe import scaled
    sys.stderr = sys.stdout
    with compile_notice():
        scaled(21)
    """
    assert [install.run(script).count("compiling") for _ in range(2)] == [1, 0]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_ends_a_compile_and_the_next_call_works(install, workers):
    script = f"""
    import os, signal, threading
    from numba.core import event
    from numba.core.compiler_lock import global_compiler_lock
    from matperm._runtime.work import Runner
    from matperm.probe import scaled

    signal.signal(signal.SIGINT, signal.default_int_handler)
    presses, noticed = [signal.SIGINT], threading.Event()

    class Press:
        def __del__(self):  # Like LLVM's callbacks, this swallows exceptions.
            os.kill(os.getpid(), presses.pop())
            noticed.wait(60)

    class InAPass(event.Listener):
        def on_start(self, _):
            if presses:
                Press()

        def on_end(self, _):
            pass

    event.register("numba:run_pass", InAPass())
    try:
        list(Runner({workers}).map(scaled, [1, 2], "probe"))
    except KeyboardInterrupt:
        noticed.set()
        with global_compiler_lock:
            print("stopped with", len(scaled.signatures), end=" ")
    print(scaled(21))
    """
    assert install.run(script) == "stopped with 0 42"
