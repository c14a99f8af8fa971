"""Spells XML for the small parsers inside hwloc and NCCL, which read only what those programs write."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement

from hopmap.model.unknown import Unknown

_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"})


def add(parent: Element, tag: str, /, **attributes: object) -> Element:
    """Append an element, without the attributes whose values are not known."""
    kept = {k: str(v) for k, v in attributes.items() if v is not None and not isinstance(v, Unknown)}
    return SubElement(parent, tag, kept)


def mask_words(members: Iterable[int]) -> list[str]:
    """Spell a set as 32-bit hexadecimal words, the highest first."""
    mask = sum(1 << member for member in set(members))
    return [f"{mask >> shift & 0xFFFFFFFF:08x}" for shift in reversed(range(0, mask.bit_length() or 1, 32))]


def spell(root: Element) -> str:
    return "".join(_lines(root, ""))


def _escape(text: str) -> str:
    return "".join(c if " " <= c <= "~" else "?" for c in text).translate(_ESCAPES)


def _lines(element: Element, indent: str) -> Iterator[str]:
    head = element.tag + "".join(f' {key}="{_escape(value)}"' for key, value in element.items())
    if element.text:
        yield f"{indent}<{head}>{_escape(element.text)}</{element.tag}>\n"
    elif len(element) == 0:
        yield f"{indent}<{head}/>\n"
    else:
        yield f"{indent}<{head}>\n"
        for child in element:
            yield from _lines(child, indent + "  ")
        yield f"{indent}</{element.tag}>\n"
