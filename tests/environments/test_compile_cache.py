import os
import sys
import time

import pytest

from matperm._kernels import cache

# Prints the answer, and whether anything was compiled.
PROBE = """
import io, sys
from matperm._kernels.build import notice
from matperm.probe import scaled
notice.only_on_a_terminal, sys.stderr = False, io.StringIO()
print(scaled(21), "compiled" if sys.stderr.getvalue() else "loaded")
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


def code_in(tmp_path):
    return [file for file in tmp_path.glob("cache/matperm/*") if file.suffix != ".lock"]


def test_importing_compiles_nothing(install):
    script = """
    import importlib, pkgutil, sys
    import matperm
    assert not {"numpy", "numba"} & set(sys.modules)
    from numba.core import event
    with event.install_recorder("numba:run_pass") as passes:
        for name in matperm.__all__:
            getattr(matperm, name)
        for module in pkgutil.walk_packages(matperm.__path__, "matperm."):
            if module.name.split(".")[1] in ("_kernels", "_runtime", "_problem", "_api"):
                importlib.import_module(module.name)
    print(len(passes.buffer))
    """
    assert install.run(script) == "0"


def test_a_read_only_install_with_no_writable_home(install):
    # Permissions do not bind root, but nobody can make a folder where a file stands.
    for source in install.root.rglob("__init__.py"):
        (source.parent / "__pycache__").touch()
    before = sorted(install.root.rglob("*"))
    assert install.run(PROBE, HOME=os.devnull) == "42 compiled"
    assert sorted(install.root.rglob("*")) == before


def test_a_read_only_install_keeps_its_cache_in_the_home_folder(install, tmp_path):
    (install.root / "matperm" / "__pycache__").touch()
    runs = [install.run(PROBE, HOME=str(tmp_path)) for _ in range(2)]
    assert runs == ["42 compiled", "42 loaded"]


@posix
def test_a_user_with_no_home_has_only_the_package_folder(monkeypatch):
    def unknown(user):
        raise KeyError(user)

    for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", unknown)
    assert [folder.name for folder in cache.folders()] == ["__pycache__"]


def test_a_cache_folder_that_cannot_be_made(install, tmp_path):
    (tmp_path / "file").touch()
    assert install.run(PROBE, NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache")) == "42 compiled"


@posix
def test_a_full_disk_leaves_files_that_the_next_process_replaces(install, tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    assert install.run(full + PROBE, **variables) == "42 compiled"
    assert {file.stat().st_size for file in code_in(tmp_path)} == {100}
    assert [install.run(PROBE, **variables) for _ in range(2)] == ["42 compiled", "42 loaded"]


DAMAGE = {
    "empty": lambda file, other: file.write_bytes(b""),
    "cut": lambda file, other: file.write_bytes(file.read_bytes()[:-1]),
    "zeroed": lambda file, other: file.write_bytes(file.read_bytes().replace(b"ones", bytes(4))),
    "swapped": lambda file, other: file.write_bytes(other.read_bytes()),
    "folder": lambda file, other: (file.unlink(), file.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_as_good_as_none(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    for name in ("ones", "twos"):
        assert cache.save(name, f"many {name}")
    assert cache.load("ones") == "many ones"
    DAMAGE[damage](tmp_path / "matperm" / "ones", tmp_path / "matperm" / "twos")
    assert cache.load("ones") is None
    is_saved = cache.save("ones", "again")
    assert (is_saved, cache.load("ones")) == (
        (False, None) if damage == "folder" else (True, "again")
    )


def test_damaged_machine_code_is_never_run(install, tmp_path):
    folder = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert install.run(PROBE, **folder) == "42 compiled"
    files = code_in(tmp_path)
    assert files
    for file in files:
        data = file.read_bytes()
        start = data.index(b"matperm" if b"ELF" not in data else b"ELF") + 16
        file.write_bytes(data[:start] + bytes(200) + data[start + 200 :])
    assert [install.run(PROBE, **folder) for _ in range(2)] == ["42 compiled", "42 loaded"]


def test_two_processes_at_once_compile_a_kernel_once(install, tmp_path):
    # Neither process claims the kernel until both have missed it in the cache.
    script = f"""
    import os, pathlib, time
    from matperm._kernels import cache, internals
    from matperm.probe import scaled

    def meet_and_claim(*arguments, claim=cache.claim):
        folder = pathlib.Path({str(tmp_path)!r})
        (folder / f"{{os.getpid()}}.missed").touch()
        while len(list(folder.glob("*.missed"))) < 2:
            time.sleep(0.001)
        return claim(*arguments)

    def optimise(*arguments, optimise=internals.optimise):
        print("compiled", end=" ")
        return optimise(*arguments)

    cache.claim, internals.optimise = meet_and_claim, optimise
    print(scaled(21))
    """
    processes = [install.start(script) for _ in range(2)]
    assert sorted(install.finish(process) for process in processes) == ["42", "compiled 42"]


def test_a_claim_that_is_never_given_up_is_waited_for_only_so_long(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with cache.claim("name", 0) as first, cache.claim("name", 0.05) as second:
        assert (first, second) == (True, False)
    assert not cache.is_claimed("name")


def test_only_our_own_files_are_pruned_and_only_once_unused(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    old, used, recent = (f"scaled-{digit * 24}.entry" for digit in "012")
    days = {old: 40, used: 40, recent: 20, "probe.cpython-311.pyc": 40}
    for name, age in days.items():
        cache.save(name, name)
        os.utime(tmp_path / "matperm" / name, (time.time() - 86_400 * age,) * 2)
    cache.load(used)
    cache.prune(tmp_path / "matperm")
    assert {file.name for file in (tmp_path / "matperm").iterdir()} == days.keys() - {old}


def test_an_upgrade_does_not_run_the_old_cache(install):
    assert [install.run(PROBE) for _ in range(2)] == ["42 compiled", "42 loaded"]
    helper = install.root / "matperm" / "probe_helper.py"
    helper.write_text(helper.read_text().replace("return 2", "return 10"))
    assert install.run(PROBE) == "210 compiled"


SOURCE = """
import enum, types, typing
import numpy as np
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel

class Kind(enum.IntEnum):
    EXACT = 1

class Pair(typing.NamedTuple):
    first: int
    second: int = 2

SCALE, TABLE, NESTED = 3.0, np.array([4, 4]), ((5, np.uint64(6)),)
RECORD = np.dtype([("count", np.int32)])
outer = types.ModuleType("outer")
outer.inner = types.ModuleType("inner")
outer.inner.LIMIT = 7

@hot
def helper(x, step=8):
    return x + step + 9  # A comment

@kernel
def nested(x):
    return helper(x) * SCALE

@kernel
def top(x):
    size = np.empty(1, RECORD).itemsize + outer.inner.LIMIT
    return nested(x) + Kind.EXACT.value + Pair(x)[1] + TABLE[x] + NESTED[0][1] + size
"""
EDITS = [
    ("EXACT = 1", "EXACT = 0"),
    ("int = 2", "int = 0"),
    ("second", "other"),
    ("3.0", "3"),
    ("[4, 4]", "[4, 0]"),
    ("uint64(6)", "int64(6)"),
    ("np.int32", "np.int64"),
    ("LIMIT = 7", "LIMIT = 0"),
    ("step=8", "step=0"),
    ("step + 9", "step - 9"),
    ("@hot", "@jitable"),
    ("@kernel\ndef nested", "@hot_kernel\ndef nested"),
]


def name_from(source):
    scope = {"__name__": "probe"}
    exec(source, scope)
    return cache.name_of(scope["top"].py_func, (), {})


@pytest.mark.parametrize("edit", EDITS, ids=[old for old, _ in EDITS])
def test_all_that_a_kernel_reaches_goes_into_its_name(edit):
    assert name_from(SOURCE.replace(*edit)) != name_from(SOURCE)


def test_comments_and_line_numbers_do_not():
    assert name_from("\n" + SOURCE.replace("A comment", "Another")) == name_from(SOURCE)


def test_numbas_settings_do(monkeypatch):
    before = name_from(SOURCE)
    monkeypatch.setattr("numba.config.BOUNDSCHECK", 1)
    assert name_from(SOURCE) != before


def test_the_library_says_once_that_it_compiles_but_only_on_a_terminal(install):
    script = """
    import io, sys
    from matperm.probe import scaled
    sys.stderr = io.StringIO()
    for is_terminal, x in [(False, 1), (True, 1), (True, 1.0), (True, 1j)]:
        sys.stderr.isatty = lambda: is_terminal
        scaled(x)
        print(sys.stderr.getvalue().count("matperm: compiling"), end=" ")
    """
    assert install.run(script) == "0 0 1 1"


@posix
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
            print("stopped with", len(scaled.wrappers), end=" ")
    print(scaled(21))
    """
    assert install.run(script) == "stopped with 0 42"
