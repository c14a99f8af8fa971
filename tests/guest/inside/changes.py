"""What the scenarios do to the guest."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.guest.machine import GPUS

PCI = Path("/sys/bus/pci/devices")
_ID_FILES = ("vendor", "device", "class")
_SECONDARY_BUS = 0x19  # in a bridge's configuration space; the subordinate bus follows


def _busybox(*words):
    subprocess.run(["/run/busybox", *words], check=True)


def open_python_to_users():
    """Python or the checkout may lie in a private home. In the guest, cover that with a folder of only them."""
    needed = sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ".")})
    private = {above for path in needed for above in path.parents if not above.stat().st_mode & 0o001}
    hidden = {path: Path(f"/run/kept{n}") for n, path in enumerate(needed) if private & set(path.parents)}
    for path, kept in hidden.items():
        kept.mkdir()
        _busybox("mount", "--bind", path, kept)
    for folder in private:
        if private.isdisjoint(folder.parents):
            _busybox("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    for path, kept in hidden.items():
        path.mkdir(parents=True, exist_ok=True)
        _busybox("mount", "--bind", kept, path)


def disguise_gpus(addresses=GPUS):
    for address in addresses:
        for name, value in zip(_ID_FILES, GPUS[address], strict=True):
            Path("/run", value).write_text(f"{value}\n")
            _busybox("mount", "--bind", f"/run/{value}", PCI / address / name)


@contextmanager
def undisguised(*addresses):
    _busybox("umount", *(PCI / address / name for address in addresses for name in _ID_FILES))
    try:
        yield
    finally:
        disguise_gpus(addresses)


@contextmanager
def removed(address):
    with undisguised(address):
        (PCI / address / "remove").write_text("1")
        try:
            yield
        finally:
            Path("/sys/bus/pci/rescan").write_text("1")


@contextmanager
def silenced(address):
    """Take the bus numbers from a device's bridge. It stays listed and reads as all ones, like a dead card."""
    with open((PCI / address).resolve().parent / "config", "r+b", buffering=0) as config:
        numbers = os.pread(config.fileno(), 2, _SECONDARY_BUS)
        os.pwrite(config.fileno(), bytes(2), _SECONDARY_BUS)
        try:
            yield
        finally:
            os.pwrite(config.fileno(), numbers, _SECONDARY_BUS)


@contextmanager
def offline(*cpus):
    switches = [Path(f"/sys/devices/system/cpu/cpu{cpu}/online") for cpu in cpus]
    try:
        for switch in switches:
            switch.write_text("0")
        yield
    finally:
        for switch in switches:
            switch.write_text("1")


def cpuset(name, cpus, mems):
    """Return a step that joins a job. As under Slurm, the limits are on the cgroup above the process's own."""
    job = Path("/sys/fs/cgroup", name)
    (job.parent / "cgroup.subtree_control").write_text("+cpuset")
    (job / "step").mkdir(parents=True)
    (job / "cpuset.cpus").write_text(cpus)
    (job / "cpuset.mems").write_text(mems)
    return lambda: (job / "step/cgroup.procs").write_text(str(os.getpid()))
