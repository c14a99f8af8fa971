"""Prints what ROCm SMI's C library and `import amdsmi` answer on this machine, in one shape."""

import ctypes
import json
import sys

import amdsmi

U32, U64 = ctypes.c_uint32, ctypes.c_uint64
library = ctypes.CDLL(sys.argv[1])
assert library.rsmi_init(U64(0)) == 0
amdsmi.amdsmi_init()
handles = amdsmi.amdsmi_get_processor_handles()

# ROCm SMI's function, its outputs, and ours. Statuses 1 and 2 mean the same in both.
OF_ONE = [
    ("dev_pci_id_get", [U64], "get_gpu_bdf_id"),
    ("topo_get_numa_node_number", [U32], "topo_get_numa_node_number"),
    ("topo_numa_affinity_get", [ctypes.c_int32], "get_gpu_topo_numa_affinity"),
    ("dev_pci_replay_counter_get", [U64], "get_gpu_pci_replay_counter"),
    ("dev_pci_throughput_get", [U64] * 3, "get_gpu_pci_throughput"),
    ("dev_xgmi_error_status", [U32], "gpu_xgmi_error_status"),
]
OF_TWO = [
    ("topo_get_link_weight", [U64], "topo_get_link_weight"),
    ("topo_get_link_type", [U64, U32], "topo_get_link_type"),
    ("minmax_bandwidth_get", [U64, U64], "get_minmax_bandwidth_between_processors"),
    ("is_P2P_accessible", [ctypes.c_bool], "is_P2P_accessible"),
]


def theirs(name, kinds, *indexes):
    outputs = [kind() for kind in kinds]
    status = getattr(library, f"rsmi_{name}")(*indexes, *map(ctypes.byref, outputs))
    return f"error {status}" if status else [output.value for output in outputs]


def ours(name, *indexes):
    try:
        answer = getattr(amdsmi, f"amdsmi_{name}")(*(handles[index] for index in indexes))
    except amdsmi.AmdSmiLibraryException as error:
        return f"error {error.err_code}"
    return list(answer.values()) if isinstance(answer, dict) else [answer]


every = range(len(handles))
calls = [(call, (a,)) for call in OF_ONE for a in every] + [
    (call, (a, b)) for call in OF_TWO for a in every for b in every
]
answers = {
    f"{name}{indexes}": (theirs(c_name, kinds, *indexes), ours(name, *indexes))
    for (c_name, kinds, name), indexes in calls
}
print(json.dumps(answers | {"count": (theirs("num_monitor_devices", [U32]), [len(handles)])}))
