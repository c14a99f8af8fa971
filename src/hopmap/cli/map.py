"""`hopmap map`."""

import click

import hopmap
from hopmap.cli import options, output


@click.command("map")
@options.input_option
@options.json_option
@click.option(
    "--format", "form", type=click.Choice(["text", "json"], case_sensitive=False), help="Default: text."
)
def command(source: str | None, as_json: bool, form: str | None) -> None:
    """Show what is connected to what, and at which rates."""
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"--json contradicts --format {form}: give one of them.")
    node = hopmap.load(source)
    if as_json or form == "json":
        from hopmap.report.node_json import map_document

        output.print_json(map_document(node))
    else:
        from hopmap.report.map_text import map_lines

        output.print_lines(map_lines(node))
