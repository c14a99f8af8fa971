"""What the tests of hopmap-exec share."""

import os
import subprocess

from tests.support import HOPMAP

EXEC = f"{HOPMAP}-exec"
CPUS = sorted(os.sched_getaffinity(0))


def launch(*args, env=None, status=0, prefix=(), **options):
    """Run the installed wrapper in an environment of only PATH and `env`."""
    done = subprocess.run(
        [*map(str, (*prefix, EXEC, *args))],
        env={"PATH": os.environ["PATH"]} | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def variables(*args, **options):
    """Return the environment that the program gets."""
    return dict(
        entry.split("=", 1) for entry in launch(*args, "env", "-0", **options).stdout.split("\0")[:-1]
    )


def refusal(*args, status, **options):
    done = launch(*args, "echo", "ran", status=status, **options)
    assert not done.stdout
    (line,) = done.stderr.splitlines()
    return line


def inline(*lines):
    return {"HOPMAP_PLAN_TEXT": ";".join(["hopmap-plan 1", *lines, "end"])}


def open_mpi(rank, size):
    return {"OMPI_COMM_WORLD_LOCAL_RANK": str(rank), "OMPI_COMM_WORLD_LOCAL_SIZE": str(size)}
