"""Scenarios in which numactl, started through hopmap-exec, says what it was bound to."""

from pathlib import Path

from tests.guest.inside import changes
from tests.guest.inside.commands import become_user, program

PLAN = """hopmap-plan 1
cpus 0-15
rank 0 cpus=2-3 memory=0,3
rank 1 cpus=12-15 memory=1
end
"""


def wrapper():
    Path("plan").write_text(PLAN)
    job = changes.cpuset("ranks", cpus="8-13", mems="1")
    for name, rank, options, *steps in (
        ("first", 0, "--plan plan", become_user),
        ("second", 1, "--plan plan"),
        ("cut", 1, "--plan plan", job),
        ("outside", 0, "--plan plan", job),
        ("unplanned-0", 0, "", job),
        ("unplanned-1", 1, "", job),
    ):
        launcher = f"env MPI_LOCALRANKID={rank} MPI_LOCALNRANKS=2"
        program(name, f"{launcher} hopmap-exec {options} numactl --show", *steps)
    narrow = "taskset -c 8-11 env MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2"
    program("own-mask", f"{narrow} hopmap-exec numactl --show")
