"""The descriptions of PMUs in sysfs. A map does not need them, so they are read only on request."""

import math
import re
from functools import partial

from hopmap.discovery.reader import Reader, word
from hopmap.model.cpusets import parse_list
from hopmap.model.numbers import natural
from hopmap.model.pmu import WORDS, Pmu, PmuEvent, PmuField
from hopmap.model.unknown import Maybe, Unknown, known

ROOT = "/sys/bus/event_source/devices"
PARANOID = "/proc/sys/kernel/perf_event_paranoid"
_SOC_ID = "/sys/devices/soc0/soc_id"
_GRACE_ID = "jep106:036b:0241"
_ATTRIBUTES = (".scale", ".unit", ".per-pkg", ".snapshot")
# A Xeon has hundreds of numbered units. Of those that carry no traffic we know, the first stands for its kind.
_LATER_UNIT = re.compile(r"(?!nvidia_|uncore_imc_\d|amd_umc_).*_0*[1-9]\d*")


def parse_field(name: str, text: str) -> PmuField:
    """Parse `config1:0-7,32-35`. Raises ValueError."""
    target, _, ranges = text.partition(":")
    bits = sorted(parse_list(ranges))
    if not bits or bits[-1] > 63:
        raise ValueError("not bits of a 64-bit word")
    return PmuField(name, WORDS.index(target), tuple(bits))


def _scale(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError("not a scale")
    return float(text)


def _type(text: str) -> int:
    if natural(text) >> 32:
        raise ValueError("not a type")
    return int(text)


def names(reader: Reader) -> Maybe[tuple[str, ...]]:
    return reader.source.list(ROOT)


def is_grace(reader: Reader) -> bool:
    """Whether the firmware names the chip Grace, which it does even without the PMUs' driver."""
    return known(reader.peek(_SOC_ID, word)) == _GRACE_ID


def read_pmu(reader: Reader, name: str, terms: bool = True) -> Pmu:
    """Read one PMU. Without `terms`, only its type and CPUs."""
    folder = f"{ROOT}/{name}"
    kind = reader.value(name, f"{folder}/type", _type)
    mask = reader.value(name, f"{folder}/cpumask", parse_list, optional=True)
    cpus = None if isinstance(mask, Unknown) and mask.missing else mask
    if not terms:
        return Pmu(name, kind, cpus)
    fields = []
    for term in reader.names(name, f"{folder}/format", optional=True):
        field = reader.value(name, f"{folder}/format/{term}", partial(parse_field, term))
        if not isinstance(field, Unknown):
            fields.append(field)
    events = []
    files = reader.names(name, f"{folder}/events", optional=True)
    for alias in (file for file in files if not file.endswith(_ATTRIBUTES)):
        path = f"{folder}/events/{alias}"
        text = reader.value(name, path, word)
        scale = reader.value(name, f"{path}.scale", _scale) if f"{alias}.scale" in files else 1.0
        unit = reader.value(name, f"{path}.unit", word) if f"{alias}.unit" in files else ""
        if not (isinstance(text, Unknown) or isinstance(scale, Unknown) or isinstance(unit, Unknown)):
            events.append(PmuEvent(alias, text, scale, unit))
    return Pmu(name, kind, cpus, tuple(fields), tuple(events))


def read_descriptions(reader: Reader) -> None:
    """Read the descriptions that a snapshot keeps."""
    is_grace(reader)
    for name in known(names(reader)) or ():
        read_pmu(reader, name, terms=not _LATER_UNIT.fullmatch(name))
