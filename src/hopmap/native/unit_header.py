"""The header that lets a kernel ask which compute unit runs it."""

from importlib.resources import files


def text() -> str:
    """Return the header for OpenCL C, HIP and CUDA that defines `hopmap_unit_id()`. Put it before a kernel."""
    return files("hopmap.native").joinpath("hopmap_units.h").read_text(encoding="ascii")
