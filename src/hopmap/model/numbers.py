"""Whole numbers in the kernel's files and in XML. `int` alone would accept signs, underscores and other scripts."""

ALL_ONES = ((1 << 32) - 1, (1 << 64) - 1)
"""How drivers say that they have no such value."""


def natural(text: str) -> int:
    """Parse a decimal number that cannot be negative."""
    if not (text.isascii() and text.isdecimal() and len(text) <= 20):
        raise ValueError("not a number")
    return int(text)
