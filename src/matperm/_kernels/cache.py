"""Compiled kernels on disk. The cache is optional, so no state of it may fail a call.

Numba's own cache watches only a kernel's file, and runs whatever bytes it finds. Here a file is
named by a hash of all the code and constants that went into it, and is checked before it is run.
"""

import contextlib
import enum
import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import platformdirs

_PACKAGE = Path(__file__).parents[1]
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folders() -> list[Path]:
    """Each is searched, and the first that can be written takes new code."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "matperm")]
    return [_PACKAGE / "__pycache__", platformdirs.user_cache_path("matperm", appauthor=False)]


def file_name(function: Callable[..., Any], build: str) -> str:
    """``build`` describes the argument types, the compiler and the processor."""
    parts = [sys.version, np.__version__, build, _policy(), *_describe(function, (), set())]
    return f"{function.__name__}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:24]}.nbc"


def load(name: str) -> bytes | None:
    """None if the file is missing, unreadable or damaged."""
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_CHECKSUM_BYTES] == _checksum(name, code := stored[_CHECKSUM_BYTES:]):
                return code
    return None


def save(name: str, code: bytes) -> None:
    """A write that is cut short fails its checksum, and is made again by the next process."""
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(_checksum(name, code) + code)
            return


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@functools.cache
def _policy() -> str:
    """This folder sets options and defines instructions, which no kernel's own code shows."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _describe(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[Any]:
    """All that compiled code can take from a value. ``names`` are the attributes it may read."""
    if hasattr(value, "py_func"):
        yield sorted(map(repr, value.targetoptions.items()))
        value = value.py_func
    if isinstance(value, FunctionType | ModuleType | type):
        home = value.__name__ if isinstance(value, ModuleType) else value.__module__
        yield home, value.__name__
        if home.partition(".")[0] == "matperm":
            yield from _describe_ours(value, names, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, tuple):
        yield from _describe(type(value), names, seen)
        yield [list(_describe(item, names, seen)) for item in value]
    elif isinstance(value, int | float | complex | str | None | np.generic | np.dtype):
        yield value


def _describe_ours(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[Any]:
    if isinstance(value, enum.EnumType):
        yield list(value.__members__.values())
    elif isinstance(value, type):
        yield getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
    elif isinstance(value, ModuleType):
        for name in names:
            yield from _describe(vars(value).get(name), (), seen)
    elif value not in seen:
        seen.add(value)
        used = [value.__defaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
        yield from _describe(tuple(used), (), seen)
        yield from _describe_code(value.__code__, value.__globals__, seen)


def _describe_code(code: CodeType, namespace: dict[str, Any], seen: set[Any]) -> Iterator[Any]:
    yield code.co_code, code.co_names, code.co_varnames
    for constant in code.co_consts:
        is_code = isinstance(constant, CodeType)
        yield from _describe_code(constant, namespace, seen) if is_code else [constant]
    for name in code.co_names:
        if name in namespace:
            yield from _describe(namespace[name], code.co_names, seen)
