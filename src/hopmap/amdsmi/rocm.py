"""The amdsmi topology API with the numbers, shapes and error codes of AMD's library (26.4), oddities included.

`python -m hopmap.amdsmi.rocm program.py` runs a program that was written for that library.
"""

from collections.abc import Callable
from ctypes import c_uint, c_void_p
from functools import partial
from typing import Any, NoReturn

from hopmap.amdsmi import _pairs
from hopmap.amdsmi._session import amdsmi_init, amdsmi_shut_down, current
from hopmap.amdsmi._shared import (
    NO_PEER,
    amdsmi_get_gpu_bdf_id,
    amdsmi_get_gpu_device_bdf,
    amdsmi_is_P2P_accessible,
    one,
    two,
)
from hopmap.amdsmi._specified import hive_id
from hopmap.amdsmi._types import (
    AmdSmiBdfFormatException,
    AmdSmiException,
    AmdSmiInitFlags,
    AmdSmiKeyException,
    AmdSmiLibraryException,
    AmdSmiLinkType,
    AmdSmiParameterException,
    AmdSmiRetryException,
    AmdSmiTimeoutException,
    AmdSmiXgmiStatus,
    is_empty,
    not_offered,
    sure,
    unsupported,
)
from hopmap.discovery import amd_counters, amdgpu
from hopmap.discovery.gpu_metrics import XGMI_PORTS, read_metrics
from hopmap.discovery.kfd import PCIE
from hopmap.discovery.reader import Reader
from hopmap.model.numbers import ALL_ONES
from hopmap.model.unknown import Maybe, T, Unknown, known
from hopmap.source.interface import error_code

__all__ = [
    "AmdSmiBdfFormatException",
    "AmdSmiException",
    "AmdSmiInitFlags",
    "AmdSmiKeyException",
    "AmdSmiLibraryException",
    "AmdSmiLinkType",
    "AmdSmiParameterException",
    "AmdSmiRetryException",
    "AmdSmiTimeoutException",
    "AmdSmiXgmiStatus",
    "amdsmi_get_gpu_bdf_id",
    "amdsmi_get_gpu_device_bdf",
    "amdsmi_get_gpu_pci_bandwidth",
    "amdsmi_get_gpu_pci_replay_counter",
    "amdsmi_get_gpu_pci_throughput",
    "amdsmi_get_gpu_topo_numa_affinity",
    "amdsmi_get_link_metrics",
    "amdsmi_get_link_topology_nearest",
    "amdsmi_get_minmax_bandwidth_between_processors",
    "amdsmi_get_processor_handles",
    "amdsmi_get_xgmi_info",
    "amdsmi_gpu_xgmi_error_status",
    "amdsmi_init",
    "amdsmi_is_P2P_accessible",
    "amdsmi_reset_gpu_xgmi_error",
    "amdsmi_shut_down",
    "amdsmi_topo_get_link_type",
    "amdsmi_topo_get_link_weight",
    "amdsmi_topo_get_numa_node_number",
    "amdsmi_topo_get_p2p_status",
    "processor_handle",
]

processor_handle = c_void_p

_LIST_LENGTH = 33
# What the library makes up where there is no pp_dpm_pcie. It ends at Gen4.
_MADE_UP_STATES = [(speed, width) for speed in (2.5, 5.0, 8.0, 16.0) for width in (1, 2, 4, 8, 12, 16)]
_NO_U32, _NO_U64 = ALL_ONES


def _read(handle: c_void_p, job: Callable[[Reader, str], Maybe[T]], deadline_s: float = 2.0) -> Maybe[T]:
    """Read as the library does: through the render node, of which only the first partition's has the files."""
    session, processor = one(handle)
    if processor.partition.index:
        raise unsupported("only a GPU's first partition answers this; hopmap.amdsmi answers for all")
    return session.read(processor.gpu, job, deadline_s)


def amdsmi_get_processor_handles() -> list[c_void_p]:
    """Return one plain pointer for each partition. Compare their `.value`."""
    return [c_void_p(handle) for handle in current().processors]


def amdsmi_topo_get_numa_node_number(processor_handle: c_void_p) -> int:
    """Return KFD's number for the CPU node that the GPU is linked to."""
    session, processor = one(processor_handle)
    return _pairs.host_link(session, processor).to if processor.kfd else sure(processor.gpu.numa)


def amdsmi_get_gpu_topo_numa_affinity(processor_handle: c_void_p) -> int:
    """Return the PCI device's `numa_node`, which may be -1."""
    return sure(_read(processor_handle, lambda reader, folder: reader.peek(f"{folder}/numa_node", int)))


def amdsmi_topo_get_link_weight(processor_handle_src: c_void_p, processor_handle_dst: c_void_p) -> int:
    """Return the link's weight. A GPU's way to itself goes through its CPU, and weighs 40."""
    return _pairs.way(*two(processor_handle_src, processor_handle_dst))[0]


def amdsmi_topo_get_link_type(
    processor_handle_src: c_void_p, processor_handle_dst: c_void_p
) -> dict[str, int]:
    """Return `hops` and `type`."""
    hops, kind = _pairs.hops_and_type(*two(processor_handle_src, processor_handle_dst))
    return {"hops": hops, "type": int(kind)}


def amdsmi_get_minmax_bandwidth_between_processors(
    processor_handle_src: c_void_p, processor_handle_dst: c_void_p
) -> dict[str, int]:
    """Return KFD's figures for an XGMI pair, in MB/s."""
    _, a, b = two(processor_handle_src, processor_handle_dst)
    _pairs.require_two(a, b)
    link = _pairs.xgmi_link(a, b)
    if link is None:
        raise unsupported("the GPUs are not linked by XGMI")
    return {"min_bandwidth": link.min_bandwidth, "max_bandwidth": link.max_bandwidth}


def amdsmi_topo_get_p2p_status(
    processor_handle_src: c_void_p, processor_handle_dst: c_void_p
) -> dict[str, Any]:
    """Return `type` as a `ctypes.c_uint`, and `cap` as 0, 1, or 255 for unknown."""
    kind, able = _pairs.peer_status(*two(processor_handle_src, processor_handle_dst)[1:])
    return {"type": c_uint(kind), "cap": able}


def amdsmi_get_link_topology_nearest(
    processor_handle: c_void_p, link_type: AmdSmiLinkType
) -> dict[str, list[int]]:
    """Return `processor_list` as plain ints, which need wrapping in `ctypes.c_void_p` before use."""
    return {"processor_list": _pairs.nearest(*one(processor_handle), link_type)}


def amdsmi_get_xgmi_info(processor_handle: c_void_p) -> dict[str, int]:
    """Return the hive's id. The library leaves the other three at 0."""
    return {
        "xgmi_lanes": 0,
        "xgmi_hive_id": hive_id(one(processor_handle)[1].gpu),
        "xgmi_node_id": 0,
        "index": 0,
    }


def amdsmi_get_link_metrics(processor_handle: c_void_p) -> dict[str, Any]:
    """Return eight `links` by port: `max_bandwidth` in Gb/s, `read` and `write` in KB since boot, all ones if unknown."""
    table = sure(_read(processor_handle, read_metrics))
    # The library takes a peer from the first hive that has a member of its number, which can be the wrong hive.
    hives = [folder for gpu in current().node.gpus if (folder := known(current().folder(gpu)))]
    peers = known(_read(processor_handle, partial(amd_counters.read_xgmi_ports, hives=hives))) or {}

    def value(name: str, index: int, otherwise: int) -> int:
        found = table.value(name, index)
        return otherwise if isinstance(found, Unknown) else found

    speed, width = value("xgmi_link_speed", 0, _NO_U32), value("xgmi_link_width", 0, _NO_U32)
    links = [
        {
            "bdf": known(peers.get(port)) or NO_PEER,
            "bit_rate": speed,
            "max_bandwidth": _NO_U32 if _NO_U32 in (speed, width) else speed * width,
            "link_type": int(_pairs.LINK_XGMI),
            "read": value("xgmi_read_data_acc", port, _NO_U64),
            "write": value("xgmi_write_data_acc", port, _NO_U64),
        }
        for port in range(XGMI_PORTS)
    ]
    return {"num_links": len(peers), "links": links}


def _made_up_state(handle: c_void_p) -> int:
    if _pairs.host_link(*one(handle)).type != PCIE:
        raise unsupported("the GPU's link to its CPU is not PCIe")
    table = sure(_read(handle, read_metrics))
    state = sure(table.value("pcie_link_speed")) / 10, sure(table.value("pcie_link_width"))
    if state not in _MADE_UP_STATES:
        raise unsupported(
            f"AMD's library has no entry for {state[0]:g} GT/s x{state[1]}; its table ends at Gen4 x16"
        )
    return _MADE_UP_STATES.index(state)


def amdsmi_get_gpu_pci_bandwidth(processor_handle: c_void_p) -> dict[str, Any]:
    """Return `transfer_rate` and `lanes`, with both lists padded to 33."""
    states, position = known(_read(processor_handle, amdgpu.read_pcie_levels)) or ((), None)
    if position is None:
        states, position = tuple(_MADE_UP_STATES), _made_up_state(processor_handle)
    padding = [0] * (_LIST_LENGTH - len(states))
    frequency = [round(speed * 1e9) for speed, _ in states] + padding
    rates = {"num_supported": len(states), "current": position, "frequency": frequency}
    return {"transfer_rate": rates, "lanes": [width for _, width in states] + padding}


def amdsmi_get_gpu_pci_throughput(processor_handle: c_void_p) -> dict[str, int]:
    """Count packets for one second. `sent` is what the kernel calls received, and the other way round."""
    counts = _read(processor_handle, amd_counters.read_pcie_packets, deadline_s=4)
    # The library does not notice a read that fails.
    failed = is_empty(counts) or (isinstance(counts, Unknown) and error_code(counts) == "ENODATA")
    return dict(zip(("sent", "received", "max_pkt_sz"), (0, 0, 0) if failed else sure(counts), strict=True))


def amdsmi_get_gpu_pci_replay_counter(processor_handle: c_void_p) -> int:
    """Return `pcie_replay_count`, which is always 0 on an MI300."""
    return sure(_read(processor_handle, amd_counters.read_replays))


def amdsmi_gpu_xgmi_error_status(processor_handle: c_void_p) -> int:
    """Return 0, 1 or 2 as a plain int, and clear it."""
    return sure(_read(processor_handle, amd_counters.take_xgmi_error))


def amdsmi_reset_gpu_xgmi_error(processor_handle: c_void_p) -> None:
    """Clear the XGMI status, by reading it."""
    amdsmi_gpu_xgmi_error_status(processor_handle)


def __getattr__(name: str) -> NoReturn:
    raise not_offered(name)


if __name__ == "__main__":
    from hopmap.amdsmi._runner import run_program

    run_program("hopmap.amdsmi.rocm")
