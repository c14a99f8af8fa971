"""`hopmap check`."""

import click
from msgspec.structs import replace

import hopmap
from hopmap.cli import options, output
from hopmap.report.bench_text import bench_lines
from hopmap.report.device_text import run_lines
from hopmap.report.findings_text import findings_lines
from hopmap.report.map_text import map_lines
from hopmap.report.results_json import check_document
from hopmap.report.text import wrap


@click.command("check")
@options.input_option
@options.json_option
@options.all_option
@options.fail_on_option
@click.option("--no-measure", is_flag=True, help="Leave out the measurement, as on a busy node.")
def command(source: str | None, as_json: bool, everything: bool, fail_on: str, no_measure: bool) -> int:
    """Map this node, measure it briefly and give a verdict."""
    node = hopmap.load(source)
    if not as_json:
        output.print_lines(map_lines(node))
    with output.progress() as progress:
        checkup = hopmap.check(node, measure=not no_measure, progress=progress)
    if as_json:
        output.print_json(check_document(checkup))
    else:
        skipped = ["", *wrap(f"Not measured: {checkup.unmeasured}.", "")] if checkup.unmeasured else []
        output.print_lines(
            skipped
            + bench_lines(checkup.results)
            + run_lines(replace(checkup.copies, skipped=()))
            + findings_lines(checkup.findings, everything)
        )
    return options.exit_status(checkup.findings, fail_on)
