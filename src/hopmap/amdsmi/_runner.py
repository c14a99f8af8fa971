"""Runs an unchanged program whose `import amdsmi` is to give one of hopmap's modules."""

import importlib
import os
import runpy
import sys


def run_program(module_name: str) -> None:
    usage = f"usage: python -m {module_name} PROGRAM.py [ARGUMENT]..."
    if sys.argv[1:2] in (["-h"], ["--help"]):
        print(
            f"{usage}\nRuns a program that imports amdsmi, on this machine or on the saved node in HOPMAP_INPUT."
        )
        return
    if len(sys.argv) < 2 or not os.path.isfile(sys.argv[1]):
        print(
            f"hopmap: {f'there is no file {sys.argv[1]!r}; ' if sys.argv[1:] else ''}{usage}", file=sys.stderr
        )
        sys.exit(2)
    module = importlib.import_module(module_name)
    sys.modules["amdsmi"] = module
    for part in (
        "amdsmi_interface",
        "amdsmi_exception",
    ):  # AMD's package is made of these, and programs name them
        sys.modules[f"amdsmi.{part}"] = module
        setattr(module, part, module)
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
