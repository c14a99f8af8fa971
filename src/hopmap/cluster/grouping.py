"""Sorts nodes into groups that are alike, and tells an odd group from another design."""

from collections.abc import Hashable, Iterator, Sequence

from msgspec.structs import replace

from hopmap.comparison import TOLERANCE, compare_portraits
from hopmap.comparison.portrait import Portrait
from hopmap.model.results import Difference
from hopmap.model.unknown import known

_MAX_DESIGNS = 16  # of one kind of machine, so that a fleet of unlike nodes is not compared pair by pair
_RARE = 4


def is_rare(count: int, usual: int) -> bool:
    """One node against two is rare already. Thirty against a hundred are a design of their own."""
    return count * _RARE <= usual or count == 1 < usual


class Cluster:
    """Nodes with equal facts, by their positions. Only the first one's portrait is kept."""

    def __init__(self, portrait: Portrait, amounts: list[float], alarms: int) -> None:
        self.portrait, self.amounts, self.alarms = portrait, amounts, alarms
        self.members: list[int] = []
        self.like: Cluster | None = None
        self.differences: tuple[Difference, ...] = ()
        self.odd = False


class Sorter:
    def __init__(self) -> None:
        self._clusters: dict[Hashable, list[Cluster]] = {}

    def add(self, position: int, portrait: Portrait, alarms: int) -> None:
        facts = [
            (key, what, fact) for key, thing in portrait.things.items() for what, fact in thing.facts.items()
        ]
        amounts = [fact.amount for _, _, fact in facts if fact.amount]
        shape = tuple((key, what, "" if fact.amount else known(fact.text)) for key, what, fact in facts)
        alike = self._clusters.setdefault((portrait.product, portrait.gpu, shape), [])
        close = (
            c
            for c in alike
            if all(abs(a - b) <= TOLERANCE * a for a, b in zip(c.amounts, amounts, strict=True))
        )
        if (cluster := next(close, None)) is None:
            alike.append(cluster := Cluster(portrait, amounts, alarms))
        cluster.members.append(position)

    def groups(self) -> list[Cluster]:
        """Return the groups, largest first."""
        clusters = [cluster for alike in self._clusters.values() for cluster in alike]
        # Of equally many, the sound and whole ones set the standard.
        clusters.sort(key=lambda c: (-len(c.members), c.alarms, -len(c.portrait.things)))
        kinds: dict[Hashable, list[Cluster]] = {}
        gpus = {
            (c.portrait.product, c.portrait.cpu): c.portrait.gpu for c in reversed(clusters) if c.portrait.gpu
        }
        for cluster in clusters:
            host = cluster.portrait.product, cluster.portrait.cpu
            kinds.setdefault((host, cluster.portrait.gpu or gpus.get(host)), []).append(
                cluster
            )  # it may have lost all
        groups = [group for kind in kinds.values() for group in _within(kind)]
        return sorted(groups, key=lambda group: (-len(group.members), group.odd))


def _within(clusters: Sequence[Cluster]) -> Iterator[Cluster]:
    designs: list[Cluster] = []
    others: dict[Hashable, Cluster] = {}
    for cluster in clusters:
        options = [(_differences(design.portrait, cluster.portrait), design) for design in designs]
        differences, like = min(options, key=lambda option: len(option[0]), default=((), None))
        same = (
            like if not differences else others.get((id(like), differences))
        )  # they differ only in what is unknown
        if same:
            same.members += cluster.members
            continue
        cluster.like, cluster.differences = like, differences
        if len(designs) < _MAX_DESIGNS and not (like and _is_odd(cluster, like)):
            designs.append(cluster)
        else:
            others[id(like), differences] = cluster
    for cluster in (*designs, *others.values()):
        cluster.odd = cluster.like is not None and _is_odd(cluster, cluster.like)
        yield cluster


def _is_odd(cluster: Cluster, like: Cluster) -> bool:
    """Of two single nodes, the one that lacks something or has a fault is odd."""
    worse = cluster.alarms > like.alarms or any(
        difference.after == "gone" for difference in cluster.differences
    )
    return is_rare(len(cluster.members), len(like.members)) or (len(cluster.members) == 1 and worse)


def _differences(usual: Portrait, other: Portrait) -> tuple[Difference, ...]:
    """Firmware and hypervisors number buses freely. So equally many devices are matched by their order."""
    moved: dict[str, str] = {}
    for kind in ("GPU", "NIC", "PCI device"):
        if len(theirs := usual.keys(kind)) == len(own := other.keys(kind)):
            moved.update(zip(own, theirs, strict=True))
    things = {}
    for key, thing in other.things.items():
        parts = tuple(moved.get(part, part) for part in thing.parts)
        things[" ".join(moved.get(word, word) for word in key.split(" "))] = replace(thing, parts=parts)
    return compare_portraits(usual, replace(other, things=things)).differences
