"""`hopmap doctor`."""

import click

import hopmap
from hopmap.cli import options, output
from hopmap.report.findings_text import findings_lines
from hopmap.report.map_text import title_lines
from hopmap.report.results_json import doctor_document


@click.command("doctor")
@options.input_option
@options.json_option
@options.all_option
@options.fail_on_option
def command(source: str | None, as_json: bool, everything: bool, fail_on: str) -> int:
    """Say what is wrong, what it costs and what to do.

    It measures nothing and changes nothing. What cannot be checked is listed, never passed.
    """
    node = hopmap.load(source)
    findings = hopmap.doctor(node)
    if as_json:
        output.print_json(doctor_document(node, findings))
    else:
        output.print_lines(title_lines(node) + findings_lines(findings, everything))
    return options.exit_status(findings, fail_on)
