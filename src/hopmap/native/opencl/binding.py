"""Imports pyopencl, in an environment where runtimes can work."""

import contextlib
import importlib
import os
import tempfile

from hopmap.errors import UnavailableError


def load() -> None:
    """Import pyopencl, or say how to get it. It changes the environment, so only a worker calls this."""
    os.environ["PYOPENCL_NO_CACHE"] = "1"  # its cache fails on a read-only home, and runtimes have their own
    _find_pocl_a_cache()
    try:
        importlib.import_module("pyopencl")
    except ImportError as error:
        cause = "is not installed" if error.name == "pyopencl" else f"does not load ({error})"
        raise UnavailableError(f"pyopencl {cause}: run pip install 'hopmap[opencl]'") from None


def _writable(folder: str) -> bool:
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _find_pocl_a_cache() -> None:
    """PoCL lists a platform without devices when it cannot write its cache."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    usual = os.path.join(caches, "pocl")
    if _writable(os.environ.get("POCL_CACHE_DIR") or (usual if os.path.exists(usual) else caches)):
        return
    with contextlib.suppress(OSError):  # with nowhere to write, the listing says why PoCL has no device
        # A worker is killed, and cannot tidy up, so one folder serves all runs. PoCL loads code from it.
        folder = os.path.join(tempfile.gettempdir(), f"hopmap-pocl-{os.getuid()}")
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        status = os.lstat(folder)
        private = status.st_uid == os.getuid() and not status.st_mode & 0o077 and _writable(folder)
        os.environ["POCL_CACHE_DIR"] = folder if private else tempfile.mkdtemp(prefix="hopmap-pocl-")
