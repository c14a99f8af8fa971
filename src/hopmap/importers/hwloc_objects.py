"""What all parts of hwloc XML share: bitmaps, info pairs and child objects."""

from functools import lru_cache
from xml.etree.ElementTree import Element

from hopmap.model.cpusets import MAX_INDEX, bits


@lru_cache(maxsize=256)
def parse_bitmap(text: str) -> frozenset[int]:
    """Parse `0x000000ff,,0x0000000f`: 32-bit groups, of which an empty one is zero."""
    # A leading 0xf...f means "and all higher bits", which name nothing.
    groups = text.removeprefix("0xf...f").split(",")
    digits = [group.removeprefix("0x") for group in groups]
    if len(groups) > (MAX_INDEX + 1) // 32 or any(len(group) > 8 for group in digits):
        raise ValueError("not a bitmap")
    return bits(int("".join(group.zfill(8) for group in digits), 16))


def infos(element: Element) -> dict[str, str]:
    return {info.get("name", ""): info.get("value", "") for info in element.iterfind("info")}


def children(element: Element) -> list[Element]:
    return element.findall("object")
