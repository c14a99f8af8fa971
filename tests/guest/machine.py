"""The emulated machine, as facts and as QEMU arguments. Everything in it is made up.

numa0  CPUs 0-7    1 GiB    a switch with GPUs 23:00.0 and 24:00.0 and NIC 25:00.0; SSD 26:00.0
numa1  CPUs 8-11   1 GiB    GPU 51:00.0; NIC 52:00.0
numa2  CPUs 12-15  none     GPU 81:00.0
numa3  no CPUs     512 MiB  GPU b1:00.0
"""

import struct

from tests.builder.smbios import memory_device

NODE_OF_SOCKET = (0, 0, 1, 2)
MEMORY_MIB = {0: 1024, 1: 1024, 3: 512}
DISTANCES = ((10, 21, 31, 41), (21, 10, 12, 17), (31, 12, 10, 28), (42, 17, 28, 10))  # 0-3 is asymmetric

# Emulated displays, and the vendor, device and class that the guest mounts over their own.
_H100, _MI210 = ("0x10de", "0x2330", "0x030200"), ("0x1002", "0x740f", "0x038000")
GPUS = {
    "0000:23:00.0": _H100,
    "0000:24:00.0": _H100,
    "0000:51:00.0": _MI210,
    "0000:81:00.0": _MI210,
    "0000:b1:00.0": _MI210,
}

# Both ends of the link on which errors are injected.
NOISY_PORT, NOISY_NIC = "0000:50:01.0", "0000:52:00.0"

# What a snapshot must not give away.
HOST = "canaryhost7"
UUID = "c4a91e57-3b6d-48f2-9d10-7e5ca8b3f264"
MACS = ("52:54:9c:a7:e3:1d", "52:54:b8:6f:d2:4e")
SERIALS = {
    "product": "SYSQ7K2M9X", "board": "BRDW4N8T3Z", "chassis": "CHSJ5V1R6P", "ssd": "SSDH3L9C7F",
    "module": "MEMX2B6G8D", "module tag": "TAGP9F4S1W",
}  # fmt: skip

# MiB and configured MT/s of modules rated 4800. On bare metal the slow one and the empty slot would be faults.
DIMMS = ((1024, 4800), (1024, 4800), (512, 4400), (0, 0))


def _dimms():
    """QEMU's own records give no width or type."""
    names = {"serial": SERIALS["module"], "asset": SERIALS["module tag"]}
    return (
        memory_device(0x1100 + n, f"CPU0_DIMM_{'ABCD'[n]}1", f"BANK {n}", mib, speed, 4800, **names)
        for n, (mib, speed) in enumerate(DIMMS)
    )


def _hmat():
    """Return the body of an ACPI HMAT. QEMU's own lists the memory-less node, so Linux drops all of it."""
    cpus, memories = (0, 1, 2), tuple(MEMORY_MIB)
    body = bytes(4)
    for initiator, memory in ((0, 0), (1, 1), (1, 3)):
        body += struct.pack("<HxxIHxxII20x", 0, 40, 1, initiator, memory)
    distances = [DISTANCES[cpu][memory] for cpu in cpus for memory in memories]
    latency_ns, gigabytes_per_s = [10 * d for d in distances], [2000 // d for d in distances]
    for kind, values in ((0, latency_ns), (3, gigabytes_per_s)):
        table = struct.pack("<6I9H", *cpus, *memories, *values)
        body += struct.pack("<HxxIBBxxII4xQ", 1, 32 + len(table), 0, kind, 3, 3, 1000) + table
    return body


def _numa():
    for node in range(len(DISTANCES)):
        if node in MEMORY_MIB:
            yield "-object", f"memory-backend-ram,id=ram{node},size={MEMORY_MIB[node]}M"
        yield "-numa", f"node,nodeid={node}" + (f",memdev=ram{node}" if node in MEMORY_MIB else "")
    for socket, node in enumerate(NODE_OF_SOCKET):
        yield "-numa", f"cpu,node-id={node},socket-id={socket}"
    for source, row in enumerate(DISTANCES):
        for target, distance in enumerate(row):
            yield "-numa", f"dist,src={source},dst={target},val={distance}"


def _devices():
    """Each names its bus: once there is an expander, QEMU would put the others there and refuse to start."""
    for node in range(len(DISTANCES)):
        yield f"pxb-pcie,id=root{node},bus=pcie.0,bus_nr={0x20 + 0x30 * node},numa_node={node}"
    # These are only maxima. Every link runs at 2.5 GT/s x1, which invites a false alarm.
    ports = ((0, "16", 16), (0, "8", 8), (1, "16", 16), (1, "2_5", 4), (2, "16", 16), (3, "16", 16))
    for n, (node, speed, width) in enumerate(ports):
        link = f"x-speed={speed},x-width={width}"
        yield f"pcie-root-port,id=port{n},bus=root{node},chassis={n + 1},slot={n},{link},io-reserve=0"
    yield "x3130-upstream,id=switch,bus=port0"
    for n in range(3):
        yield f"xio3130-downstream,id=down{n},bus=switch,chassis={20 + n},slot={10 + n}"
    for bus in ("down0", "down1", "port2", "port4", "port5"):
        yield f"bochs-display,bus={bus},romfile="
    yield f"e1000e,bus=down2,mac={MACS[0]},romfile="
    yield f"virtio-net-pci,bus=port3,mac={MACS[1]},aer=on,romfile="
    yield f"nvme,bus=port1,serial={SERIALS['ssd']}"
    yield "ati-vga,bus=pcie.0,romfile="  # AMD's vendor id on something that is no GPU


def arguments(scratch):
    (scratch / "hmat").write_bytes(_hmat())
    for n, record in enumerate(_dimms()):
        (scratch / f"dimm{n}").write_bytes(record)
    pairs = [
        ("-machine", "q35"),
        ("-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"),  # or the firmware keeps AER
        ("-device", "intel-iommu"),  # before every PCI device; with it, Linux turns ACS on
        ("-accel", "tcg,thread=single"),
        ("-cpu", "max,vendor=GenuineIntel,family=6,model=85,la57=off"),
        ("-smp", "16,sockets=4,cores=2,threads=2"),
        ("-m", f"{sum(MEMORY_MIB.values())}M"),
        *_numa(),
        ("-acpitable", f"sig=HMAT,rev=2,data={scratch}/hmat"),
        *(("-device", device) for device in _devices()),
        ("-smbios", f"type=1,manufacturer=Example,product=Guest4N,serial={SERIALS['product']},uuid={UUID}"),
        ("-smbios", f"type=2,manufacturer=Example,product=Board4N,serial={SERIALS['board']}"),
        ("-smbios", f"type=3,manufacturer=Example,serial={SERIALS['chassis']}"),
        *(("-smbios", f"file={scratch}/dimm{n}") for n in range(len(DIMMS))),
    ]
    return [word for pair in pairs for word in pair]
