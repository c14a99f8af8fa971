"""The functions whose answers are the same in the specification and in AMD's library."""

import ctypes

from hopmap.amdsmi import _pairs
from hopmap.amdsmi._session import Processor, Session, current

NO_PEER = "ffffffffffff:ff:1f.7"


def one(handle: ctypes.c_void_p) -> tuple[Session, Processor]:
    session = current()
    return session, session.find(handle)


def two(source: ctypes.c_void_p, destination: ctypes.c_void_p) -> tuple[Session, Processor, Processor]:
    session = current()
    return session, session.find(source), session.find(destination)


def amdsmi_get_gpu_device_bdf(processor_handle: ctypes.c_void_p) -> str:
    """Return `dddd:bb:dd.f`. For a partition, `f` is its number, and the address is not on the bus."""
    return one(processor_handle)[1].bdf


def amdsmi_get_gpu_bdf_id(processor_handle: ctypes.c_void_p) -> int:
    """Return the domain in bits 63 to 32, the bus in 15 to 8, the device in 7 to 3, and the function or partition."""
    return one(processor_handle)[1].bdf_id


def amdsmi_is_P2P_accessible(
    processor_handle_src: ctypes.c_void_p, processor_handle_dst: ctypes.c_void_p
) -> bool:
    """Return whether the first processor can reach the second one's memory."""
    return _pairs.accessible(*two(processor_handle_src, processor_handle_dst))
