"""Finds an identifier in a snapshot, however it is written."""

import base64
import gzip
import json
import re
import uuid

from tests.guest import machine

PLANTED = (machine.HOST, machine.UUID, *machine.MACS, *machine.SERIALS.values())


def _byte_forms(identifier):
    forms = [identifier.encode(), identifier.encode("utf-16-le")]
    if identifier == machine.UUID:  # SMBIOS swaps the first three fields, and a GPU's id is 64 bits
        raw = uuid.UUID(identifier).bytes
        forms += [raw, uuid.UUID(identifier).bytes_le, raw[:8], raw[8:]]
    if identifier in machine.MACS:  # GUIDs, IPv6 addresses and PCIe serial numbers have a filling
        raw = bytes.fromhex(identifier.replace(":", ""))
        forms += [raw, *(raw[1:3] + filling + raw[3:] for filling in (b"\xff\xfe", b"\xff\xff", b"\3\0"))]
    return forms + [form[::-1] for form in forms]


def _spellings(identifier):
    for raw in _byte_forms(identifier):
        yield from (raw, raw.hex().encode(), b"%d" % int.from_bytes(raw))
        for shift in range(3):  # base64 depends on the offset, and its ends on the neighbouring bytes
            yield base64.b64encode(bytes(shift) + raw)[(0, 2, 3)[shift] : (shift + len(raw)) * 4 // 3]


def _strings(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _strings(item)
    else:
        yield str(value).encode("latin-1", errors="replace")


def survivors(path):
    """Return the planted identifiers that a snapshot holds. The gzip header counts too."""
    packed = path.read_bytes()
    text = b"\n".join([packed[:512], *_strings(json.loads(gzip.decompress(packed)))]).lower()
    text += re.sub(rb"0x|[-:._ ]", b"", text)
    return {name for name in PLANTED if any(spelling.lower() in text for spelling in _spellings(name))}
