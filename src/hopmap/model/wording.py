"""Sizes, rates and lists of names, read from and written for people."""

import math
import re
from collections.abc import Iterable

from hopmap.errors import InputError
from hopmap.model.cpusets import format_list

_QUANTITY = re.compile(r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*(?:([kmgt])(i?))?(bytes?|bits?|b)?(/s|ps)?", re.I)
_NUMBERED = re.compile(r"([a-z][a-z0-9]*_|[a-z]+|gpu\d+\.)(0|[1-9]\d{0,5})")


def _parse(text: str, example: str) -> tuple[float, re.Match[str]]:
    match = _QUANTITY.fullmatch(text.strip())
    if match is None:
        hint = "; write a decimal point and no thousands separator" if "," in text else ""
        raise InputError(f"cannot read {text[:40]!r}: expected something like {example}{hint}")
    number, prefix, binary, unit, _ = match.groups("")
    # A bare K, M or G is binary, as in the kernel, Slurm and dd.
    base = 1024 if binary or not unit else 1000
    value = float(number) * base ** (" kmgt".index(prefix.lower()) if prefix else 0)
    if not (math.isfinite(value) and value >= 1):
        raise InputError(f"{text[:40]!r} must be a finite amount above zero, such as {example}")
    return value, match


def parse_size(text: str) -> int:
    """Return the bytes in `1GB`, `512MiB`, `4K` or `4096`."""
    value, match = _parse(text, "1GB or 512MiB")
    if match[5] or (match[4] or "").lower().startswith("bit"):
        raise InputError(f"{text!r} is not a size in bytes: expected something like 1GB or 512MiB")
    return round(value)


def parse_rate(text: str) -> float:
    """Return the bytes per second in `11 GB/s` or `200Gb/s`. A lower-case b means bits."""
    value, match = _parse(text, "11GB/s or 200Gb/s")
    prefix, unit = match[2] or "", match[4] or ""
    if not unit:
        raise InputError(f"the rate {text!r} needs a unit, such as GB/s (bytes) or Gb/s (bits)")
    if unit == "b" and prefix in ("g", "m", "t") and (match[5] or "").lower() != "ps":
        raise InputError(f"{text!r} could mean bytes or bits: write GB/s for bytes or Gb/s for bits")
    return value / 8 if unit == "b" or unit.lower().startswith("bit") else value


def number(value: float) -> str:
    """Spell a figure with four significant digits at most, and no trailing zeros."""
    digits = 0 if value >= 1000 else 1 if value >= 100 else 2
    return f"{value:.{digits}f}".rstrip("0").rstrip(".") if digits else f"{value:.0f}"


def rate(bytes_per_s: float) -> str:
    """Spell a rate in decimal units."""
    return f"{number(bytes_per_s / 1e9)} GB/s" if bytes_per_s >= 1e8 else f"{number(bytes_per_s / 1e6)} MB/s"


def size(size_bytes: float) -> str:
    """Spell a size in binary units."""
    power = min(max(int(size_bytes).bit_length() - 1, 0) // 10, 4)
    value = f"{size_bytes / 1024**power:.1f}".removesuffix(".0")
    return f"{value} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def count(amount: int, noun: str) -> str:
    """Spell `1 core` or `2 cores`."""
    return f"{amount} {noun}{'' if amount == 1 else 'es' if noun.endswith(('ch', 'ss')) else 's'}"


def names(items: Iterable[str]) -> str:
    """Fold `gpu0, gpu1, gpu2, gpu5` into `gpu[0-2,5]`, as cluster tools do."""
    groups: dict[tuple[str, bool], set[int]] = {}
    for item in items:
        if match := _NUMBERED.fullmatch(item):
            groups.setdefault((match[1], True), set()).add(int(match[2]))
        else:
            groups[item, False] = set()
    return ", ".join(
        f"{stem}[{format_list(found)}]" if len(found) > 1 else stem + format_list(found)
        for (stem, _), found in groups.items()
    )
