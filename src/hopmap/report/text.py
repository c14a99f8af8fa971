"""Lines and tables for a terminal. What hopmap adds is ASCII, so that it reads the same in any locale."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from hopmap.model import wording
from hopmap.model.links import Rate
from hopmap.model.node import Node
from hopmap.model.unknown import Maybe, Unknown

WIDTH = 100
_CODES = {"bold": "1", "red": "1;31", "yellow": "1;33", "green": "32", "cyan": "36"}
# Control characters, line separators, direction overrides, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Styled(str):
    """A line whose first `span` characters stand out. Colour is never the only signal."""

    style: str
    span: int | None


def styled(text: str, style: str, span: int | None = None) -> Styled:
    line = Styled(text)
    line.style, line.span = style, span
    return line


def heading(text: str) -> list[str]:
    return ["", styled(text, "bold")]


def printable(text: str) -> str:
    """Make text from a user or a capture stay text."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def render(lines: Iterable[str], colour: bool) -> str:
    def one(line: str) -> str:
        if colour and isinstance(line, Styled):
            cut = len(line) if line.span is None else line.span
            return f"\x1b[{_CODES[line.style]}m{printable(line[:cut])}\x1b[0m{printable(line[cut:])}"
        return printable(line)

    return "".join(f"{one(line)}\n" for line in lines)


def wrap(text: str, first: str = "  ", rest: str | None = None) -> list[str]:
    """Wrap a sentence under a label. Paths are never broken, so that they can be pasted."""
    indent = " " * len(first) if rest is None else rest
    return textwrap.wrap(
        printable(text), WIDTH, initial_indent=first, subsequent_indent=indent,
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = (), gap: int = 2) -> list[str]:
    """Align rows under the first, leaving out columns that have nothing but a title."""
    cells = [[printable(cell) for cell in row] for row in rows]
    used = [n for n in range(len(cells[0])) if any(row[n] for row in cells[1:])]
    widths = {n: max(len(row[n]) for row in cells) for n in used}
    flush = set(right)
    return [
        "  "
        + (" " * gap).join((row[n].rjust if n in flush else row[n].ljust)(widths[n]) for n in used).rstrip()
        for row in cells
    ]


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def rate_text(rate: Maybe[Rate]) -> str:
    return "unknown" if isinstance(rate, Unknown) else wording.rate(rate.bytes_per_s)


def size_text(size: Maybe[int]) -> str:
    return "?" if isinstance(size, Unknown) else wording.size(size)


def origin_lines(node: Node) -> list[str]:
    """Return the warning that every report on a made-up machine carries."""
    return [
        styled("SYNTHETIC: a made-up machine, not a capture of real hardware.", "yellow", 9)
    ] * node.origin.synthetic


def span_text(low: float, high: float) -> str:
    return f"{wording.number(low / 1e9)} to {wording.number(high / 1e9)} GB/s"
