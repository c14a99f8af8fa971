"""Opens a file by what it holds, whatever it is called."""

import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from hopmap.errors import InputError
from hopmap.importers import xml
from hopmap.model.node import Node
from hopmap.source import snapshot
from hopmap.source.interface import Source

_HEAD_BYTES = 1 << 18  # a banner above an XML document may be this long
_KINDS = "a snapshot, a folder or tar archive that holds sys/, or hwloc or NCCL XML"
_JSON = re.compile(r'^[ \t]*(?=\{\s*(?:"|$))', re.MULTILINE)


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back. Pipes cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _peek(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    head = stream.read(_HEAD_BYTES)
    return head, io.BufferedReader(_Rejoined(head, stream))


def _decompressed(head: bytes, stream: IO[bytes], name: str) -> Any:
    if head.startswith(b"\x1f\x8b"):
        import gzip

        return gzip.GzipFile(fileobj=stream)
    if head.startswith(b"BZh"):
        import bz2

        return bz2.BZ2File(stream)
    if head.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(stream)
    if head.startswith((b"\x28\xb5\x2f\xfd", b"PK\x03\x04")):
        raise InputError(f"{name} is a zstd or zip archive: unpack it, or use tar with gzip, bzip2 or xz")
    return stream


@contextmanager
def _reading(name: str) -> Iterator[IO[bytes]]:
    try:
        with open(name, "rb") as file:
            yield file
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {name}: {error.strerror}") from None
        raise InputError(f"{name} is cut short or damaged ({error}): copy it again") from None


def open_file(name: str) -> Source | Node:
    with _reading(name) as file:
        head, stream = _peek(_decompressed(*_peek(file), name))
        if not head:
            raise InputError(f"{name} is empty: expected {_KINDS}")
        if head[257:262] == b"ustar":
            from hopmap.source.archive import ArchiveSource

            return ArchiveSource(stream, name)
        if _JSON.search(text := xml.decode(head)) and (
            snapshot.FORMAT in text or not xml.looks_like_xml(head)
        ):
            return _read_snapshot(_read_up_to(stream, snapshot.MAX_BYTES), name)
        if xml.looks_like_xml(head):
            return _read_xml(_read_up_to(stream, xml.MAX_BYTES), name)
        raise InputError(f"cannot tell what {name} is: expected {_KINDS}")


def _read_up_to(stream: IO[bytes], limit: int) -> bytes:
    """Read to the end or to just past a limit. One large read would reserve all of the limit first."""
    data = io.BytesIO()
    while data.tell() <= limit and data.write(stream.read(1 << 16)):
        pass
    return data.getvalue()


def _read_snapshot(data: bytes, name: str) -> Source:
    if len(data) > snapshot.MAX_BYTES:
        raise InputError(
            f"{name} unpacks to more than the limit of {snapshot.MAX_BYTES >> 20} MiB for a snapshot"
        )
    return snapshot.Replay(snapshot.decode(_json_in(data), name))


def _json_in(data: bytes) -> str:
    text = xml.decode(data)
    start = _JSON.search(text)  # below a banner, perhaps
    return text[start.end() if start else 0 :].rstrip("\0\x1a")


def json_text(name: str, limit: int) -> str:
    """Return the JSON in a file, however it was packed or encoded."""
    with _reading(name) as file:
        data = _read_up_to(_decompressed(*_peek(file), name), limit)
    if len(data) > limit:
        raise InputError(f"{name} is larger than the limit of {limit >> 20} MiB")
    return _json_in(data)


def _read_xml(data: bytes, name: str) -> Node:
    root = xml.parse_xml(data, name)
    if root.tag == "topology":
        from hopmap.importers.hwloc import read_hwloc

        return read_hwloc(root, name)
    if root.tag == "system":
        from hopmap.importers.nccl import read_nccl

        return read_nccl(root, name)
    raise InputError(f"{name} is XML, but no topology: its root element is <{root.tag[:40]}>")
