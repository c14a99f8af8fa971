"""The guest's first file system: BusyBox, a few modules, and an init that moves into the host's root."""

import lzma
import re
import stat
from pathlib import Path

_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "dmi_sysfs", "aer_inject", "e1000e", "virtio_net", "nvme")
_INIT = """#!/busybox sh
B=/busybox
$B mount -t devtmpfs dev /dev
$B mount -t proc proc /proc
for module in {modules}; do $B insmod /modules/$module; done
options=trans=virtio,version=9p2000.L,msize=512000
$B mount -t 9p -o $options,ro,cache=loose host /host || $B poweroff -f
$B mount -t proc proc /host/proc
$B mount -t sysfs sys /host/sys
$B mount -t cgroup2 cgroup /host/sys/fs/cgroup
$B mount -t devtmpfs dev /host/dev
$B mount -t tmpfs run /host/run
$B mkdir -m 1777 /host/run/out /host/run/tmp
$B mount -t 9p -o $options out /host/run/out
$B cp $B /host/run/busybox
# BusyBox's shell prefers its own applets to PATH, so the job runs under the host's.
exec $B switch_root /host /run/busybox sh -c '/bin/sh /run/out/job >/run/out/log 2>&1; /run/busybox poweroff -f'
"""


def _modules(kernel):
    """Return the wanted modules' contents, each after those that it needs."""
    paths = {path.name.split(".")[0].replace("-", "_"): path for path in kernel.rglob("*.ko*")}
    found = {}

    def add(name):
        if name in paths and name not in found:  # one without a file is built in
            data = paths[name].read_bytes()
            data = lzma.decompress(data) if paths[name].suffix == ".xz" else data
            for needed in re.search(rb"\0depends=([^\0]*)", data)[1].decode().split(","):
                add(needed.replace("-", "_"))
            found[name] = data

    for name in _MODULES:
        add(name)
    return found


def write(path, kernel, busybox):
    """Write a "newc" cpio archive (Documentation/driver-api/early-userspace/buffer-format.rst)."""
    modules = _modules(kernel)
    files = {
        "busybox": Path(busybox).read_bytes(),
        "init": _INIT.format(modules=" ".join(modules)).encode(),
        **{f"modules/{name}": data for name, data in modules.items()},
        "TRAILER!!!": b"",
    }
    entries = [(name, stat.S_IFDIR, b"") for name in ("dev", "proc", "host", "modules")]
    entries += [(name, stat.S_IFREG, data) for name, data in files.items()]
    with open(path, "wb") as stream:
        for inode, (name, kind, data) in enumerate(entries, 1):
            header = (inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
            stream.write(b"070701" + b"".join(b"%08X" % field for field in header) + name.encode() + b"\0")
            stream.write(bytes(-stream.tell() % 4) + data)
            stream.write(bytes(-stream.tell() % 4))
