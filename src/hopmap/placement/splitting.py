"""Splits a pool of cores among ranks: within NUMA nodes, and within L3 caches where no rank loses by that."""

from collections.abc import Sequence

from hopmap.model.grouping import grouped
from hopmap.placement.cpus import UsableCore
from hopmap.placement.dealing import fairest, proportional, runs

Cores = list[UsableCore]


def l3_excess(cores: Sequence[UsableCore], largest_l3: int) -> int:
    """Return how many more L3s some cores touch than they must."""
    caches = {core.cache for core in cores} - {None}
    return max(0, len(caches) + len(cores) // -largest_l3) if caches else 0


def by_node(cores: Cores, count: int, alternative: bool) -> list[tuple[Cores, int]]:
    """Return pools with their numbers of ranks, such that no rank has only a part of a second NUMA node."""
    nodes = grouped(cores, lambda core: core.numa)
    if count < len(nodes):
        return [([core for own in run for core in own], 1) for run in runs(nodes, count, late=alternative)]
    sizes = [len(own) for own in nodes]
    shares = proportional(sizes, count) if alternative else fairest(sizes, count)
    return [(own, share) for own, share in zip(nodes, shares, strict=True) if share]


def split(cores: Cores, count: int, least: int, largest_l3: int) -> list[Cores]:
    """Return each rank's cores. Along L3 boundaries if every rank still gets `least`, and else evenly."""
    even = runs(cores, count)
    caches = grouped(cores, lambda core: core.cache)
    if count >= len(cores) or len(caches) == 1:
        return even
    if count >= len(caches):
        shares = fairest([len(own) for own in caches], count)
        aligned = [
            [run for own, share in zip(caches, shares, strict=True) if share for run in runs(own, share)]
        ]
    else:
        aligned = [
            [[core for own in run for core in own] for run in runs(caches, count, late)]
            for late in (False, True)
        ]
    fitting = [option for option in aligned if min(map(len, option)) >= least]
    return min([even, *fitting], key=lambda option: sum(l3_excess(own, largest_l3) for own in option))
