"""Finds which way of reading each number a driver supports, and packs those into few round trips."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, cast

from msgspec import Struct

from hopmap.counters.watch.probe import (
    BACKWARD,
    FORWARD,
    SLOW_PERIOD_S,
    UP,
    WIDTH,
    Meter,
    Probe,
    Values,
    Wire,
)
from hopmap.discovery.nvml import LINK_ACTIVE, LINK_ASLEEP, Nvml
from hopmap.discovery.reader import Reader
from hopmap.model.unknown import Gap, Maybe, Unknown

FIELDS, GPM, LINK_STATES, PCIE_SAMPLES = "fields", "gpmRates", "linkStates", "pcieSamples"
"""The batch functions of native/nvml_worker.py."""

_NAMES = {
    FIELDS: "nvmlDeviceGetFieldValues({device}, {0})",
    GPM: "nvmlGpmMetricsGet({device}, {0})",
    LINK_STATES: "nvmlDeviceGetNvLinkState({device}, {1})",
    PCIE_SAMPLES: "nvmlDeviceGetPcieThroughput({device}, {1})",
}
_GPM_PERIOD_S = 0.15  # any sooner, and the worker would hold up the lane until its samples are 100 ms apart


class Way(Struct, frozen=True):
    """Items of a batch function, each a number and a scope, whose sum times `scale` is the value."""

    function: str
    items: tuple[tuple[int, int], ...]
    scale: int = 1


class Need(Struct, frozen=True):
    """A number about one GPU's end of a wire, and the ways to get it, best first."""

    gpu: str
    device: str
    wire: Wire
    quantity: str
    ways: tuple[Way, ...]
    rank: int = 0

    @property
    def is_traffic(self) -> bool:
        return self.quantity in (FORWARD, BACKWARD)


class _Batch:
    """One round trip, for ways that share a function."""

    def __init__(self, members: Sequence[tuple[Need, Way]]) -> None:
        self._function = members[0][1].function
        items: dict[str, dict[tuple[int, int], None]] = defaultdict(dict)
        for need, way in members:
            items[need.device] |= dict.fromkeys(way.items)
        self._requests = [" ".join([device, *(f"{a}.{b}" for a, b in own)]) for device, own in items.items()]
        order = [(device, item) for device, own in items.items() for item in own]
        self._names = [_NAMES[self._function].format(*item, device=device) for device, item in order]
        places = {key: place for place, key in enumerate(order)}
        self._sums = [
            (need.quantity, way.scale, [places[need.device, item] for item in way.items])
            for need, way in members
        ]

    def ask(self, nvml: Nvml) -> Values:
        values = nvml.batch(self._function, self._requests, self._names)
        return [
            _combine(quantity, scale, [values[n] for n in places]) for quantity, scale, places in self._sums
        ]

    def __call__(self, reader: Reader) -> Values:
        return self.ask(Nvml(reader))


def _combine(quantity: str, scale: int, parts: list[Maybe[float]]) -> Maybe[float]:
    if Unknown in map(type, parts):
        return next(part for part in parts if isinstance(part, Unknown))
    if quantity in (UP, WIDTH):
        up = parts.count(LINK_ACTIVE) + parts.count(LINK_ASLEEP)
        return up if quantity == WIDTH else min(up, 1)
    return sum(cast(list[float], parts)) * scale


def _choose(nvml: Nvml, needs: list[Need], gaps: list[Gap]) -> list[tuple[Need, Way]]:
    chosen: dict[Need, Way] = {}
    reasons: dict[Need, Unknown] = {}
    for turn in range(max((len(need.ways) for need in needs), default=0)):
        trials: dict[str, list[tuple[Need, Way]]] = defaultdict(list)
        for need in needs:
            if need not in chosen and turn < len(need.ways):
                trials[need.ways[turn].function].append((need, need.ways[turn]))
        for members in trials.values():
            for (need, way), value in zip(members, _Batch(members).ask(nvml), strict=True):
                if isinstance(value, Unknown):
                    reasons.setdefault(need, value)
                else:
                    chosen[need] = way
    missing: dict[str, Unknown] = {}
    for need in (need for need in needs if need not in chosen):
        topic = "traffic" if need.is_traffic else "state" if need.quantity in (UP, WIDTH) else need.quantity
        missing.setdefault(f"{need.gpu} {need.wire.kind} {topic}", reasons[need])
    gaps.extend(Gap(subject, reason) for subject, reason in missing.items())
    return [(need, chosen[need]) for need in needs if need in chosen]


def _meter(need: Need, way: Way) -> Meter:
    if way.function == PCIE_SAMPLES:
        return Meter(need.wire, need.quantity, "estimate", rank=1)
    style: Literal["level", "total"] = (
        "level" if way.function == GPM or need.quantity in (UP, WIDTH) else "total"
    )
    return Meter(need.wire, need.quantity, style, rank=need.rank)


def plan(nvml: Nvml, needs: list[Need], gaps: list[Gap]) -> list[Probe]:
    """Return a probe for each function and pace, for all GPUs at once."""
    groups: dict[tuple[str, float], list[tuple[Need, Way]]] = defaultdict(list)
    for need, way in _choose(nvml, needs, gaps):
        quick = need.is_traffic and way.function == FIELDS
        period_s = 0 if quick else _GPM_PERIOD_S if way.function == GPM else SLOW_PERIOD_S
        groups[way.function, period_s].append((need, way))
    return [
        Probe(
            "nvml-slow" if function == PCIE_SAMPLES else "nvml",  # each such sample blocks for 20 ms
            tuple(_meter(*member) for member in members), _Batch(members), period_s,
        )
        for (function, period_s), members in sorted(groups.items(), key=lambda group: group[0][1])
    ]  # fmt: skip
