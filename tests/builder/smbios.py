"""A made-up SMBIOS table (DMTF DSP0134, 7.18)."""

import struct
from string import ascii_uppercase

TABLE = "/sys/firmware/dmi/tables/DMI"
END = bytes((127, 4, 0xFF, 0xFE, 0, 0))
_KINDS = {"DDR4": 0x1A, "DDR5": 0x22, "LPDDR5": 0x23, "HBM3": 0x24}


def memory_device(handle, locator, bank, mib, configured, rated=None, kind="DDR5", serial="0", asset="0"):
    """Return a type 17 record of SMBIOS 2.8. Size 0 is an empty slot."""
    size, extended = (0x7FFF, mib) if mib >= 0x7FFF else (mib, 0)
    speeds = (rated or configured, configured) if mib else (0, 0)
    fixed = struct.pack(
        "<BBHHHHHHBBBBBHHBBBBBIH6x", 17, 40, handle, 0x1000, 0xFFFE, 80, 64, size, 9, 0, 1, 2, _KINDS[kind],
        0x2080, speeds[0], 3, 4, 5, 6, 2, extended, speeds[1],
    )  # fmt: skip
    return fixed + "\0".join((locator, bank, "Example", serial, asset, "PART1")).encode() + b"\0\0"


def add_dimms(
    machine, sockets, channels, megatransfers, *, gib=64, kind="DDR5", rated=None, slots=1, empty=()
):
    """Fill the first of `slots` on each channel, except for the (socket, channel) pairs in `empty`."""
    places = [(s, c, n) for s in range(sockets) for c in range(channels) for n in range(slots)]
    records = [
        memory_device(
            0x1100 + handle, f"CPU{socket}_DIMM_{ascii_uppercase[channel]}{slot + 1}", f"BANK {channel}",
            0 if slot or (socket, channel) in empty else gib << 10, megatransfers, rated, kind,
        )
        for handle, (socket, channel, slot) in enumerate(places)
    ]  # fmt: skip
    machine.set(TABLE, b"".join(records) + END)
    return machine
