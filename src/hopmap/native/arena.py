"""Memory for a benchmark: on huge pages, bound to a node, and asked afterwards where it really is."""

import contextlib
import ctypes
import mmap
import re

from hopmap.errors import UnavailableError
from hopmap.model import wording
from hopmap.model.unknown import Maybe, Unknown, Why
from hopmap.syscalls import memory

_HUGE_PAGE = 2 << 20
_SAMPLED_PAGES = 256


class Arena:
    """An anonymous mapping. Its pages are placed when pinned threads first write them."""

    def __init__(self, size_bytes: int, node: int | None) -> None:
        self.size_bytes = -(-size_bytes // _HUGE_PAGE) * _HUGE_PAGE
        self.unbound: str | None = None
        """Why the kernel refused to bind it, if it did. First touch then decides."""
        try:
            self._map = mmap.mmap(
                -1, self.size_bytes + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            )
        except (OSError, OverflowError):
            raise UnavailableError(
                f"cannot allocate {wording.size(size_bytes)}: check ulimit -v, or give a smaller --size"
            ) from None
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        self.address = start + -start % _HUGE_PAGE
        with contextlib.suppress(OSError):  # a kernel without transparent huge pages
            self._map.madvise(mmap.MADV_HUGEPAGE, self.address - start, self.size_bytes)
        if node is not None:
            try:
                memory.bind_range(self.address, self.size_bytes, [node])
            except OSError as error:
                self.unbound = error.strerror

    def close(self) -> None:
        self._map.close()

    def _smaps(self, file: str, pattern: str) -> str | None:
        try:
            with open(f"/proc/self/{file}", errors="replace") as stream:
                match = re.search(pattern, stream.read(), re.MULTILINE | re.DOTALL)
        except OSError:
            return None
        return match[1] if match else None

    def huge_page_share(self) -> Maybe[float]:
        """Return how much of what has been touched lies on huge pages."""
        entry = self._smaps("smaps", rf"^{self.address:x}-(.*?^AnonHugePages:\s+\d+)") or ""
        sizes = dict(re.findall(r"^(Rss|AnonHugePages):\s+(\d+)", entry, re.MULTILINE))
        if not int(sizes.get("Rss", 0)):
            return Unknown(Why.UNREPORTED, "/proc/self/smaps")
        return int(sizes["AnonHugePages"]) / int(sizes["Rss"])

    def page_nodes(self) -> Maybe[frozenset[int]]:
        """Return the nodes that its pages lie on. Containers forbid move_pages, but not numa_maps."""
        if line := self._smaps("numa_maps", rf"^{self.address:x} ([^\n]*)"):
            return frozenset(int(node) for node in re.findall(r"\bN(\d+)=", line))
        step = max(self.size_bytes // _SAMPLED_PAGES, mmap.PAGESIZE)
        try:
            found = memory.page_nodes(list(range(self.address, self.address + self.size_bytes, step)))
        except OSError as error:
            return Unknown(Why.DENIED, "move_pages", error.strerror or "")
        return frozenset(node for node in found if node is not None) or Unknown(Why.UNREPORTED, "move_pages")
