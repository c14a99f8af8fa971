"""Opens a file by what it holds, whatever it is called."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from hopmap.errors import InputError
from hopmap.importers import xml
from hopmap.importers.decoding import decode, encoding
from hopmap.loading.streams import HEAD_BYTES, peek, read_text, read_up_to, reading, unpacked
from hopmap.model.node import Node
from hopmap.source import snapshot
from hopmap.source.interface import Source

_KINDS = "a snapshot, a folder or tar archive that holds sys/, or hwloc or NCCL XML"
_JSON = re.compile(r'^[ \t]*(?=\{\s*(?:"|$))', re.MULTILINE)
_RECORDING = re.compile(r'^\{\s*"format":\s*"hopmap-recording"', re.MULTILINE)


def open_file(name: str) -> Source | Node:
    with reading(name) as file:
        stream = unpacked(file, name)
        if _RECORDING.search(decode(stream.peek(HEAD_BYTES)[:HEAD_BYTES])):
            from hopmap.source.recording import Recording

            return Recording(name, lambda: _json_lines(name))
        head, stream = peek(stream)
        if not head:
            raise InputError(f"{name} is empty: expected {_KINDS}")
        if head[257:262] == b"ustar":
            from hopmap.source.archive import ArchiveSource

            return ArchiveSource(stream, name)
        if _JSON.search(text := decode(head)) and (snapshot.FORMAT in text or not xml.looks_like_xml(head)):
            return _read_snapshot(read_up_to(stream, snapshot.MAX_BYTES), name)
        if xml.looks_like_xml(head):
            return _read_xml(read_up_to(stream, xml.MAX_BYTES), name)
        raise InputError(f"cannot tell what {name} is: expected {_KINDS}")


def printed_document(name: str) -> str | None:
    """Return the command whose JSON a file holds, if it holds such."""
    with reading(name) as file:
        head = decode(unpacked(file, name).peek(HEAD_BYTES)[:HEAD_BYTES])
    match = re.search(r'"document"\s*:\s*"([a-z-]{1,20})"', head)
    return match[1] if match and _JSON.search(head) else None


def _json_lines(name: str) -> Iterator[str]:
    """Yield the lines that hold JSON. A file that ends early is no error: its writer may have been killed."""
    if not os.path.isfile(name):
        raise InputError(f"{name} is a pipe, and a recording is read twice: give the file itself")
    with reading(name) as file, suppress(EOFError):
        stream = unpacked(file, name)
        head = stream.peek(4)
        text = io.TextIOWrapper(stream, encoding(head) or "utf-8-sig", errors="replace")
        while line := text.readline(snapshot.MAX_BYTES):
            if line.lstrip().startswith("{"):
                yield line


def _read_snapshot(data: bytes, name: str) -> Source:
    if len(data) > snapshot.MAX_BYTES:
        raise InputError(
            f"{name} unpacks to more than the limit of {snapshot.MAX_BYTES >> 20} MiB for a snapshot"
        )
    return snapshot.Replay(snapshot.decode(_json_in(decode(data)), name))


def _json_in(text: str) -> str:
    start = _JSON.search(text)  # below a banner, perhaps
    return text[start.end() if start else 0 :].rstrip("\0\x1a")


def json_text(name: str, limit: int) -> str:
    """Return the JSON in a file, however it was packed or encoded."""
    return _json_in(read_text(name, limit)[0])


def _read_xml(data: bytes, name: str) -> Node:
    root = xml.parse_xml(data, name)
    if root.tag == "topology":
        from hopmap.importers.hwloc import read_hwloc

        return read_hwloc(root, name)
    if root.tag == "system":
        from hopmap.importers.nccl import read_nccl

        return read_nccl(root, name)
    raise InputError(f"{name} is XML, but no topology: its root element is <{root.tag[:40]}>")
