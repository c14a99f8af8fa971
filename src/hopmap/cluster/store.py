"""The folder in which a survey keeps each node's result, so that a second run can resume."""

import gzip
import os
import time

from hopmap.cluster import results
from hopmap.errors import InputError
from hopmap.source.storage import write_atomically

_FRESH_S = 24 * 3600


class Store:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot keep results in {folder}: {error.strerror}") from None
        if not os.access(folder, os.W_OK):
            raise InputError(f"cannot keep results in {folder}: it may not be written")

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, f"{name}.json.gz")

    def kept(self, name: str, measured: bool) -> results.Result | None:
        """Return a node's result, if it is whole, recent, and has what is wanted."""
        try:
            recent = time.time() - os.path.getmtime(self._path(name)) < _FRESH_S
            result = results.read(self._path(name)) if recent else None
        except (OSError, InputError):
            return None
        return result if result and (result.timings or not measured) else None

    def keep(self, name: str, data: bytes) -> None:
        """`data` is a JSON object. It gets the node's name, since host names can be alike or say localhost."""
        write_atomically(
            self._path(name), gzip.compress(data.rstrip()[:-1] + f',"surveyed_as":"{name}"}}\n'.encode(), 6)
        )
