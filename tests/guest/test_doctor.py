"""The doctor raises the alarm for a device that is off the bus, and for nothing that is not so."""

import pytest

from tests.guest import machine


def outcomes(report, *wanted):
    return [(f["rule"], f["outcome"], f["subjects"]) for f in report["findings"] if f["outcome"] in wanted]


def alarms(report):
    """Leave out two that are true: the disguised GPUs have no driver, and Debian's kernel balances NUMA."""
    found = outcomes(report, "warn", "fail")
    standing = [alarm for alarm in found if alarm[:2] in (("gpu-driver", "warn"), ("numa-balancing", "warn"))]
    assert {rule for rule, _, _ in standing} == {"gpu-driver", "numa-balancing"}
    return [alarm for alarm in found if alarm not in standing]


@pytest.mark.parametrize(
    "record",
    [
        *(f"{state}/doctor" for state in ("root", "user", "cpuset", "offline", "removed")),
        "silent/doctor-afterwards",
        "errors/doctor",
    ],
)
def test_no_false_alarm(guest, record):
    assert alarms(guest.json(record, status=1)) == []


def test_emulated_links_are_not_passed_either(guest):
    report, gpus = guest.json("root/doctor", status=1), {gpu["id"] for gpu in guest.json("root/map")["gpus"]}
    assert len(gpus) == len(machine.GPUS)
    for rule in ("pcie-width", "pcie-speed"):
        assert gpus <= {
            s for r, _, subjects in outcomes(report, "not-checked") if r == rule for s in subjects
        }


@pytest.mark.parametrize("record", ["doctor", "doctor-as-user"])
def test_gpu_off_the_bus_is_lost(guest, record):
    (name,) = (gpu["id"] for gpu in guest.json("silent/map")["gpus"] if gpu["address"] == "0000:24:00.0")
    report = guest.json(f"silent/{record}", status=1)
    assert alarms(report) == [("device-lost", "fail", [name])]
