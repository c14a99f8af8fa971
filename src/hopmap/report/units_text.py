"""The chip as text: a row for each shader array, and in each cell the groups that a unit ran."""

from collections.abc import Iterator

from hopmap.model import unit_names
from hopmap.model.results import Outcome
from hopmap.model.unit_results import UnitRun
from hopmap.model.unknown import Unknown, known
from hopmap.model.wording import count, number
from hopmap.report.findings_text import finding_lines
from hopmap.report.text import WIDTH, heading, styled, table, wrap


def _chip(run: UnitRun) -> Iterator[str]:
    blamed = {name for f in run.findings if f.outcome in (Outcome.FAIL, Outcome.WARN) for name in f.subjects}
    cells = dict.fromkeys((*run.holes, *run.unreached), ".") | {use.id: str(use.groups) for use in run.units}
    cells = {name: "!" * (name in blamed) + text for name, text in cells.items()}
    rows = unit_names.rows(cells)
    columns = sorted({column for numbers in rows.values() for column in numbers})
    kind = unit_names.split(run.units[0].id)[1]
    width = max(len(text) for text in (*cells.values(), str(columns[-1]))) + 2
    label = max(len(stem) for stem in (*rows, "groups"))
    room = (WIDTH - 2 - label) // width
    step = room if len(columns) <= room else 16 if room >= 16 else min(room, 8)
    for start in range(0, len(columns), step):
        shown = columns[start : start + step]
        yield styled(f"  {kind:{label}}" + "".join(f"{column:{width}}" for column in shown), "bold")
        for stem in rows:
            name = stem.removesuffix(kind).rstrip(".") or "groups"
            yield (
                f"  {name:{label}}"
                + "".join(f"{cells.get(f'{stem}{n}', ''):>{width}}" for n in shown).rstrip()
            )
    legend = {".": ". no group had this id", "!": "! see the findings"}
    if marks := [text for mark, text in legend.items() if any(mark in cell for cell in cells.values())]:
        yield "  " + "    ".join(marks)


def _summary(run: UnitRun) -> Iterator[tuple[str, str]]:
    seen = count(len(run.units), "unit")
    if isinstance(run.expected, Unknown):
        yield "Seen", f"{seen}, of an unknown number"
    else:
        yield "Seen", f"{seen} of {run.expected} expected ({run.expected_basis})"
    counts = [use.groups for use in run.units]
    spread = f"; {min(counts)} to {max(counts)} on a unit" if min(counts) < max(counts) else ""
    yield "Groups", f"{sum(counts)}{spread}"
    yield "Migrations", f"{count(sum(use.migrations for use in run.units), 'group')} ended on another unit"
    if run.holes:
        whole = len(run.units) == known(run.expected)
        yield "Gaps", unit_names.fold(run.holes) + " (normal: ids skip units that were disabled)" * whole
    for name, value in run.variables.items():
        yield "Mask", f"{name}={value}, under which work ran on {unit_names.fold(u.id for u in run.units)}"
    if run.verified_seconds is not None:
        yield "Checked", f"for {number(run.verified_seconds)} s"


def units_lines(run: UnitRun) -> list[str]:
    device, gpu = run.device, known(run.device.gpu)
    lines = wrap(f"{device.id}{f' ({gpu})' if gpu else ''}: {device.runtime.name}", "", "  ")
    lines += [*heading(f"Work-groups on each unit, by {run.method}"), *_chip(run), ""]
    for label, text in _summary(run):
        lines += wrap(text, f"{label:12}")
    if run.sub_devices:
        rows = [[str(p.index), str(p.compute_units), unit_names.fold(p.units)] for p in run.sub_devices]
        lines += [*heading("Sub-devices"), *table([["index", "claims", "ran on"], *rows], right=(0, 1))]
    return [*lines, "", *(line for finding in run.findings for line in finding_lines(finding))]
