"""A saved tree in a tar archive, read into memory and never unpacked to disk."""

import errno
import posixpath
import tarfile
from typing import IO, Any, Self

from hopmap.errors import InputError
from hopmap.model.unknown import Maybe
from hopmap.source.folder import choose_root, tree_origin
from hopmap.source.interface import MAX_FILE_BYTES, Source, failure
from hopmap.source.rooted import Resolver

MAX_UNPACKED_BYTES = 512 << 20
_MAX_ENTRIES = 500_000
MAX_DEPTH = 64


class _StrictEntry(tarfile.TarInfo):
    """tarfile takes a cut or garbled header for the end of the archive. This one does not."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


class _Limited:
    """Counts what is unpacked, including tar's own headers."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name, self._total = stream, name, 0

    def admit(self, size: int) -> None:
        if self._total + size > MAX_UNPACKED_BYTES:
            raise InputError(f"{self._name} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB")

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.admit(len(data))
        self._total += len(data)
        return data


class ArchiveSource(Source):
    """Reads an uncompressed tar stream that holds sys/, at its top or one folder down."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._name = name
        self._files: dict[str, bytes | None] = {}  # None: too large to be a file that is ever read
        self._links: dict[str, str] = {}
        self._folders: dict[str, set[str]] = {"": set()}
        limited: Any = _Limited(stream, name)
        try:
            with tarfile.open(fileobj=limited, mode="r|", tarinfo=_StrictEntry) as archive:
                for number, entry in enumerate(archive):
                    if number == _MAX_ENTRIES:
                        raise InputError(f"{name} has more than the limit of {_MAX_ENTRIES:,} entries")
                    limited.admit(entry.size)
                    self._add(archive, entry)
        except (tarfile.TarError, RecursionError, ValueError) as error:
            raise InputError(f"{name} is a cut or damaged tar archive ({error}): copy it again") from None
        while limited.read(1 << 20):  # a compressor checks its checksum only at the end
            pass
        holders = [f"/{top}" for top in self._folders[""] if f"/{top}/sys" in self._folders]
        self._root = "" if "/sys" in self._folders else choose_root(name, holders)
        self._refuse_outside_links()
        self._resolver = Resolver(lambda path: self._links.get(self._root + path))
        self.origin = tree_origin("archive", self)

    def _path(self, name: str) -> str:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in parts:
            raise InputError(f"{self._name} has an entry outside itself: {name[:80]}")
        if len(parts) > MAX_DEPTH:
            raise InputError(f"{self._name} nests folders deeper than the limit of {MAX_DEPTH}")
        return "".join(f"/{part}" for part in parts)

    def _add(self, archive: tarfile.TarFile, entry: tarfile.TarInfo) -> None:
        path = self._path(entry.name)
        if entry.isdir():
            self._folders.setdefault(path, set())
        elif entry.issym():
            self._links[path] = entry.linkname
        elif entry.islnk():
            target = self._path(entry.linkname)
            if target in self._links:
                self._links[path] = self._links[target]
            elif target in self._files:
                self._files[path] = self._files[target]
            else:
                raise InputError(f"{self._name} links outside itself: {entry.name[:80]} -> {target[:80]}")
        elif entry.isfile():
            content = archive.extractfile(entry) if entry.size <= MAX_FILE_BYTES else None
            self._files[path] = content.read() if content else None
        while path:
            path, _, leaf = path.rpartition("/")
            siblings = self._folders.setdefault(path, set())
            if leaf in siblings:
                break
            siblings.add(leaf)

    def _refuse_outside_links(self) -> None:
        for path, target in self._links.items():
            inner = path.removeprefix(self._root)
            # A process's own folder links to its program and its files. Those are never followed.
            if not inner.startswith(("/sys/", "/proc/")) or (inner[1] == "p" and inner.count("/") > 2):
                continue
            end = posixpath.normpath(posixpath.join(posixpath.dirname(inner)[1:], target))
            if end.startswith("..") or (end.startswith("/") and not end.startswith(("/sys/", "/proc/"))):
                raise InputError(f"{self._name} links outside itself: {inner[:80]} -> {target[:80]}")

    def _full(self, resolved: str | None) -> str:
        return "?" if resolved is None else self._root + resolved

    def read(self, path: str, offset: int = 0, size: int | None = None) -> Maybe[bytes]:
        full = self._full(self._resolver.file(path))
        if full not in self._files:
            return failure(errno.EISDIR if full in self._folders else errno.ENOENT, path)
        data = self._files[full]
        if data is None:
            return failure(errno.EFBIG, path)
        return data[offset : None if size is None else offset + size]

    def list(self, path: str) -> Maybe[tuple[str, ...]]:
        names = self._folders.get(self._full(self._resolver.folder(path)))
        return failure(errno.ENOENT, path) if names is None else tuple(sorted(names))

    def readlink(self, path: str) -> Maybe[str]:
        full = self._full(self._resolver.entry(path))
        if full in self._links:
            return self._links[full]
        return failure(errno.EINVAL if full in self._files or full in self._folders else errno.ENOENT, path)
