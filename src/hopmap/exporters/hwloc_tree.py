"""hwloc XML: the tree of CPU and memory objects, which hwloc nests by their CPU sets."""

from collections.abc import Iterable, Mapping
from itertools import count
from xml.etree.ElementTree import Element

from hopmap.errors import InputError
from hopmap.exporters.markup import add, mask_words
from hopmap.model.cpusets import format_list
from hopmap.model.node import Cpus, MemoryKind, Node, Numa
from hopmap.model.unknown import Unknown, known

_CACHE_TYPES = {"unified": 0, "data": 1, "instruction": 2}
_SUBTYPES = {
    MemoryKind.HBM: "HBM",
    MemoryKind.GPU: "GPUMemory",
    MemoryKind.NVM: "NVM",
    MemoryKind.CXL: "CXL-DRAM",
}
_Level = tuple[str, Cpus, dict[str, object]]


def bitmap(members: Iterable[int]) -> str:
    return ",".join(f"0x{word}" for word in mask_words(members))


def add_infos(element: Element, infos: Mapping[str, object]) -> None:
    """Append the pairs whose values are known."""
    for name, value in infos.items():
        if value is not None and not isinstance(value, Unknown):
            add(element, "info", name=name, value=value)


class Tree:
    """`machine` is the top object, and `numa` the object of each NUMA node."""

    def __init__(self, node: Node, root: Element, infos: Mapping[str, object]) -> None:
        self._node, self._numbers = node, count(1)
        self.cpus = known(node.cpus) or frozenset(c for numa in node.numa for c in known(numa.cpus) or ())
        if not self.cpus or not node.numa or any(isinstance(numa.cpus, Unknown) for numa in node.numa):
            raise InputError(
                "hwloc XML needs the CPUs of every NUMA node, and this input does not list them: "
                "export from the live node or a snapshot, or use --json"
            )
        self.machine = self.add(root, "Machine", os_index=0)
        add_infos(self.machine, infos)
        self._sets = {self.machine: self.cpus}
        self._holders: dict[Cpus, Element] = {}
        self._nest()
        self._memory: dict[Element, set[int]] = {}
        self.numa = {numa.index: self._add_numa(numa) for numa in node.numa}
        self._mark(self.machine, set())

    def add(self, parent: Element, kind: str, /, **attributes: object) -> Element:
        return add(parent, "object", type=kind, **attributes, gp_index=next(self._numbers))

    def holder(self, cpus: Cpus | None) -> Element:
        """Return the highest object with just these CPUs, or else the machine."""
        return self._holders.get((cpus or frozenset()) & self.cpus, self.machine)

    def _levels(self) -> list[_Level]:
        """Return the objects. Of those with the same CPUs, the first is the outermost."""
        node = self._node
        levels: list[_Level] = [("Package", p.cpus, {"os_index": p.index}) for p in node.packages]
        near = [known(numa.cpus) for numa in node.numa]
        near += [known(item.locality.cpus) for items in (node.gpus, node.nics) for item in items]
        plain = {self.cpus, *(package.cpus for package in node.packages)}
        groups = dict.fromkeys(cpus & self.cpus for cpus in near if cpus)
        levels += [("Group", cpus, {"kind": 1001, "subkind": 0}) for cpus in groups if cpus not in plain]
        for cache in sorted(node.caches, key=lambda cache: (-cache.level, cache.kind == "instruction")):
            code = cache.kind == "instruction"
            if 1 <= cache.level <= (3 if code else 5):
                facts = {
                    "cache_size": cache.size_bytes,
                    "depth": cache.level,
                    "cache_type": _CACHE_TYPES.get(cache.kind),
                }
                levels.append((f"L{cache.level}{'i' * code}Cache", cache.cpus, dict(facts)))
        levels += [("Core", core.cpus, {}) for core in node.cores]
        levels += [("PU", frozenset({cpu}), {"os_index": cpu}) for cpu in self.cpus]
        return [(kind, cpus & self.cpus, facts) for kind, cpus, facts in levels if cpus & self.cpus]

    def _nest(self) -> None:
        deepest = dict.fromkeys(self.cpus, self.machine)
        for kind, cpus, facts in sorted(self._levels(), key=lambda level: -len(level[1])):
            parents = {deepest[cpu] for cpu in cpus}
            if len(parents) > 1:
                raise InputError(
                    f"hwloc XML is a tree, but a {kind} of CPUs {format_list(cpus)} overlaps another object: "
                    "use --json, or a snapshot"
                )
            element = self.add(parents.pop(), kind, **facts)
            self._sets[element] = cpus
            deepest.update(dict.fromkeys(cpus, element))
            if cpus != self.cpus or kind == "Package":
                self._holders.setdefault(cpus, element)
        for element in self._sets:
            element[:] = sorted(element, key=lambda child: min(self._sets.get(child, (-1,))))

    def _add_numa(self, numa: Numa) -> Element:
        cpus = (known(numa.cpus) or frozenset()) & self.cpus
        holder = self.holder(cpus)
        if not cpus:
            holder = self.add(self.machine, "Group", kind=1001, subkind=0)
            self._sets[holder] = cpus
        kind = known(numa.kind)
        element = self.add(
            holder, "NUMANode", subtype=kind and _SUBTYPES.get(kind), os_index=numa.index, local_memory=numa.size_bytes
        )  # fmt: skip
        _set_masks(element, cpus, {numa.index})
        owner = next((gpu.address for gpu in self._node.gpus if gpu.memory_numa == numa.index), None)
        unsized = "size" if isinstance(numa.size_bytes, Unknown) else None
        add_infos(element, {"PCIBusID": owner if kind == MemoryKind.GPU else None, "hopmapUnknown": unsized})
        holder.remove(element)
        place = len(holder.findall("info")) + len(self._memory.setdefault(holder, set()))
        holder.insert(place, element)
        self._memory[holder].add(numa.index)
        return element

    def _mark(self, element: Element, above: set[int]) -> set[int]:
        """Give each object its masks. Its nodes are those above it, at it and below it."""
        own = self._memory.get(element, set())
        below = own.union(*(self._mark(child, above | own) for child in element if child in self._sets))
        _set_masks(element, self._sets[element], above | below)
        return below


def _set_masks(element: Element, cpus: Cpus, nodes: set[int]) -> None:
    for name, mask in (("cpuset", bitmap(cpus)), ("nodeset", bitmap(nodes))):
        element.set(name, mask)
        element.set(f"complete_{name}", mask)  # lstopo 2.9 crashes without them
