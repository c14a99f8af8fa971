"""`hopmap map --json` against rocm-smi on 32 partitions, and against lstopo on 2,048 threads."""

import argparse
import sys
import tempfile

from peers import HOPMAP, in_tree, need, peak_bytes, race, verdict

from tests.builder import machines

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gpu-tree", help="a folder with sys/, instead of the made-up 32-partition node")
parser.add_argument("--cpu-tree", help="a folder with sys/, instead of the made-up 2,048-thread node")
options = parser.parse_args()
rocm_smi, lstopo = need("rocm-smi", "rocm-smi=7.0.2 from conda-forge"), need("lstopo-no-graphics", "hwloc")

with tempfile.TemporaryDirectory() as scratch:
    gpus = options.gpu_tree or machines.mi308x_partitioned().write(f"{scratch}/gpus")
    cpus = options.cpu_tree or machines.huge().write(f"{scratch}/cpus")
    big = [HOPMAP, "map", "--json", "-i", cpus]
    met = [
        race(
            "32 partitions",
            in_tree(gpus, HOPMAP, "map", "--json"),
            in_tree(gpus, rocm_smi, "--showtopo"),
            0.5,
        ),
        race("2,048 threads", big, [lstopo, "-i", cpus, "--of", "xml", "-"], 1.0),
    ]
    peak = peak_bytes(big)
    print(f"2,048 threads: peak memory {peak / 1e6:.0f} MB ({verdict(peak < 100e6)} 100)")
sys.exit(not all(met) or peak >= 100e6)
