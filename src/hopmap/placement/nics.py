"""Each rank's nearest NIC."""

from collections import Counter

from hopmap.model.node import Gpu, Nic, is_down
from hopmap.model.unknown import known
from hopmap.placement.subset import distance
from hopmap.routing.endpoints import Endpoint, of_gpu, of_nic
from hopmap.routing.router import Router


class NicChooser:
    """Gives each rank the nearest NIC that is up, and of equally near ones the least used."""

    def __init__(self, router: Router) -> None:
        self._router = router
        usable = [nic for nic in router.node.nics if nic.names and not is_down(nic)]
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
                kind, rate, _ = distance(self._router, origin, of_nic(nic))
                index = known(nic.numa)
                distances.append((kind, (home and index is not None and home.distance(index)) or 0, rate))
            self._nearest[origin.id] = [
                nic for nic, d in zip(self._nics, distances, strict=True) if d == min(distances)
            ]
        chosen = min(self._nearest[origin.id], key=lambda nic: self._used[nic.id])
        self._used[chosen.id] += 1
        return chosen
