"""Network adapters: their kernel names, ports and wire rates."""

import re

from msgspec.structs import replace

from hopmap.discovery.reader import NotReportedError, Reader, numbered, word
from hopmap.model.address import parse_address
from hopmap.model.draft import Draft
from hopmap.model.node import Nic, NicPort
from hopmap.model.numbers import natural
from hopmap.model.unknown import Unknown, Why, known

_CLASSES = ("infiniband", "net", "cxi")  # also the order in which a NIC's names are preferred


def _net_rate(text: str) -> float:
    if text in ("-1", "0", "65535", "4294967295"):
        raise NotReportedError("the link is down, or its speed unknown")
    return natural(text) * 1e6 / 8


def parse_net_state(text: str) -> bool:
    if text == "unknown":
        raise NotReportedError("the driver does not track the link")
    if text not in ("up", "down", "dormant", "lowerlayerdown", "notpresent", "testing"):
        raise ValueError("not a state")
    return text == "up"


def _rdma_rate(text: str) -> float:
    """Parse `200 Gb/sec (4X HDR)`."""
    match = re.match(r"(\d{1,5}(?:\.\d)?) Gb/sec", text)
    if not match:
        raise ValueError("not a rate")
    return float(match[1]) * 1e9 / 8


def parse_rdma_state(text: str) -> bool:
    """Parse `4: ACTIVE`."""
    return natural(text.partition(":")[0]) == 4


def read_nics(reader: Reader, draft: Draft) -> None:
    found = _find_interfaces(reader, draft)
    for address, nic in draft.nics.items():
        draft.nics[address] = _read_nic(reader, nic, found.get(address, {}), draft.pci[address].asleep)


def _find_interfaces(reader: Reader, draft: Draft) -> dict[str, dict[tuple[str, str], str]]:
    """Return the folder of each (class, name) under each adapter. Captures keep either way to them."""
    found: dict[str, dict[tuple[str, str], str]] = {}
    for kind in _CLASSES:
        for address in draft.nics:
            folder = f"{draft.pci[address].where}/{kind}"
            for name in reader.names(f"{address} names", folder, optional=True):
                found.setdefault(address, {})[kind, name] = f"{folder}/{name}"
        for name in reader.names("NIC names", f"/sys/class/{kind}", optional=True) if draft.nics else ():
            folder = f"/sys/class/{kind}/{name}"
            place = known(reader.target(folder)) or known(reader.target(f"{folder}/device")) or ""
            owner = next(filter(None, map(parse_address, reversed(place.split("/")))), None)
            if owner in draft.nics:
                found.setdefault(owner, {}).setdefault((kind, name), folder)
    return found


def _read_nic(reader: Reader, nic: Nic, interfaces: dict[tuple[str, str], str], asleep: bool) -> Nic:
    keys = sorted(interfaces, key=lambda key: (_CLASSES.index(key[0]), len(key[1]), key[1]))
    rdma_ports, net_ports, layers = [], [], set()
    for kind, name in keys:
        folder = interfaces[kind, name]
        if kind == "infiniband":
            for number in numbered(
                reader.names(f"{nic.address} ports", f"{folder}/ports", optional=True), ""
            ):
                base = f"{folder}/ports/{number}"
                layers.add(
                    known(reader.value(f"{nic.address} kind", f"{base}/link_layer", word, optional=True))
                )
                rdma_ports.append(_port(reader, f"{name}:{number}", f"{base}/state", f"{base}/rate", asleep))
        elif kind == "net":
            net_ports.append(_port(reader, name, f"{folder}/operstate", f"{folder}/speed", asleep))
    return replace(
        nic,
        # The PCI class of a ConnectX says what it booted as, not what its ports run.
        kind="infiniband" if "InfiniBand" in layers and nic.kind == "ethernet" else nic.kind,
        names=tuple(name for _, name in keys),
        rdma=any(kind != "net" for kind, _ in keys),
        ports=tuple(rdma_ports or net_ports),
    )


def _port(reader: Reader, name: str, state_path: str, rate_path: str, asleep: bool) -> NicPort:
    rdma = state_path.endswith("/state")
    if asleep:
        return NicPort(name, Unknown(Why.ASLEEP, state_path), Unknown(Why.ASLEEP, rate_path))
    up = reader.peek(state_path, parse_rdma_state if rdma else parse_net_state)
    if up is False:  # a port that is down still shows a rate, which means nothing
        return NicPort(name, up, Unknown(Why.UNREPORTED, state_path, "the port is down"))
    return NicPort(name, up, reader.peek(rate_path, _rdma_rate if rdma else _net_rate))
