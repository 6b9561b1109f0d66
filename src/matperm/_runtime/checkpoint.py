"""Long sums that keep their place in a file. docs/scaling.md describes the format."""

import contextlib
import hashlib
import json
import math
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from matperm._kernels.arrays import Floats
from matperm._runtime.atomic_write import atomic_write

FORMAT_VERSION = 1
_MAGIC = b"matperm-checkpoint"
# The pause between writes grows with their cost, which keeps them to 2% of the time.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_PER_WRITE = 2.0, 30.0, 50


def digest(*parts: Any) -> str:
    """A hash of arrays, numbers and strings."""
    hashed = hashlib.sha256()
    for part in map(np.ascontiguousarray, parts):
        hashed.update(f"{part.dtype.str}{part.shape}".encode() + part.tobytes())
    return hashed.hexdigest()


class Checkpoint:
    """The sums of one call: for each, how many chunks are done, and their running total.

    Making one reads the file if it exists, and raises ``ValueError`` if it is not this call's.
    ``weights`` is their ``digest``. A file keeps the vector ``width`` at which it was begun, and a
    machine of another width must cut and name its sums as that one did.
    """

    def __init__(self, path: str | os.PathLike[str], weights: str, job: str, width: int) -> None:
        self._path = Path(path).expanduser()
        self._weights, self._job, self.width = weights, job, width
        self._sums: dict[str, tuple[int, ArrayLike]] = self._read() if self._path.exists() else {}
        self._write_at = math.inf

    @property
    def keys(self) -> Collection[str]:
        """Of the sums that have been begun."""
        return self._sums.keys()

    def recall(self, key: str, start: Floats) -> tuple[int, Floats]:
        """How many of this sum's chunks are done, and their total; ``start`` if none is."""
        done, total = self._sums.get(key, (0, start))
        return done, np.array(total)

    def note(self, key: str, done: int, total: Floats) -> None:
        self._sums[key] = done, total
        if time.monotonic() >= self._write_at:
            self._write()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Write at once, so that a bad path fails before the work; then now and again, and last."""
        self._write()
        try:
            yield
        finally:
            self._write()

    def _write(self) -> None:
        began = time.monotonic()
        job = f"{self._job} with vectors of {self.width} floats"
        stored = {"weights": self._weights, "job": job, "sums": self._sums}
        body = json.dumps(stored, default=np.ndarray.tolist).encode()
        try:
            with atomic_write(self._path) as file:
                file.write(b"%s %d %s\n%s" % (_MAGIC, FORMAT_VERSION, _checksum(body), body))
        except OSError as error:
            message = f"cannot write the checkpoint: {error.strerror}"
            raise OSError(error.errno, message, str(self._path)) from None
        now = time.monotonic()
        pause = min(max(_PAUSE_PER_WRITE * (now - began), _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._write_at = now + pause

    def _read(self) -> Any:
        with self._path.open("rb") as file:
            header = file.readline(200).split()
            if len(header) < 2 or header[0] != _MAGIC or not header[1].isdigit():
                raise self._refusal("is damaged, or is not a checkpoint")
            if (version := int(header[1])) != FORMAT_VERSION:
                raise self._refusal(
                    f"has format version {version}, and this matperm reads only {FORMAT_VERSION}"
                )
            body = file.read()
        if header[2:] != [_checksum(body)]:
            raise self._refusal("is damaged: its checksum is wrong")
        stored = json.loads(body)
        if stored["weights"] != self._weights:
            raise self._refusal("belongs to another matrix")
        job, _, vectors = stored["job"].partition(" with vectors of ")
        if job != self._job:
            raise self._refusal(f"holds {job}, but this run is {self._job}")
        self.width = int(vectors.removesuffix(" floats"))
        return stored["sums"]

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"the checkpoint file {str(self._path)!r} {cause}; name another file, or delete this "
            "one to start afresh"
        )


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
