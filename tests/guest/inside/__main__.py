"""Runs each scenario in a folder of its own, and copies that folder to the host."""

import os
import shutil
import time
import traceback
from pathlib import Path

from tests.guest.inside import changes, commands, discovery, hardware, jobs, memory, ranks

OUT = Path("/run/out")
# Each leaves the machine as it found it, but for the last: error counters cannot be cleared.
SCENARIOS = (
    discovery.root,
    discovery.user,
    discovery.identifiers,
    hardware.registers,
    discovery.no_gpus,
    discovery.cpuset,
    memory.pages,
    jobs.audit,
    ranks.wrapper,
    discovery.silent,
    discovery.offline,
    discovery.removed,
    hardware.errors,
)


def main():
    changes.open_python_to_users()
    commands.preload()
    changes.disguise_gpus()
    for scenario in SCENARIOS:
        start, folder = time.monotonic(), Path("/run/tmp", scenario.__name__)
        folder.mkdir()
        folder.chmod(0o777)
        os.chdir(folder)
        try:
            scenario()
        except Exception:  # only this scenario's tests fail
            Path("crash").write_text(traceback.format_exc())
        shutil.copytree(folder, OUT / folder.name)
        print(f"{folder.name}: {time.monotonic() - start:.1f} s", flush=True)
    (OUT / "finished").touch()


main()
