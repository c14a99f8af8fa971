"""What a benchmark may use of this machine: its CPUs, its memory nodes, and how much memory."""

import os
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from hopmap.discovery.cgroup import memory_limits
from hopmap.discovery.numa import ROOT, parse_meminfo
from hopmap.discovery.reader import Reader
from hopmap.errors import InputError, UnavailableError
from hopmap.model import wording
from hopmap.model.locality import nearest
from hopmap.model.node import MemoryKind, Node
from hopmap.model.numbers import natural
from hopmap.model.unknown import Unknown, first_known, known
from hopmap.source.live import LiveSource

_USABLE_SHARE = 0.9  # of free memory; the rest is for page tables and everyone else


def _deal(groups: Iterable[Sequence[int]]) -> list[int]:
    """Take one from each group in turn."""
    return [cpu for row in zip_longest(*groups) for cpu in row if cpu is not None]


class Host:
    """The live node, cut down to this process's affinity mask and cgroup."""

    def __init__(self, node: Node) -> None:
        if node.origin.format != "live":
            raise InputError("a benchmark measures this machine, not a saved one: drop -i and HOPMAP_INPUT")
        self.node = node
        self._reader = Reader(LiveSource())
        self.allowed = frozenset(os.sched_getaffinity(0))
        self._node_of = {c: n.index for n in node.numa if n.has_cpus for c in known(n.cpus) or ()}
        mems = known(node.allowed.numa)
        self.memory_nodes = [n for n in node.numa if n.size_bytes != 0 and (mems is None or n.index in mems)]
        threads = [sorted(core.cpus & self.allowed) for core in node.cores]
        threads += [[cpu] for cpu in self.allowed.difference(*threads)]
        self.cores = self._spread({own[0] for own in threads if own})
        """One CPU of each core, spread over NUMA nodes and then over last-level caches."""
        self.cpus = self.cores + self._spread(self.allowed.difference(self.cores))

    def _spread(self, cpus: Iterable[int]) -> list[int]:
        top = max((cache.level for cache in self.node.caches), default=0)
        cache_of = {
            c: n for n, cache in enumerate(self.node.caches) if cache.level == top for c in cache.cpus
        }
        groups: dict[int | None, dict[int | None, list[int]]] = {}
        for cpu in sorted(cpus):
            groups.setdefault(self._node_of.get(cpu), {}).setdefault(cache_of.get(cpu), []).append(cpu)
        return _deal(_deal(caches.values()) for caches in groups.values())

    def nodes_of(self, cpus: Iterable[int]) -> list[int]:
        return sorted({self._node_of[cpu] for cpu in cpus if cpu in self._node_of})

    def on_node(self, cpus: Iterable[int], index: int) -> list[int]:
        return [cpu for cpu in cpus if self._node_of.get(cpu) == index]

    def host_memory_nodes(self) -> list[int]:
        """Return the usable memory nodes, less GPU memory: touching that would take it from the GPU."""
        return [numa.index for numa in self.memory_nodes if numa.kind != MemoryKind.GPU]

    def local_memory(self, cpu: int) -> int | None:
        """Return the usable memory node nearest to a CPU, if the nodes are known."""
        home = next((numa for numa in self.node.numa if numa.index == self._node_of.get(cpu)), None)
        choices = [numa for numa in self.memory_nodes if numa.kind != MemoryKind.GPU]
        near = home and choices and (home if home in choices else nearest(home, choices))
        return near.index if near else None

    def cache_bytes(self, cpus: Sequence[int]) -> dict[int, int]:
        """Return the data cache that some CPUs have between them, by level."""
        sizes: dict[int, int] = {}
        for cache in self.node.caches:
            if cache.kind != "instruction" and not cache.cpus.isdisjoint(cpus):
                sizes[cache.level] = sizes.get(cache.level, 0) + (known(cache.size_bytes) or 0)
        return {level: size for level, size in sorted(sizes.items()) if size}

    def fits_in(self, cpus: Sequence[int], size_bytes: int) -> str | None:
        """Name the first cache level that holds a working set; `memory` if it is far beyond them all."""
        caches = self.cache_bytes(cpus)
        level = next((f"L{level}" for level, size in caches.items() if size_bytes <= size), None)
        return level or ("memory" if caches and size_bytes >= 4 * max(caches.values()) else None)

    def free_bytes(self, index: int | None = None) -> tuple[int, str]:
        """Return how much can be allocated (on one node) without swapping or being killed, and what says so."""
        limits = [(1 << 62, "nothing")]
        if info := known(self._reader.peek("/proc/meminfo", parse_meminfo)):
            limits.append((info.get("MemAvailable", info.get("MemFree", 0)), "the machine's free memory"))
        if index is not None and (
            info := known(self._reader.peek(f"{ROOT}/node{index}/meminfo", parse_meminfo))
        ):
            reclaimable = info.get("Inactive(file)", 0) + info.get("Active(file)", 0)
            # A balloon driver or memory hot-plug can leave the only node's figures behind the machine's.
            if len(self.node.numa) > 1:
                limits.append((info.get("MemFree", 0) + reclaimable, f"the free memory of numa{index}"))
        for folder, limit in memory_limits(self._reader):
            if not isinstance(limit, Unknown):
                limits.append((limit - self._used(folder), "the cgroup's memory limit"))
        free, what = min(limits)
        return max(0, int(free * _USABLE_SHARE)), what

    def _used(self, folder: str) -> int:
        """Return what a cgroup uses, less the page cache that the kernel would drop first."""
        files = ("memory.current", "memory.usage_in_bytes")
        used = known(first_known(*(self._reader.peek(f"{folder}/{file}", natural) for file in files))) or 0
        words = known(self._reader.peek(f"{folder}/memory.stat", str.split)) or []
        stat = dict(zip(words[::2], words[1::2], strict=False))
        cache = sum(
            int(stat.get(f"total_{key}", stat.get(key, 0))) for key in ("inactive_file", "active_file")
        )
        return max(0, used - cache)

    def require(self, size_bytes: int, index: int | None = None) -> None:
        """Refuse an allocation that does not fit."""
        free, what = self.free_bytes(index)
        if size_bytes > free:
            raise UnavailableError(
                f"{wording.size(size_bytes)} does not fit: {what} leaves room for {wording.size(free)}; "
                "give a smaller --size"
            )

    def default_size(self, cpus: Sequence[int], caches: int, floor: int) -> int:
        """Return a size of so many times the last-level cache, or half of what is free if that is less."""
        wanted = max(floor, caches * max(self.cache_bytes(cpus).values(), default=0))
        nodes = {self.local_memory(cpu) for cpu in cpus}
        return min(wanted, *(self.free_bytes(index)[0] // 2 for index in nodes))
