"""The doctor raises the alarm for a device that is off the bus, and for nothing else."""

import pytest

from tests.guest import machine


def outcomes(report, *wanted):
    return [(f["rule"], f["outcome"], f["subjects"]) for f in report["findings"] if f["outcome"] in wanted]


@pytest.mark.parametrize(
    "record",
    [
        *(f"{state}/doctor" for state in ("root", "user", "cpuset", "offline", "removed")),
        "silent/doctor-afterwards",
    ],
)
def test_no_false_alarm(guest, record):
    assert outcomes(guest.json(record), "warn", "fail") == []


def test_emulated_links_are_not_passed_either(guest):
    report, gpus = guest.json("root/doctor"), {gpu["id"] for gpu in guest.json("root/map")["gpus"]}
    assert len(gpus) == len(machine.GPUS)
    for rule in ("pcie-width", "pcie-speed"):
        assert gpus <= {
            s for r, _, subjects in outcomes(report, "not-checked") if r == rule for s in subjects
        }


@pytest.mark.parametrize("record", ["doctor", "doctor-as-user"])
def test_gpu_off_the_bus_is_lost(guest, record):
    (name,) = (gpu["id"] for gpu in guest.json("silent/map")["gpus"] if gpu["address"] == "0000:24:00.0")
    report = guest.json(f"silent/{record}", status=1)
    assert outcomes(report, "warn", "fail") == [("device-lost", "fail", [name])]
