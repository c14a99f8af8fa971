"""Ways to share whole things out."""

import heapq
from collections.abc import Sequence

from hopmap.model.unknown import T


def runs(items: Sequence[T], count: int, late: bool = False) -> list[list[T]]:
    """Deal items in `count` consecutive runs. The first runs are the longer ones, or with `late` the last.

    With fewer items than runs, each run is one item, and consecutive runs share it.
    """
    if len(items) < count:
        return [
            [item]
            for item, group in zip(items, runs(range(count), len(items), late), strict=True)
            for _ in group
        ]
    size, extra = divmod(len(items), count)
    sizes = [size + (n >= count - extra if late else n < extra) for n in range(count)]
    source = iter(items)
    return [[next(source) for _ in range(length)] for length in sizes]


def fairest(
    cores: Sequence[int], count: int, least: Sequence[int] = (), most: Sequence[int] = ()
) -> list[int]:
    """Share ranks among groups of so many cores, so that the smallest rank is as large as can be."""
    shares = list(least) or [0] * len(cores)
    waiting = [
        (-size / (shares[n] + 1), n) for n, size in enumerate(cores) if not most or shares[n] < most[n]
    ]
    heapq.heapify(waiting)
    for _ in range(count - sum(shares)):
        _, n = heapq.heappop(waiting)
        shares[n] += 1
        if not most or shares[n] < most[n]:
            heapq.heappush(waiting, (-cores[n] / (shares[n] + 1), n))
    return shares


def quotas(weights: Sequence[int], count: int) -> tuple[list[int], list[int]]:
    """Return each group's share of `count` in proportion to its weight, rounded down and up; at least 1."""
    total = sum(weights)
    least = [max(1, count * weight // total) for weight in weights]
    while sum(least) > count:
        least[least.index(max(least))] -= 1
    return least, [max(low, -(-count * weight // total)) for low, weight in zip(least, weights, strict=True)]


def proportional(weights: Sequence[int], count: int) -> list[int]:
    """Share by largest remainder. `count` is at least the number of groups."""
    shares, _ = quotas(weights, count)
    order = sorted(range(len(weights)), key=lambda n: shares[n] * sum(weights) - count * weights[n])
    for n in order[: count - sum(shares)]:
        shares[n] += 1
    return shares
