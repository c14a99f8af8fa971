"""Typed calls to NVML through a `Source`. Every call can fail on its own, and says why."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hopmap.discovery.reader import Reader
from hopmap.model.address import format_address
from hopmap.model.unknown import Maybe, T, Unknown, Why

LOST = "the GPU is lost"
_STATUSES = {  # nvmlReturn_t
    2: (Why.UNSUPPORTED, "there is no such item"),
    3: (Why.UNSUPPORTED, "not supported"),
    4: (Why.DENIED, "permission denied"),
    6: (Why.UNSUPPORTED, "not found"),
    9: (Why.ABSENT, "the NVIDIA driver is not loaded"),
    10: (Why.TIMED_OUT, "the driver timed out"),
    12: (Why.ABSENT, "libnvidia-ml.so.1 was not found"),
    13: (Why.UNSUPPORTED, "this driver lacks the function"),
    15: (Why.FAILED, f"{LOST}: it has fallen off the bus"),
    16: (Why.FAILED, f"{LOST} until it is reset"),
    17: (Why.DENIED, "the operating system blocks access"),
    18: (Why.CONFLICT, "driver/library version mismatch; reload the driver or reboot"),
}

Count = Annotated[int, Meta(ge=0)]


class _Reply(Struct):
    status: int
    value: Any = None


class PciInfo(Struct, rename="camel"):
    domain: Annotated[int, Meta(ge=0, lt=1 << 32)]
    bus: Annotated[int, Meta(ge=0, lt=1 << 32)]
    device: Annotated[int, Meta(ge=0, lt=1 << 32)]
    pci_device_id: Count = 0

    @property
    def address(self) -> str | None:
        """None for the all-ones address of a switch that this host cannot see."""
        real = self.domain != 0xFFFFFFFF and self.bus < 256 and self.device < 32
        return format_address(self.domain, self.bus, self.device, 0) if real else None


class Nvml:
    """Devices are named `gpu0` by NVML's index, and `gpu0/1` for a MIG instance."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def call(self, kind: type[T], function: str, *args: int | str) -> Maybe[T]:
        where = f"{function}({', '.join(map(str, args))})"
        return _unwrap(self._reader.query(_Reply, "nvml", function, *args), kind, where)

    def get(self, kind: type[T], name: str, *args: int | str) -> Maybe[T]:
        return self.call(kind, f"nvmlDeviceGet{name}", *args)

    def field(self, device: str, field: int, scope: int = 0) -> Maybe[int]:
        replies = self.get(tuple[_Reply], "FieldValues", device, field, scope)
        where = f"nvmlDeviceGetFieldValues({device}, {field})"
        return replies if isinstance(replies, Unknown) else _unwrap(replies[0], int, where)


def _unwrap(reply: Maybe[_Reply], kind: type[T], where: str) -> Maybe[T]:
    if isinstance(reply, Unknown):
        return reply
    if reply.status:
        why, words = _STATUSES.get(reply.status, (Why.FAILED, "the call failed"))
        return Unknown(why, where, f"{words} (NVML error {reply.status})")
    try:
        return msgspec.convert(reply.value, kind)
    except msgspec.ValidationError as error:
        return Unknown(Why.MALFORMED, where, str(error))


def is_lost(value: object) -> bool:
    return isinstance(value, Unknown) and value.detail.startswith(LOST)
