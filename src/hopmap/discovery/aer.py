"""The kernel's tallies of PCIe errors (Documentation/ABI/testing/sysfs-bus-pci-devices-aer_stats)."""

from hopmap.discovery.reader import Reader
from hopmap.model.numbers import natural
from hopmap.model.unknown import Maybe

KINDS = ("correctable", "nonfatal", "fatal")


def _total(text: str) -> int:
    name, _, amount = text.rpartition("\n")[2].rpartition(" ")
    if not name.startswith("TOTAL_ERR_"):
        raise ValueError("no total")
    return natural(amount)


def read_errors(reader: Reader, folder: str, kind: str) -> Maybe[int]:
    """Return a device's own errors since it was found. A root port's `aer_rootport_total_*` would repeat them."""
    return reader.peek(f"{folder}/aer_dev_{kind}", _total)
