"""The framing of SMBIOS records (DMTF DSP0134, 6.1), and which of their bytes a snapshot may keep."""

from collections.abc import Iterator

FOLDER = "/sys/firmware/dmi"
_MEMORY_DEVICE, _END = 17, 127
_SHORTEST = 0x15  # a memory device of SMBIOS 2.1
LOCATOR, BANK = 0x10, 0x11
# Widths to speed; rank to configured speed; technology; extended speeds.
_KEPT = ((0x08, 0x17), (0x1B, 0x22), (0x28, 0x29), (0x54, 0x5C))


def memory_devices(table: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield each slot's fixed part, locator and bank locator. Raises ValueError."""
    start = 0
    while start < len(table) and table[start] != _END:
        length = int.from_bytes(table[start + 1 : start + 2])
        end = table.find(b"\0\0", start + length)
        if length < (_SHORTEST if table[start] == _MEMORY_DEVICE else 4) or end < 0:
            raise ValueError("the table is cut short or garbled")
        if table[start] == _MEMORY_DEVICE:
            fixed = table[start : start + length]
            strings = dict(enumerate(table[start + length : end].split(b"\0"), 1))
            yield fixed, strings.get(fixed[LOCATOR], b""), strings.get(fixed[BANK], b"")
        start = end + 2


def without_identifiers(table: bytes) -> bytes:
    """Return a table of the memory slots alone, with no strings but their locators."""
    records = []
    try:
        for fixed, locator, bank in memory_devices(table):
            kept = bytearray(fixed[:2].ljust(len(fixed), b"\0"))
            for first, last in _KEPT:
                kept[first:last] = fixed[first:last]
            kept[LOCATOR], kept[BANK] = bool(locator), bool(bank) * (1 + bool(locator))
            records.append(bytes(kept) + b"\0".join(filter(None, (locator, bank))) + b"\0\0")
    except ValueError:
        return b"garbled\n"
    return b"".join(records) + bytes((_END, 4, 0, 0, 0, 0)) * bool(table)
