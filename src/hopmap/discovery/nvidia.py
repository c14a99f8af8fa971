"""NVIDIA GPUs, from the driver's folder in /proc."""

from msgspec.structs import replace

from hopmap.discovery.reader import Reader, natural
from hopmap.discovery.system import parse_fields
from hopmap.model.address import parse_address
from hopmap.model.draft import Draft
from hopmap.model.node import Gpu
from hopmap.model.pci_ids import NVIDIA
from hopmap.model.unknown import known

PROC = "/proc/driver/nvidia/gpus"


def _memory_node(text: str) -> int | None:
    node = parse_fields(text).get("Node", "")
    return None if node == "-1" else natural(node)


def read_gpus(reader: Reader, draft: Draft) -> None:
    for name in reader.names("NVIDIA GPUs", PROC, optional=True):
        if address := parse_address(name):
            gpu = draft.gpus.get(address) or Gpu(address, vendor_id=NVIDIA)
            # Only a GPU whose memory is a NUMA node (Grace Hopper, POWER9) has this file.
            node = reader.value(
                f"{address} memory node", f"{PROC}/{name}/numa_status", _memory_node, optional=True
            )
            draft.gpus[address] = replace(gpu, memory_numa=known(node))
