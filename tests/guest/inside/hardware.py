"""Scenarios about what only root may read, and about errors on PCIe links."""

import json
import os
import struct
import threading
import time
from pathlib import Path

import hopmap as library
from hopmap.model.unknown import Unknown
from tests.guest.inside.changes import PCI
from tests.guest.inside.commands import become_user, call, hopmap, program
from tests.guest.machine import NOISY_NIC, NOISY_PORT

_BAD_TLP, _POISONED_TLP = 0x40, 0x1000


def _print_evidence():
    evidence = library.load().evidence
    found = {
        "acs": {address: function.acs for address, function in evidence.functions.items()},
        "dimms": evidence.dimms
        if isinstance(evidence.dimms, Unknown)
        else [(dimm.locator, dimm.size_bytes, dimm.rated, dimm.configured) for dimm in evidence.dimms],
    }
    print(json.dumps(found, default=lambda unknown: unknown.why))


def registers():
    program("lspci", "lspci -D -vvv")
    program("dmidecode", "dmidecode")
    call("root", _print_evidence)
    call("user", _print_evidence, become_user)
    hopmap("doctor", "doctor --json --all")
    hopmap("doctor-as-user", "doctor --json --all", become_user)


def _inject(address, kind):
    """Raise one error through the kernel's aer_inject module, and wait until it is counted."""
    counter = PCI / address / f"aer_dev_{kind}"
    before, deadline = counter.read_text(), time.monotonic() + 20
    statuses = (0, _BAD_TLP) if kind == "correctable" else (_POISONED_TLP, 0)
    error = struct.pack("BBB7I", int(address[5:7], 16), int(address[8:10], 16), 0, *statuses, 0, 0, 0, 0, 0)
    Path("/dev/aer_inject").write_bytes(error)
    while counter.read_text() == before:
        assert time.monotonic() < deadline, f"{counter} did not rise"
        time.sleep(0.05)


def _inject_after_first_sample():
    def wait_and_inject():
        while not os.fstat(1).st_size:
            time.sleep(0.05)
        _inject(NOISY_PORT, "correctable")
        _inject(NOISY_NIC, "nonfatal")

    threading.Thread(target=wait_and_inject, daemon=True).start()


def errors():
    for _ in range(3):
        _inject(NOISY_PORT, "correctable")
    _inject(NOISY_NIC, "correctable")
    hopmap("doctor", "doctor --json --all")
    hopmap("doctor-as-user", "doctor --json --all", become_user)
    # Counters that stand still are read every five seconds.
    hopmap("watch", "watch --json --interval 1s --count 9", _inject_after_first_sample)
    program("counters", f"cat {PCI}/{NOISY_PORT}/aer_dev_correctable {PCI}/{NOISY_NIC}/aer_dev_nonfatal")
