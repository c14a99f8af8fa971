"""The child process that loads NVML, so that a driver that hangs or aborts takes only the child with it.

Each request is a JSON line `[function, *arguments]`, and each reply `{"status": code, "value": ...}`:
what NVML said, unjudged. An argument `gpu0` stands for that index's handle, and `gpu0/1` for one of its
MIG instances.
"""

import ctypes
import json
import os
import sys
from functools import cache
from typing import Any

import pynvml

_FUNCTION_NOT_FOUND = 13
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t


@cache
def _handle(name: str) -> Any:
    parent, slash, instance = name.partition("/")
    if slash:
        return pynvml.nvmlDeviceGetMigDeviceHandleByIndex(_handle(parent), int(instance))
    return pynvml.nvmlDeviceGetHandleByIndex(int(name.removeprefix("gpu")))


def _plain(value: Any) -> Any:
    if isinstance(value, pynvml.c_nvmlFieldValue_t):  # a call for several fields succeeds even if each fails
        valid = value.nvmlReturn == 0 and value.valueType < len(_VALUE_MEMBERS)
        member = getattr(value.value, _VALUE_MEMBERS[value.valueType]) if valid else None
        return {"status": value.nvmlReturn, "value": member}
    if isinstance(value, ctypes.Structure):
        # The texts in these structures repeat the numbers, and a remote address's can be garbage.
        return {
            name: getattr(value, name)
            for name, kind, *_ in value._fields_
            if not issubclass(kind, ctypes.Array)
        }
    if isinstance(value, ctypes.Array | list | tuple):
        return [_plain(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _answer(function: str, args: list[Any]) -> dict[str, Any]:
    try:
        values = [_handle(arg) if isinstance(arg, str) else arg for arg in args]
        if function == "nvmlDeviceGetFieldValues":
            values = [values[0], list(zip(values[1::2], values[2::2], strict=True))]
        call = getattr(pynvml, function, None)  # an older binding lacks newer functions
        return {"status": 0, "value": _plain(call(*values))} if call else {"status": _FUNCTION_NOT_FOUND}
    except pynvml.NVMLError as error:
        return {"status": error.value}


def main() -> None:
    # The library may print. Replies get a descriptor of their own.
    with open(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)
        for line in sys.stdin:
            function, *args = json.loads(line)
            print(json.dumps(_answer(function, args)), file=replies)


if __name__ == "__main__":
    main()
