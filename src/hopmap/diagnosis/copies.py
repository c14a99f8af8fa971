"""Rules about the copies that `hopmap check` makes to and from each GPU."""

from collections.abc import Iterator

from hopmap.diagnosis.ceilings import route_of
from hopmap.diagnosis.explanations import LARGE_BYTES
from hopmap.diagnosis.findings import Case
from hopmap.diagnosis.measured import judge
from hopmap.model.device_results import DeviceRun
from hopmap.model.results import Outcome
from hopmap.model.unknown import known
from hopmap.routing.router import Router


def check_verified(run: DeviceRun) -> Iterator[Case]:
    """Fail if a copy delivered other data than it was given."""
    names = {device.id: known(device.gpu) or device.id for device in run.devices}
    for result in run.results:
        subjects = (names[result.device],)
        if result.verified:
            yield Case(Outcome.PASS, "every measurement read back the right data", subjects)
        else:
            remedy = "Drain the node, and check the kernel log for GPU, PCIe and IOMMU errors."
            evidence = (f"{result.test} from {result.source} to {result.destination}",)
            yield Case(Outcome.FAIL, "a copy delivered wrong data", subjects, evidence, remedy)


def check_rates(router: Router, run: DeviceRun) -> Iterator[Case]:
    """Judge each copy's best pass, since other load can only slow one down."""
    devices = {device.id: device for device in run.devices}
    for gap in run.skipped:
        yield Case(Outcome.NOT_CHECKED, f"not measured: {gap.unknown.reason}", (gap.subject.split()[-1],))
    for result in run.results:
        device = devices[result.device]
        subjects, route = (known(device.gpu) or device.id,), route_of(router, result, device)
        if result.best_bytes_per_s is None:
            continue
        if route is None or not route.hops or result.size_bytes < LARGE_BYTES:
            why = (
                "its memory is too small for a long copy"
                if route and route.hops
                else "no link is known on their way"
            )
            yield Case(Outcome.NOT_CHECKED, f"copies cannot be judged: {why}", subjects)
            continue
        found = judge(router.node, route, result.best_bytes_per_s)
        evidence = tuple(f"{result.source} to {result.destination}: {line}" for line in found.evidence)
        if found.outcome == Outcome.PASS:
            yield Case(
                Outcome.PASS, "copies to and from the host are in the healthy range", subjects, evidence
            )
        elif found.outcome == Outcome.NOT_CHECKED:
            yield Case(
                Outcome.NOT_CHECKED, "no healthy range is known for copies on its path", subjects, evidence
            )
        else:
            # A far buffer, or a rate above the ceiling, is no fault of the hardware.
            excused = any(e.cause in ("remote-numa", "too-fast") for e in result.explanations)
            remedy = (
                f"Run hopmap bench copy --device {subjects[0]} on a quiet node, and see the link findings."
            )
            outcome = Outcome.NOTE if excused else found.outcome
            yield Case(outcome, f"{result.test} at {found.message}", subjects, evidence, remedy)
