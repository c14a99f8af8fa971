"""Reads a machine through a `Source`. One module per kernel interface."""

from hopmap.discovery import amd, cgroup, cpu, kfd, nic, numa, nvidia, pci, system
from hopmap.discovery.reader import Reader
from hopmap.model.assemble import add_pci_devices, assemble
from hopmap.model.draft import Draft
from hopmap.model.node import Node
from hopmap.model.unknown import Maybe
from hopmap.source.interface import Source


def discover(source: Source, brief: bool = False) -> Node:
    """Map a machine. What cannot be read becomes a gap; it never stops the rest.

    A `brief` map lacks the driver's reports on pairs of partitions, which no plan needs.
    """
    return discover_with_kfd(source, brief)[0]


def discover_with_kfd(source: Source, brief: bool = False) -> tuple[Node, Maybe[kfd.Topology]]:
    """Also return KFD's own view, in whose terms amdsmi answers."""
    draft = Draft(source.origin)
    reader = Reader(source, draft.gaps)
    cpuinfo = system.read_cpuinfo(reader)
    draft.system = system.read_system(reader, cpuinfo)
    cpu.read_cpus(reader, draft, cpuinfo)
    topology = kfd.read_topology(reader, brief)
    numa.read_nodes(reader, draft, topology)
    draft.allowed = cgroup.read_view(reader, draft)
    pci.read_devices(reader, draft)
    add_pci_devices(draft)
    nic.read_nics(reader, draft)
    amd.read_gpus(reader, draft, topology)
    nvidia.read_gpus(reader, draft)
    return assemble(draft), topology
