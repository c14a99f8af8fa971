"""AMD's amdsmi topology API as its specification describes it, with no ROCm installed.

    from hopmap import amdsmi

It reads this machine, or the saved node in HOPMAP_INPUT. `python -m hopmap.amdsmi program.py` runs a program
that says `import amdsmi`. For the numbers and errors of AMD's own library, see `hopmap.amdsmi.rocm`.
"""

from typing import NoReturn

from hopmap.amdsmi._session import amdsmi_init, amdsmi_shut_down
from hopmap.amdsmi._shared import amdsmi_get_gpu_bdf_id, amdsmi_get_gpu_device_bdf, amdsmi_is_P2P_accessible
from hopmap.amdsmi._specified import (
    amdsmi_get_gpu_pci_bandwidth,
    amdsmi_get_gpu_pci_replay_counter,
    amdsmi_get_gpu_pci_throughput,
    amdsmi_get_gpu_topo_numa_affinity,
    amdsmi_get_link_metrics,
    amdsmi_get_link_topology_nearest,
    amdsmi_get_minmax_bandwidth_between_processors,
    amdsmi_get_processor_handles,
    amdsmi_get_xgmi_info,
    amdsmi_gpu_xgmi_error_status,
    amdsmi_reset_gpu_xgmi_error,
    amdsmi_topo_get_link_type,
    amdsmi_topo_get_link_weight,
    amdsmi_topo_get_numa_node_number,
    amdsmi_topo_get_p2p_status,
)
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
    not_offered,
    processor_handle,
)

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


def __getattr__(name: str) -> NoReturn:
    raise not_offered(name)
