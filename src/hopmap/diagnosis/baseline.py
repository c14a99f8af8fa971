"""What a node has lost since a snapshot of it, or against one of its kind."""

from collections.abc import Iterator, Sequence

from hopmap.comparison import compare
from hopmap.diagnosis.findings import Case
from hopmap.model.node import Node
from hopmap.model.results import Difference, Finding, Outcome

_RULES = {"GPU": "device-lost", "NIC": "device-lost", "XGMI link": "xgmi-links", "NVLink": "nvlinks"}
_EXPLAINED_BY = {"width": "pcie-width", "speed": "pcie-speed", "state": "device-lost", "driver": "gpu-driver"}
_MAY_NOT_FALL = (
    "width",
    "speed",
    "rate",
    "bonded links",
    "links to the CPU",
    "memory",
    "cores",
    "packages",
    "compute units",
)
_UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "MB/s": 1e6, "GB/s": 1e9}


def _amount(text: str) -> float:
    number, _, unit = text.removeprefix("x").removeprefix("Gen").partition(" ")
    return float(number) * _UNITS.get(unit, 1)


def _is_loss(change: Difference) -> bool:
    if change.what.endswith(_MAY_NOT_FALL) and "none" not in (change.before, change.after):
        return _amount(change.after) < _amount(change.before)
    return change.after in ("gone", "down", "LOST") or change.after.startswith("not working")


def losses(baseline: Node, node: Node, found: Sequence[Finding]) -> Iterator[tuple[str, Case]]:
    """Yield each change with the rule that it belongs to, unless that rule has already `found` it."""
    # Numbers shift when a device is gone, so a name of the baseline's is looked up by its address.
    addresses = {item.id: item.address for group in (baseline.gpus, baseline.nics) for item in group}
    names = {item.address: item.id for group in (node.gpus, node.nics) for item in group}
    alarms = {
        (f.rule, subject)
        for f in found
        if f.outcome in (Outcome.FAIL, Outcome.WARN)
        for subject in f.subjects
    }
    comparison = compare(baseline, node)
    for change in comparison.differences:
        rule = _RULES.get(change.what, "baseline") if change.after == "gone" else "baseline"
        rules = [rule, *(r for word, r in _EXPLAINED_BY.items() if change.what.endswith(word))]
        rules += ["xgmi-links", "nvlinks"] * (change.what == "bonded links")
        for subject in change.subjects or ("",):
            ends = [addresses.get(end, end) for end in subject.split(" to ") if end and end != "the switches"]
            subjects = tuple(names.get(end, end) for end in ends)
            if subjects and any(all((r, s) in alarms for s in subjects) for r in rules):
                continue
            evidence: tuple[str, ...] = (
                f"the baseline: {subject} {change.what}: {change.before}".replace("  ", " "),
            )
            if not _is_loss(change):
                yield rule, Case(Outcome.NOTE, f"since the baseline, {change.message}", subjects, evidence)
                continue
            remedy = (
                "Read the kernel log, and power-cycle the node. If the change is meant, save a new baseline."
            )
            outcome = Outcome.WARN if rule == "baseline" else Outcome.FAIL
            yield rule, Case(outcome, f"since the baseline, {change.message}", subjects, evidence, remedy)
    if comparison.not_compared:
        evidence = tuple(f"{gap.subject}: {gap.unknown}" for gap in comparison.not_compared)
        yield "baseline", Case(Outcome.NOT_CHECKED, "some facts are known on one side only", (), evidence)
    elif not comparison.differences:
        yield "baseline", Case(Outcome.PASS, "nothing has changed since the baseline")
