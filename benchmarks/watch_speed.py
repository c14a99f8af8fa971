"""What `hopmap watch` costs on eight GPUs: CPU at one sample a second, the pace at 100, and memory over 100,000."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import HOPMAP, in_tree, verdict

from tests.builder import machines
from tests.builder.changing import Changing
from tests.builder.nvidia import build_stand_in

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--samples", type=int, default=100_000, help="for the memory test")
options = parser.parse_args()


def family(pid):
    yield pid
    for task in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{task}/children") as children:
            for child in children.read().split():
                yield from family(child)


def cpu_seconds(pid):
    total = 0
    for member in family(pid):
        for task in os.listdir(f"/proc/{member}/task"):
            with open(f"/proc/{member}/task/{task}/schedstat") as file:
                total += int(file.read().split()[0]) / 1e9
    return total


def resident_bytes(pid):
    total = 0
    for member in family(pid):
        with open(f"/proc/{member}/statm") as file:
            total += int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return total


def between(command, interval, first, last, gauge):
    """Return what a gauge of the process and the sample's own time read at two samples, past the start-up."""
    arguments = [*command, "--interval", str(interval), "--count", str(last + 1000)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        marks = []
        for number, line in enumerate(process.stdout, 1):
            if number in (first, last):
                marks.append((gauge(process.pid), json.loads(line)["seconds"]))
            if number == last:
                break
    return marks


def keep_moving(node):
    """Traffic on every link, so that no sample equals the one before."""
    flows = {(a, b): 1000 * (8 * a + b) for a in range(8) for b in range(8) if a != b}
    while True:
        node.second_passes(flows)
        time.sleep(0.005)


def measure(title, tree):
    watch = in_tree(tree, HOPMAP, "watch")
    (cpu0, at0), (cpu1, at1) = between(watch, 1, 12, 42, cpu_seconds)
    share = (cpu1 - cpu0) / (at1 - at0)
    print(f"{title}, 1 sample a second: {share:.2%} of a core ({verdict(share <= 0.01)} 1%)")
    (cpu0, at0), (cpu1, at1) = between(watch, 0.01, 100, 1100, cpu_seconds)
    pace, load = 1000 / (at1 - at0), (cpu1 - cpu0) / (at1 - at0)
    print(f"{title}, 100 asked: {pace:.1f} a second, on {load:.0%} of a core ({verdict(pace >= 99)} 99)")
    (early, _), (late, _) = between(watch, 0.001, options.samples // 20, options.samples, resident_bytes)
    flat = late <= 1.05 * early
    print(
        f"{title}, {options.samples} samples: {early / 1e6:.1f} MB, then {late / 1e6:.1f} MB ({verdict(flat)} 5% more)"
    )
    return share <= 0.01 and pace >= 99 and flat


with tempfile.TemporaryDirectory() as scratch:
    node = Changing(machines.mi300x(), f"{scratch}/amd")
    mover = multiprocessing.get_context("fork").Process(target=keep_moving, args=(node,), daemon=True)
    mover.start()
    met = measure("8 MI300X", node.root)
    mover.kill()
    machine = machines.h100()
    machine.nvidia.busy()
    os.environ |= machine.nvidia.serve(build_stand_in(Path(scratch)), Path(scratch, "table"))
    met &= measure("8 H100", machine.write(f"{scratch}/nvidia"))
sys.exit(not met)
