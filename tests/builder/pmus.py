"""The PMUs of made-up machines, as Linux's drivers describe them."""

from tests.builder.host import as_list

ROOT = "/sys/bus/event_source/devices"
_STEMS = ("rd_bytes", "wr_bytes", "total_bytes", "rd_req", "wr_req", "total_req", "rd_cum_outs")
LINK_EVENTS = {
    name: code for code, name in enumerate(f"{stem}_{end}" for stem in _STEMS for end in ("loc", "rem"))
}
# Those of the SCF's events that count bytes and read latency.
SCF_EVENTS = {
    "cmem_rd_data": 0x1A5, "cmem_rd_access": 0x1A6, "cmem_rd_outstanding": 0x1A7, "cmem_wr_total_bytes": 0x1DB,
    "gmem_rd_data": 0x16D, "gmem_rd_access": 0x16E, "gmem_rd_outstanding": 0x16F, "gmem_wr_total_bytes": 0x1A0,
    "remote_socket_rd_data": 0x1A2, "remote_socket_rd_access": 0x1A4, "remote_socket_rd_outstanding": 0x1A3,
    "remote_socket_wr_total_bytes": 0x1A1,
}  # fmt: skip


def add(tree, name, kind, cpus, formats, events=None):
    folder = f"/sys/devices/{name}"
    tree.put(folder, type=kind, cpumask=as_list(cpus))
    tree.put(f"{folder}/format", **formats)
    tree.put(f"{folder}/events", **events or {})
    tree.link(f"{ROOT}/{name}", folder)


def grace(machine, ports=True):
    """Five PMUs on each socket. Without `ports`, as before Linux 6.14."""
    machine.put("/sys/devices/soc0", soc_id="jep106:036b:0241")
    port = {"port": "config1:0-1"} if ports else {}
    kinds = {
        "scf": {}, "nvlink_c2c0": port, "nvlink_c2c1": port,
        "cnvlink": {"rem_socket": "config1:0-3"}, "pcie": {"root_port": "config1:0-9"},
    }  # fmt: skip
    for socket, cpus in machine.node_cpus.items():
        for n, (kind, filters) in enumerate(kinds.items() if cpus else ()):
            codes = (SCF_EVENTS if kind == "scf" else LINK_EVENTS) | {"cycles": 1 << 32}
            events = {name: f"event={code:#x}" for name, code in codes.items()}
            formats = {"event": "config:0-32"} | filters
            add(machine, f"nvidia_{kind}_pmu_{socket}", 4000 + 5 * socket + n, cpus[:1], formats, events)
    return machine
