"""`hopmap doctor` against `hopmap map`, on eight AMD and on eight NVIDIA GPUs."""

import os
import sys
import tempfile
from pathlib import Path

from peers import HOPMAP, in_tree, race

from tests.builder import machines
from tests.builder.nvidia import build_stand_in
from tests.builder.settings import tune

with tempfile.TemporaryDirectory() as scratch:
    nvidia, met = tune(machines.h100()), True
    for title, machine in (("8 MI300X", tune(machines.mi300x())), ("8 H100", nvidia)):
        if machine is nvidia:
            os.environ |= nvidia.nvidia.serve(build_stand_in(Path(scratch)), Path(scratch, "table"))
        tree = machine.write(f"{scratch}/{title}")
        # This machine's own /proc and /dev may draw warnings, which do not matter here.
        met &= race(
            title, in_tree(tree, HOPMAP, "doctor", "--fail-on", "fail"), in_tree(tree, HOPMAP, "map"), 1.5
        )
sys.exit(not met)
