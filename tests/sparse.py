"""Trees on disk with only the files that a report names, as somebody would write them by hand."""

import struct

PCI, NODE = "sys/bus/pci/devices", "sys/devices/system/node"
KFD = "sys/class/kfd/kfd/topology/nodes"


class Tree:
    def __init__(self, root, *nodes, flags="fpu lm"):
        self.root, self.folders, self.agents = root, {}, 0
        self.put("proc", cpuinfo=f"flags\t\t: {flags}")
        for number, cpus in enumerate(nodes or ("0-7",)):
            self.put(f"{NODE}/node{number}", cpulist=cpus)

    def put(self, folder, **files):
        folder = self.root / self.folders.get(folder, folder)
        folder.mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (folder / name).write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())

    def device(self, address, parent, ids, kind, link=None, driver=None, **files):
        """`link` is the present speed and width, then the highest."""
        above = self.folders[parent] if parent else f"sys/devices/pci{address[:7]}"
        self.folders[address] = f"{above}/{address}"
        vendor, device = ids.split(":")
        self.put(address, vendor=f"0x{vendor}", device=f"0x{device}", **{"class": f"0x{kind}"}, **files)
        for name, speed, width in (("current", *link[:2]), ("max", *link[2:])) if link else ():
            self.put(address, **{f"{name}_link_speed": f"{speed:.1f} GT/s PCIe", f"{name}_link_width": width})
        self.put(PCI)
        (self.root / PCI / address).symlink_to(f"../../../../{self.folders[address]}")
        if driver:
            self.put(f"sys/bus/pci/drivers/{driver}")
            up = "../" * (self.folders[address].count("/") + 1)
            (self.root / self.folders[address] / "driver").symlink_to(f"{up}sys/bus/pci/drivers/{driver}")
        return address

    def port(self, address, parent=None, link=None, ids="8086:347a", **files):
        return self.device(address, parent, ids, "060400", link, **files)

    def gpu(self, address, parent=None, link=None, ids="10de:20f1", **files):
        return self.device(address, parent, ids, "030200", link, **files)

    def nic(self, address, parent=None, link=None, **files):
        return self.device(address, parent, "15b3:101b", "020700", link, **files)

    def agent(self, address=None, **properties):
        """Add a KFD node: a GPU's, or without an address a CPU's."""
        if address:
            place = {"domain": int(address[:4], 16), "location_id": int(address[5:7], 16) << 8}
            usual = {"cpu_cores_count": 0, "simd_count": 416, "vendor_id": 0x1002}
            properties = usual | {"drm_render_minor": 128 + self.agents} | place | properties
        else:
            properties = {"cpu_cores_count": 8, "simd_count": 0}
        text = "\n".join(f"{name} {value}" for name, value in properties.items())
        self.put(f"{KFD}/{self.agents}", properties=text, gpu_id=1000 + self.agents if address else 0)
        self.agents += 1


def acs_config(control):
    """Config space with ACS as its only extended capability."""
    config = bytearray(4096)
    struct.pack_into("<HH", config, 0, 0x1000, 0xC010)
    struct.pack_into("<IHH", config, 0x100, 0x0001000D, 0x001F, control)
    return bytes(config)
