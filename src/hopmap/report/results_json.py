"""Routes, measurements and findings as JSON."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import asdict

from hopmap.comparison.portrait import portrait
from hopmap.model.device_results import DeviceMeasurement, DeviceRun
from hopmap.model.node import Node
from hopmap.model.results import Checkup, Comparison, Finding, Hop, Measurement, Route
from hopmap.model.unknown import Unknown, Why
from hopmap.model.visibility import Visibility
from hopmap.report.document import Document, Json, basis, figure
from hopmap.report.node_json import link_json, map_document, report_json


def _hop(document: Document, hop: Hop) -> Json:
    return document.fields(
        f"hop {hop.a}-{hop.b}",
        a=hop.a,
        b=hop.b,
        kind=hop.kind,
        bytes_per_s=figure(hop.ceiling),
        basis=basis(hop.ceiling),
        shared_with=hop.shared_with,
        links=[link_json(document, link) for link in hop.links],
    )


def path_document(node: Node, route: Route) -> Json:
    document = Document()
    body = document.fields(
        "path",
        origin=asdict(node.origin),
        source=route.source,
        destination=route.destination,
        kind=route.kind,
        hops=[_hop(document, hop) for hop in route.hops],
        bytes_per_s=route.bytes_per_s,
        upper_bound_bytes_per_s=route.upper_bound_bytes_per_s,
        bottleneck=route.bottleneck and _hop(document, route.bottleneck),
        expected_bytes_per_s=route.expected_bytes_per_s,
        expected_source=route.expected_source,
        peer_report=route.peer_report and report_json(document, route.peer_report),
        notes=route.notes,
        measured_bytes_per_s=route.measured_bytes_per_s,
        findings=[asdict(route.verdict)] if route.verdict else [],
    )
    return document.finish("path", body)


def _results(document: Document, results: Sequence[Measurement | DeviceMeasurement]) -> list[Json]:
    for result in results:
        if not result.verified:
            document.gap(
                f"{result.test} bytes_per_s",
                Unknown(Why.FAILED, result.kernel or result.device, "the data did not verify"),
            )
    found = [document.fields(result.test, **asdict(result)) for result in results]
    for fields in found:
        if "explanations" in fields:
            fields["explanations"] = [asdict(explanation) for explanation in fields["explanations"]]
    return found


def _devices(document: Document, run: DeviceRun) -> list[Json]:
    return [document.fields(d.id, id=d.id, gpu=d.gpu, **asdict(d.runtime)) for d in run.devices]


def run_document(run: DeviceRun) -> Json:
    document = Document(run.skipped)
    return document.finish(
        "bench", {"devices": _devices(document, run), "results": _results(document, run.results)}
    )


def bench_document(results: Sequence[Measurement]) -> Json:
    document = Document()
    return document.finish("bench", {"results": _results(document, results)})


def doctor_document(node: Node, findings: Sequence[Finding]) -> Json:
    body = {"origin": asdict(node.origin), "findings": [asdict(finding) for finding in findings]}
    return Document(node.gaps).finish("doctor", body)


def check_document(checkup: Checkup) -> Json:
    document, node = Document(checkup.copies.skipped), map_document(checkup.node)
    if checkup.unmeasured:
        document.gap("results", Unknown(Why.UNSUPPORTED, "hopmap bench memory", checkup.unmeasured))
    body = {
        "node": node,
        "devices": _devices(document, checkup.copies),
        "results": _results(document, [*checkup.results, *checkup.copies.results]),
        "findings": [asdict(finding) for finding in checkup.findings],
        "portrait": msgspec.to_builtins(portrait(checkup.node)),
        **document.fields("node", memory_peak_bytes_per_s=checkup.memory_peak_bytes_per_s),
    }
    finished = document.finish("check", body)
    finished["gaps"] += node["gaps"]
    return finished


def gpus_document(node: Node, seen: Visibility) -> Json:
    document = Document(node.gaps)
    devices = [
        document.fields(
            device.id,
            id=device.id,
            address=device.gpu.address,
            partition=device.partition.index,
            vendor=device.gpu.vendor,
            uuid=device.partition.uuid,
            smi_index=device.partition.smi_index,
            runtime=device.runtime,
            runtime_index=device.runtime_index,
            kfd_node=device.partition.kfd_node,
            render_minor=device.partition.render_minor,
            present=device.present,
            permitted=device.permitted,
            visible=device.visible,
        )
        for device in seen.devices
    ]
    steps = [document.fields(f"{step.runtime} step", **asdict(step)) for step in seen.steps]
    body = {"origin": asdict(node.origin), "gpus": devices, "steps": steps, "warnings": seen.warnings}
    return document.finish("gpus", body)


def diff_document(before: Node, after: Node, comparison: Comparison) -> Json:
    differences = [asdict(difference) for difference in comparison.differences]
    body = {"before": asdict(before.origin), "after": asdict(after.origin), "differences": differences}
    return Document(comparison.not_compared).finish("diff", body)
