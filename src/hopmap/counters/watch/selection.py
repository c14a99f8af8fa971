"""Chooses what to watch on a node."""

from collections.abc import Callable, Collection, Iterable

from hopmap.counters.watch import amd, network, nvidia, pcie, pmus
from hopmap.counters.watch.probe import Probe, Wire
from hopmap.counters.watch.tally import wire_key
from hopmap.discovery.reader import Reader
from hopmap.errors import InputError
from hopmap.model import wording
from hopmap.model.unknown import Gap
from hopmap.routing.router import Router

_ORDER = ("xgmi", "nvlink", "c2c", "socket", "memory", "pcie", "network")


def plan(reader: Reader, router: Router, named: Collection[str], gaps: list[Gap]) -> list[Probe]:
    node = router.node
    found = [
        *amd.probes(reader, router),
        *nvidia.probes(reader, node, gaps),
        *pmus.probes(reader, node, gaps),
        *pcie.probes(reader, router),
        *network.probes(reader, node, named, gaps),
    ]
    return [probe for probe in found if probe.meters]


def _names(router: Router) -> Callable[[Wire], set[str]]:
    """Return what a wire answers to: its kind, its ends, and the devices whose data crosses it."""
    node = router.node
    users = {(link.a, router.lower_end(link)): router.users(link) for link in node.links}
    aliases = {gpu.id: [gpu.address] for gpu in node.gpus}
    aliases |= {
        n: [nic.id, nic.address]
        for nic in node.nics
        for n in (nic.id, *nic.names, *(p.name for p in nic.ports))
    }

    def names(wire: Wire) -> set[str]:
        ends = [wire.a, wire.b, *users.get((wire.a, wire.b), ())]
        return {name.lower() for end in ends for name in (end, *aliases.get(end, ()))} | {wire.kind}

    return names


def choose(router: Router, probes: Iterable[Probe], named: Collection[str]) -> list[tuple[str, str, str]]:
    """Return the ends and kind of each wire that one of the names stands for, in the order to show them."""
    names = _names(router)
    wires = {wire_key(m.wire): m.wire for probe in probes for m in probe.meters}
    answers = {key: names(wire) for key, wire in wires.items()}
    for name in named:
        if not any(name in found for found in answers.values()):
            ends = (end for key in wires for end in (key[2], *key[:2]) if end.count(":") < 2)
            choices = wording.names(dict.fromkeys(ends))[:200] or "nothing"
            raise InputError(f"no watched link is called {name[:40]!r}: there is {choices}")
    chosen = [key for key in wires if not named or answers[key].intersection(named)]
    node = router.node
    places = {
        name: n for n, name in enumerate(x.id for group in (node.numa, node.gpus, node.nics) for x in group)
    }

    def order(key: tuple[str, str, str]) -> tuple[int, ...]:
        return _ORDER.index(key[2]) if key[2] in _ORDER else 0, *(
            places.get(end, len(places)) for end in key[:2]
        )

    return sorted(chosen, key=order)
