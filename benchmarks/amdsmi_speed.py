"""Import, init and every pair's weight, type and bandwidth on 32 partitions, against `rocm-smi --showtopo`."""

import argparse
import sys
import tempfile

from peers import in_tree, need, race

from tests.builder import machines

PROGRAM = """
from hopmap import amdsmi
amdsmi.amdsmi_init()
handles = amdsmi.amdsmi_get_processor_handles()
assert len(handles) == 32
for a in handles:
    for b in handles:
        if a != b:
            print(
                amdsmi.amdsmi_topo_get_link_weight(a, b),
                amdsmi.amdsmi_topo_get_link_type(a, b),
                amdsmi.amdsmi_get_minmax_bandwidth_between_processors(a, b),
            )
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gpu-tree", help="a folder with sys/, instead of the made-up 32-partition node")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    tree = options.gpu_tree or machines.mi308x_partitioned().write(scratch)
    theirs = in_tree(tree, need("rocm-smi", "rocm-smi=7.0.2 from conda-forge"), "--showtopo")
    sys.exit(not race("992 pairs", in_tree(tree, sys.executable, "-c", PROGRAM), theirs, 0.5))
