"""Memory modules, as the firmware lists them."""

from msgspec import Struct

from hopmap.model.unknown import Maybe


class Described(Struct, frozen=True):
    """What saved text says about the machine that it came from, which need not be the node in hand."""

    virtual: bool
    cpu_model: str | None = None
    sockets: int | None = None


class Dimm(Struct, frozen=True):
    """One slot; an empty one has size 0. Speeds are MT/s. `described` is None if the node itself was read."""

    locator: str
    bank: str
    size_bytes: Maybe[int]
    kind: str
    data_bits: Maybe[int]
    rated: Maybe[int]
    configured: Maybe[int]
    persistent: bool
    where: str
    described: Described | None = None

    @property
    def filled(self) -> bool:
        """A module of unknown size is still a module."""
        return self.size_bytes != 0

    @property
    def name(self) -> str:
        return f"{self.locator} ({self.bank})" if self.bank else self.locator


def label(text: str) -> str:
    """Tidy a locator. Firmware has several words for none."""
    words = " ".join(text.split())[:64]
    return "" if words.lower() in ("not specified", "unknown", "none", "<bad index>") else words
