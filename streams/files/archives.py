"""Decompression of .gz, .bz2, .xz and .zip files, within the limit on a file's size."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from streams.errors import InputError
from streams.sheet import check_bytes

_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SUFFIXES = (*_OPENERS, ".zip")
ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)
"""A damaged archive raises one of these, or `OSError`."""
_CHUNK_BYTES = 1 << 20
_DOCUMENTATION_FILE = re.compile(
    r"(?i)readme|licen[cs]e|(^|/)index$|\.(names|info|md|pdf|docx?|html)$"
)


def unpack(path: Path, *, preferred: Collection[str]) -> tuple[str, bytes]:
    """Return the suffix and the bytes of a file, or of the table inside it if it is compressed.

    In a zip archive, a file with a `preferred` suffix is chosen over any others.
    """
    check_bytes(path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in _OPENERS:
        name, data = path.stem, _read_within_limit(partial(_OPENERS[suffix], path))
    elif suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            member = _find_table(archive, path, preferred)
            check_bytes(member.file_size)
            name, data = member.filename, _read_within_limit(partial(archive.open, member))
    else:
        name, data = path.name, path.read_bytes()
    inner = PurePosixPath(name).suffix.lower()
    if inner in (*SUFFIXES, ".tar", ".tgz", ".7z", ".rar", ".zst", ".z"):
        raise InputError(
            f"{path} is or holds a {inner} archive, which Regret cannot open. Unpack it, and use "
            "the table inside."
        )
    return inner, data


def _read_within_limit(open_file: Callable[[], Any]) -> bytes:
    """Read all the bytes of a compressed file, or raise `InputError` if there are too many.

    A first pass only counts them, so that an oversized file is never held in memory.
    """
    size = 0
    with open_file() as file:
        while chunk := file.read(_CHUNK_BYTES):
            size += len(chunk)
            check_bytes(size)
    with open_file() as file:
        return bytes(file.read(size))


def _find_table(
    archive: zipfile.ZipFile, path: Path, preferred: Collection[str]
) -> zipfile.ZipInfo:
    """Return the one member of a zip archive that holds the table.

    Raise `InputError` if there is none, if there are several, or if it is encrypted.
    """

    def is_content(member: zipfile.ZipInfo) -> bool:
        parts = PurePosixPath(member.filename).parts
        is_hidden = any(part.startswith((".", "__MACOSX")) for part in parts)
        return bool(parts) and not member.is_dir() and not is_hidden

    members = list(filter(is_content, archive.infolist()))
    tables = [m for m in members if PurePosixPath(m.filename).suffix.lower() in preferred]
    candidates = tables or [m for m in members if not _DOCUMENTATION_FILE.search(m.filename)]
    if not candidates:
        raise InputError(f"{path} holds no table. Check that it is the right archive.")
    if len(candidates) > 1:
        names = ", ".join(repr(member.filename) for member in candidates[:10])
        raise InputError(
            f"{path} holds several files: {names}. Unpack it, and use the one that you want."
        )
    is_encrypted = candidates[0].flag_bits & 1
    if is_encrypted:
        raise InputError(f"{path} needs a password. Unpack it, and use the table inside.")
    return candidates[0]
