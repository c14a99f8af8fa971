"""Reads a saved `perf stat` output from a file or standard input."""

import lzma
import sys
import zlib
from typing import IO

from hopmap.errors import InputError
from hopmap.importers import perf_stat, xml
from hopmap.loading.files import _decompressed, _peek, _read_up_to, _reading
from hopmap.model.perf_log import PerfLog

MAX_BYTES = 64 << 20


def read_perf_log(path: str) -> PerfLog:
    """`-` is standard input. The text may be in any usual encoding, and packed with gzip, bzip2 or xz."""
    if path != "-":
        with _reading(path) as file:
            return _read(file, path)
    if sys.stdin is None:
        raise InputError("standard input is closed: name a file")
    try:
        return _read(sys.stdin.buffer, "standard input")
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        raise InputError(f"cannot read standard input: {error}") from None


def _read(stream: IO[bytes], name: str) -> PerfLog:
    data = _read_up_to(_decompressed(*_peek(stream), name), MAX_BYTES)
    if len(data) > MAX_BYTES:
        raise InputError(
            f"{name} is larger than the limit of {MAX_BYTES >> 20} MiB: keep perf's lines only, or a part of them"
        )
    return perf_stat.parse(xml.decode(data), name)
