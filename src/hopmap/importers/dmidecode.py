"""Reads the memory slots from what dmidecode printed, alone or pasted into other text."""

import re
from collections.abc import Iterator

from hopmap.errors import InputError
from hopmap.model.dimms import Described, Dimm, label
from hopmap.model.unknown import Maybe, Unknown, Why

_ADVICE = "save all that `sudo dmidecode` prints"
_SLOT, _ARRAY, _CPU, _SYSTEM = (
    "Memory Device", "Physical Memory Array", "Processor Information", "System Information",
)  # fmt: skip
_SIZE = re.compile(r"(\d{1,9}) ?([kKMGT])i?B")
# Before 3.1, dmidecode wrote MHz for what are transfers.
_SPEED = re.compile(r"([1-9]\d{0,5}) ?(?:MT/s|MHz)(?: \(.*\))?")
_WIDTH = re.compile(r"([1-9]\d{0,4}) bits")
_GUEST = re.compile(
    r"qemu|kvm|vmware|virtual|\bxen\b|hvm domu|google compute|bochs|openstack|^RAM slot #", re.I
)
_Fields = dict[str, str]


def _records(text: str) -> Iterator[tuple[str, _Fields]]:
    """Go by titles alone: pasted text loses its indentation and gains or loses empty lines."""
    title, fields = "", _Fields()
    for raw in text.splitlines():
        line = " ".join(raw.lstrip("> \t\ufeff").split())
        if line in (_SLOT, _ARRAY, _CPU, _SYSTEM) or line.startswith(("Handle 0x", "# dmidecode")):
            yield title, fields
            title, fields = line, {}
        elif ":" in line:
            key, _, value = line.partition(":")
            fields.setdefault(key, value.strip())
    yield title, fields


def _machine(records: list[tuple[str, _Fields]]) -> Described:
    names = [
        fields.get(key, "")
        for title, fields in records
        if title in (_SYSTEM, _CPU, _SLOT)
        for key in ("Manufacturer", "Product Name", "Part Number", "Locator")
    ]
    rented = "Amazon EC2" in names and not any(".metal" in name for name in names)
    # Hyper-V's modules are known only by their maker.
    hyper_v = any(t == _SLOT and f.get("Manufacturer", "").startswith("Microsoft") for t, f in records)
    cpus = [f for title, f in records if title == _CPU and f.get("Status", "").startswith("Populated")]
    return Described(
        virtual=rented or hyper_v or any(map(_GUEST.search, names)),
        cpu_model=(label(cpus[0].get("Version", "")) or None) if cpus else None,
        sockets=len(cpus) or None,
    )


def _dimm(fields: _Fields, name: str, machine: Described) -> Dimm:
    if not {"Size", "Locator"} <= fields.keys():
        raise InputError(f"{name} has a Memory Device without its Size or Locator: {_ADVICE}")

    def unknown(key: str) -> Unknown:
        if label(value := fields.get(key, "")) and not value.startswith(("0 ", "<", "Reserved")):
            raise InputError(f"{name}: cannot understand '{key}: {value[:40]}': {_ADVICE}")
        return Unknown(Why.UNREPORTED, name)

    def number(key: str, pattern: re.Pattern[str]) -> Maybe[int]:
        return int(match[1]) if (match := pattern.fullmatch(fields.get(key, ""))) else unknown(key)

    size: Maybe[int] = 0
    if match := _SIZE.fullmatch(fields["Size"]):
        size = int(match[1]) << 10 * " KMGT".index(match[2].upper())
    elif fields["Size"].lower() not in ("no module installed", "not installed"):
        size = unknown("Size")
    kind = fields.get("Type", "")
    traits = f"{kind} {fields.get('Type Detail')} {fields.get('Memory Technology')}".lower()
    configured = "Configured Clock Speed" if "Configured Clock Speed" in fields else "Configured Memory Speed"
    return Dimm(
        locator=label(fields["Locator"]),
        bank=label(fields.get("Bank Locator", "")),
        size_bytes=size,
        kind=kind if re.fullmatch(r"(LP)?DDR\d?|HBM\w*|R[AO]M|Flash", kind) else "",
        data_bits=number("Data Width", _WIDTH),
        rated=number("Speed", _SPEED),
        configured=number(configured, _SPEED),
        persistent="non-volatile" in traits or "persistent" in traits,
        where=name,
        described=machine,
    )


def parse(text: str, name: str) -> tuple[Dimm, ...]:
    """Raises InputError."""
    records = list(_records(text))
    slots = [fields for title, fields in records if title == _SLOT]
    if not slots:
        if "Permission denied" in text:
            raise InputError(f"{name} holds dmidecode's refusal to run without root: {_ADVICE}")
        raise InputError(f"{name} holds no Memory Device record of dmidecode's: {_ADVICE}")
    handles = [title for title, _ in records if ", DMI type 17," in title]
    if len(set(handles)) < len(handles):
        raise InputError(f"{name} lists the same slots twice: give the output of one run on one machine")
    counts = [fields.get("Number Of Devices", "") for title, fields in records if title == _ARRAY]
    promised = sum(int(count) for count in counts if re.fullmatch(r"[0-9]{1,5}", count))
    # Some firmware lists only the filled slots, so a short list is right if the table's end is there.
    if len(handles) > len(slots) or (len(slots) < promised and "End Of Table" not in text):
        raise InputError(f"{name} is cut short in its list of memory slots: {_ADVICE}")
    machine = _machine(records)
    return tuple(_dimm(fields, name, machine) for fields in slots)
