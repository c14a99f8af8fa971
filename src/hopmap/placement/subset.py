"""The best-connected GPUs, for a job that needs fewer than there are; and each rank's nearest NIC."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import comb

from hopmap.model.node import Cpus, Gpu, Nic
from hopmap.model.unknown import known
from hopmap.placement.cpus import grouped
from hopmap.placement.devices import Device
from hopmap.routing.endpoints import Endpoint, of_gpu, of_nic
from hopmap.routing.route import hop_rate
from hopmap.routing.router import Router

_CLASSES = ("LOCAL", "NVL", "XGMI", "C2C", "PIX", "PXB", "PHB", "NODE", "SYS", None)
_MAX_SUBSETS = 20_000  # 8 of 16 GPUs are 12,870


def _distance(router: Router, a: Endpoint, b: Endpoint) -> tuple[int, float, int]:
    """Rank a route as NCCL does: by class, then bottleneck, then hops."""
    kind, hops = router.way(a, b)
    return _CLASSES.index(known(kind)), -min(filter(None, map(hop_rate, hops)), default=0), len(hops)


def best_connected(router: Router, devices: Sequence[Device], count: int, cpus: Cpus) -> list[Device]:
    """Choose so that the worst pair is as good as can be, then the next worst, and so on.

    Of equally connected subsets, take the one with most GPUs next to some of `cpus`.
    """
    groups = grouped(devices, lambda device: device.gpu.id)
    needed = next(n for n in range(1, len(groups) + 1) if sum(sorted(map(len, groups))[-n:]) >= count)
    ends = [of_gpu(group[0].gpu) for group in groups]
    far = {
        (i, j): (*_distance(router, ends[i], ends[j]), ends[i].numa != ends[j].numa)
        for i, j in combinations(range(len(groups)), 2)
    }
    remote = [cpus.isdisjoint(known(group[0].gpu.locality.cpus) or cpus) for group in groups]

    def cost(subset: Sequence[int]) -> tuple[bool, list[tuple[int, float, int, bool]], int]:
        short = len(subset) == needed and sum(len(groups[n]) for n in subset) < count
        links = sorted((far[pair] for pair in combinations(sorted(subset), 2)), reverse=True)
        return short, links, sum(remote[n] for n in subset)

    if comb(len(groups), needed) <= _MAX_SUBSETS:
        best = list(min(combinations(range(len(groups)), needed), key=cost))
    else:
        best = list(min(far, key=cost))
        while len(best) < needed:
            best.append(min((n for n in range(len(groups)) if n not in best), key=lambda n: cost([*best, n])))
    return [device for n in sorted(best) for device in groups[n]][:count]


class NicChooser:
    """Gives each rank the nearest NIC that is up, and of equally near ones the least used."""

    def __init__(self, router: Router) -> None:
        self._router = router
        usable = [
            nic
            for nic in router.node.nics
            if nic.names and not (nic.ports and all(port.up is False for port in nic.ports))
        ]
        self._nics = [nic for nic in usable if nic.fabric] or usable
        self._nearest: dict[str, list[Nic]] = {}
        self._used: Counter[str] = Counter()

    def choose(self, gpu: Gpu | None, numa: int | None) -> Nic | None:
        if not self._nics or (gpu is None and numa is None):
            return None
        origin = of_gpu(gpu) if gpu else Endpoint(f"numa{numa}", numa or 0)
        if origin.id not in self._nearest:
            home = next((n for n in self._router.node.numa if n.index == origin.numa), None)
            distances = []
            for nic in self._nics:
                kind, rate, _ = _distance(self._router, origin, of_nic(nic))
                index = known(nic.numa)
                distances.append((kind, (home and index is not None and home.distance(index)) or 0, rate))
            self._nearest[origin.id] = [
                nic for nic, d in zip(self._nics, distances, strict=True) if d == min(distances)
            ]
        chosen = min(self._nearest[origin.id], key=lambda nic: self._used[nic.id])
        self._used[chosen.id] += 1
        return chosen
