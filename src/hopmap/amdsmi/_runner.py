"""Runs an unchanged program whose `import amdsmi` is to give one of hopmap's modules."""

import importlib
import os
import re
import runpy
import sys
import tempfile

from hopmap.amdsmi._types import not_offered


def install(module_name: str) -> None:
    """Make `import amdsmi` give a module, in this process."""
    sys.modules["amdsmi"] = module = importlib.import_module(module_name)
    for part in (
        "amdsmi_interface",
        "amdsmi_exception",
    ):  # AMD's package is made of these, and programs name them
        sys.modules[f"amdsmi.{part}"] = module
        setattr(module, part, module)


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
    install(module_name)
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    # multiprocessing hands sys.path to the processes that it spawns, which must find the same amdsmi.
    with tempfile.TemporaryDirectory(prefix="hopmap-") as folder:
        with open(os.path.join(folder, "amdsmi.py"), "w") as alias:
            alias.write(f"from {__name__} import install\n\ninstall({module_name!r})\n")
        sys.path.insert(0, folder)
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
        except (ImportError, NameError) as error:
            # `from amdsmi import ...` replaces the module's own explanation with Python's.
            if name := re.search(r"name '(amdsmi_\w+|AmdSmi\w+)'", str(error)):
                error.add_note(str(not_offered(name[1])))
            raise
