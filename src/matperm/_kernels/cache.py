"""Compiled kernels on disk. The cache is optional, so no state of it may fail a call.

Numba's own cache watches only a kernel's file, and runs whatever bytes it finds. Here a file is
named by a hash of all the code and constants that went into it, and is checked before it is run.
"""

import contextlib
import enum
import functools
import hashlib
import os
import pickle
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import platformdirs

from matperm._kernels import instructions, internals
from matperm._kernels.interrupts import stop_if_abandoned

_PACKAGE = Path(__file__).parents[1]
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# These two files decide what machine code a kernel becomes, which its own bytecode does not show.
# They are read at once, since an upgrade may replace them while this process runs.
_COMPILER = [
    hashlib.sha256(Path(str(module.__file__)).read_bytes()).hexdigest()
    for module in (internals, instructions)
]
# Other versions and machines may share a folder, so only disuse shows that a file is obsolete.
_DAY = 86_400
_UNUSED_SECONDS = 30 * _DAY
_OWN_FILE = re.compile(r"\w+-[0-9a-f]{24}\.(kernel|entry|steps)(\.lock)?")
_CLAIM_CHECK_SECONDS = 0.02


def folders() -> list[Path]:
    """Each is searched, and the first that can be written takes new code."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "matperm")]
    places = [_PACKAGE / "__pycache__"]
    # With no home, platformdirs raises an error or leaves "~" in the path, by its version.
    with contextlib.suppress(RuntimeError):
        places.append(platformdirs.user_cache_path("matperm", appauthor=False))
    return [place for place in places if place.is_absolute()]


def load(name: str) -> Any:
    """None if the file is missing, unreadable or damaged."""
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_CHECKSUM_BYTES] == _checksum(name, data := stored[_CHECKSUM_BYTES:]):
                _mark_as_used(folder / name)
                return pickle.loads(data)
    return None


def save(name: str, value: object) -> bool:
    """A write that is cut short fails its checksum, and is made again by the next process."""
    data = pickle.dumps(value)
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(_checksum(name, data) + data)
            return True
    return False


def is_writable() -> bool:
    return save("writable", True)


def _mark_as_used(file: Path) -> None:
    with contextlib.suppress(OSError):
        if file.stat().st_mtime < time.time() - _DAY:
            os.utime(file)


@functools.cache
def prune(folder: Path) -> None:
    """Delete the code that nothing has used for a month, once in a process."""
    with contextlib.suppress(OSError):
        for file in filter(lambda file: _OWN_FILE.fullmatch(file.name), folder.iterdir()):
            with contextlib.suppress(OSError):
                status = file.stat()
                # One who may only read a file cannot mark it, but most systems note the reading.
                if max(status.st_mtime, status.st_atime) < time.time() - _UNUSED_SECONDS:
                    file.unlink()


@contextlib.contextmanager
def claim(name: str, patience: float) -> Iterator[bool]:
    """Keep other processes from this name. Gives False if one still has it after these seconds.

    The system ends a claim with its process. Where nothing can be locked, everyone has the claim.
    """
    import filelock

    deadline, is_ours = time.monotonic() + patience, True
    with contextlib.ExitStack() as held:
        for folder in folders():
            with contextlib.suppress(OSError, NotImplementedError):
                lock = filelock.FileLock(folder / f"{name}.lock", timeout=0)
                while not (is_ours := _take(lock, held)) and time.monotonic() < deadline:
                    stop_if_abandoned()
                    time.sleep(_CLAIM_CHECK_SECONDS)
                break
        yield is_ours


def _take(lock: Any, held: contextlib.ExitStack) -> bool:
    try:
        held.enter_context(lock)
    except TimeoutError:
        return False
    return True


def is_claimed(name: str) -> bool:
    with claim(name, 0) as is_free:
        return not is_free


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def name_of(function: Any, kinds: internals.Kinds, digests: dict[Any, str]) -> str:
    """Names the machine code for these types. ``digests`` gains each function that is reached."""
    build = sys.version, np.__version__, internals.toolchain(), _COMPILER
    parts = build, [*map(internals.describe_type, kinds)], digest(function, digests)
    return f"{function.__name__}-{_hash(parts)}"


def digest(function: Any, digests: dict[Any, str]) -> str:
    """A hash of a function's bytecode and options, and of all that it can reach."""
    if function not in digests:
        digests[function] = ""
        captured = function.__defaults__, *(c.cell_contents for c in function.__closure__ or ())
        parts = [function.compiled_as, *_describe(captured, (), digests)]
        parts += _describe_code(function.__code__, function.__globals__, digests)
        digests[function] = _hash(parts)
    return digests[function]


def _hash(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _describe_code(code: CodeType, scope: dict[str, Any], digests: dict[Any, str]) -> Iterator[Any]:
    yield code.co_code, code.co_names, code.co_varnames, code.co_exceptiontable
    for constant in code.co_consts:
        is_code = isinstance(constant, CodeType)
        yield list(_describe_code(constant, scope, digests)) if is_code else constant
    for name in code.co_names:
        if name in scope:
            yield name, list(_describe(scope[name], code.co_names, digests))


def _describe(value: Any, names: tuple[str, ...], digests: dict[Any, str]) -> Iterator[Any]:
    """All that compiled code can take from a value. ``names`` are the attributes it may read."""
    if isinstance(value, ModuleType):
        yield value.__name__
        # NumPy's version stands for its contents, which grow as its parts are imported.
        for name in () if value is np else sorted(vars(value).keys() & names):
            rest = tuple(other for other in names if other != name)
            yield name, list(_describe(vars(value)[name], rest, digests))
    elif hasattr(value, "compiled_as"):
        yield digest(getattr(value, "py_func", value), digests)
    elif isinstance(value, enum.EnumType):
        yield dict[str, Any](value.__members__)
    elif callable(value):
        yield [getattr(value, a, None) for a in ("__module__", "__name__", "_fields")]
        defaults = getattr(value, "_field_defaults", {})
        yield from _describe(tuple(defaults.values()), names, digests) if defaults else ()
    elif isinstance(value, np.ndarray | np.generic):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, tuple):
        yield from _describe(type(value), names, digests)
        yield [list(_describe(item, names, digests)) for item in value]
    elif isinstance(value, int | float | complex | str | bytes | slice | enum.Enum | np.dtype):
        yield value
    else:
        yield type(value).__name__
