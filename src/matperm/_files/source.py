"""A file's bytes and text, within the limits on size."""

import contextlib
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO

from matperm._errors import WeightsError

MAX_BYTES = 2**30
# Under a second's work for zlib, so that a file which expands without end fails at once.
MAX_UNPACKED_BYTES = 2**28
MAX_TEXT_LINES = 50_000_000
# Most files then come in one piece, and are not copied.
_PIECE_BYTES = 2**26

# What Windows and spreadsheets save. On a few labels a rarer encoding would often win by chance.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp932", "cp949", "gb18030"),
)
_TOO_PACKED = (
    f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB; "
    "unpack it first, or save it as .npy"
)


def suffix_of(path: PurePath) -> str:
    """The suffix that names the format, behind any ``.gz``."""
    return PurePath(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(stream: IO[bytes]) -> bytes:
    """All of a stream, unpacked if it is gzipped."""
    too_long = f"it is larger than the limit of {MAX_BYTES >> 30} GiB; load it in Python instead"
    data = _read_at_most(stream, MAX_BYTES, too_long)
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return _read_at_most(gzip.open(io.BytesIO(data)), MAX_UNPACKED_BYTES, _TOO_PACKED)  # type: ignore[arg-type]
    except (OSError, EOFError, zlib.error) as error:
        raise WeightsError(f"the gzip file is damaged or cut short ({error})") from None


def _read_at_most(stream: IO[bytes], limit: int, complaint: str) -> bytes:
    pieces = []
    while piece := stream.read(_PIECE_BYTES):
        pieces.append(piece)
        limit -= len(piece)
        if limit < 0:
            raise WeightsError(complaint)
    return b"".join(pieces)


@contextlib.contextmanager
def open_archive(data: bytes) -> Iterator[zipfile.ZipFile]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in archive.infolist()) > max(MAX_UNPACKED_BYTES, len(data)):
            raise WeightsError(_TOO_PACKED)
        yield archive
    except WeightsError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise WeightsError(f"the archive is damaged or cut short ({error})") from None


def decode(data: bytes, encoding: str | None) -> str:
    """Text whose lines end in a line feed."""
    import chardet

    examined = 4096 if data.isascii() else len(data)  # A long file's one accent may come last.
    encoding = (
        encoding
        or (chardet.detect(data, max_bytes=examined, include_encodings=_ENCODINGS)["encoding"])
    )
    if encoding is None:
        raise WeightsError(
            "it is neither text nor an .xlsx, .npy or .npz file; "
            'if it is text, name its encoding, as in encoding="utf-8"'
        )
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise WeightsError(f'{error}; name the right one, as in encoding="cp1252"') from None
    if len(text) > MAX_TEXT_LINES and text.count("\n") > MAX_TEXT_LINES:
        raise WeightsError(f"it has more than the limit of {MAX_TEXT_LINES:,} lines")
    return text
