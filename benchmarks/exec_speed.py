"""hopmap-exec against a bare start of its Python, with a plan and without. Prefer a regular install to an editable one."""

import os
import subprocess
import sys
import tempfile

from peers import HOPMAP, in_tree, race

from tests.builder import machines

EXEC, BARE = f"{HOPMAP}-exec", [sys.executable, "-c", "pass"]
# Enough starts that making the namespace does not count.
REPEAT = ["sh", "-c", 'for n in 0 1 2 3 4 5 6 7 8 9; do "$@" || exit; done', "sh"]

with tempfile.TemporaryDirectory() as scratch:
    here, there = f"{scratch}/here.plan", f"{scratch}/mi300a.plan"
    tree = machines.mi300a("CPX").write(f"{scratch}/tree")
    subprocess.run([HOPMAP, "place", "-n", "1", "--emit", "plan", "-o", here], check=True)
    subprocess.run([HOPMAP, "place", "-i", tree, "-n", "24", "--emit", "plan", "-o", there], check=True)
    met = [
        race("this node, with a plan", [EXEC, "--plan", here, "true"], BARE, 1.5, rounds=101),
        race("this node, without", [EXEC, "true"], BARE, 8, rounds=31),
    ]
    os.environ |= {"OMPI_COMM_WORLD_LOCAL_RANK": "0", "OMPI_COMM_WORLD_LOCAL_SIZE": "24"}
    ours, bare = in_tree(tree, *REPEAT, EXEC, "--plan", there, "true"), in_tree(tree, *REPEAT, *BARE)
    met.append(race("24 partitions, with a plan, 10 starts", ours, bare, 1.5, rounds=11))
    unplanned = in_tree(tree, *REPEAT, EXEC, "true")
    met.append(race("24 partitions, without, 10 starts", unplanned, bare, 8, rounds=3))
sys.exit(not all(met))
