"""Registers and tables that only root may read, against lspci and dmidecode; and injected AER errors."""

import json
import re

import pytest

from hopmap.importers.dmidecode import parse
from tests.guest import machine

_ACS_BITS = ("SrcValid", "TransBlk", "ReqRedir", "CmpltRedir", "UpstreamFwd", "EgressCtrl", "DirectTrans")


def said(report, rule):
    return [finding for finding in report["findings"] if finding["rule"] == rule]


def bridges(guest):
    """Return the addresses of the bridges above a GPU or NIC."""
    node = guest.json("root/map")
    parents = {device["address"]: device["parent"] for device in node["pci"]}
    found, level = set(), {device["address"] for device in node["gpus"] + node["nics"]}
    while level := {parents[address] for address in level} - {None}:
        found |= level
    return found


def noisy_nic(guest):
    (name,) = (nic["id"] for nic in guest.json("root/map")["nics"] if nic["address"] == machine.NOISY_NIC)
    return name


def test_acs_control_words_are_those_of_lspci(guest):
    theirs = {}
    for entry in guest.text("registers/lspci").strip().split("\n\n"):
        line = re.search(r"ACSCtl:(.*)", entry)
        theirs[entry.split()[0]] = line and sum(1 << n for n, b in enumerate(_ACS_BITS) if f"{b}+" in line[1])
    ours, wanted = guest.json("registers/root")["acs"], bridges(guest)
    assert {address: ours[address] for address in wanted} == {address: theirs[address] for address in wanted}
    assert ours["0000:20:00.0"] & 0xC == 0xC and ours["0000:22:00.0"] is None  # both cases were compared


def test_dimms_are_those_of_dmidecode(guest):
    printed, ours = guest.text("registers/dmidecode"), guest.json("registers/root")["dimms"]
    for key, column in (("Speed", 2), ("Configured Memory Speed", 3)):
        theirs = re.findall(rf"^\t{key}: (\d+)", printed, re.MULTILINE)
        assert [str(dimm[column]) for dimm in ours if dimm[1]] == theirs
    assert [dimm[0] for dimm in ours] == re.findall(r"^\tLocator: (.*)", printed, re.MULTILINE)
    assert [dimm[1] >> 20 for dimm in ours] == [mib for mib, _ in machine.DIMMS]
    assert [dimm[3] for dimm in ours[:3]] == [speed for _, speed in machine.DIMMS[:3]]


def test_dmidecodes_text_is_known_to_be_a_guests(guest):
    assert parse(guest.text("registers/dmidecode"), "text")[0].described.virtual


def test_acs_and_channels_stay_quiet_in_a_guest(guest):
    report = guest.json("registers/doctor", status=1)
    for rule in ("pcie-acs", "memory-channels"):
        assert {finding["outcome"] for finding in said(report, rule)} == {"not-applicable"}
    assert "at 4400 MT/s (rated 4800): CPU0_DIMM_C1" in str(said(report, "memory-channels")[0]["evidence"])


def test_what_needs_root_is_not_checked_for_a_user(guest):
    seen = guest.json("registers/user")
    assert {seen["dimms"], *(seen["acs"][address] for address in bridges(guest))} == {"denied"}
    for rule in ("pcie-acs", "memory-channels"):
        (finding,) = said(guest.json("registers/doctor-as-user", status=1), rule)
        assert finding["outcome"] == "not-checked" and "root" in finding["remedy"]


def test_no_error_is_reported_before_one_is_injected(guest):
    outcomes = {
        finding["outcome"] for finding in said(guest.json("registers/doctor", status=1), "link-errors")
    }
    assert "pass" in outcomes and outcomes <= {"pass", "not-checked"}


@pytest.mark.parametrize("record", ["doctor", "doctor-as-user"])
def test_past_errors_are_a_note_with_the_totals_of_both_ends(guest, record):
    (note,) = (
        f for f in said(guest.json(f"errors/{record}", status=1), "link-errors") if f["outcome"] == "note"
    )
    assert note["subjects"] == [noisy_nic(guest)]
    assert sorted(line.rpartition("0000:")[2] for line in note["evidence"]) == [
        "50:01.0/aer_dev_correctable: 3",
        "52:00.0/aer_dev_correctable: 1",
    ]


def test_watch_sees_errors_rise(guest):
    assert re.findall(r"TOTAL_ERR_\w+ (\d+)", guest.text("errors/counters")) == ["4", "1"]
    first, *_, last = map(json.loads, guest.text("errors/watch").splitlines())
    assert first["findings"] == []
    risen = {
        (link["a"], name): (count["total"], count["last_minute"])
        for link in last["links"]
        for name, count in link["errors"].items()
        if count["last_minute"]
    }
    assert risen == {(machine.NOISY_PORT, "correctable"): (5, 1), (machine.NOISY_PORT, "nonfatal"): (1, 1)}
    assert [(f["rule"], f["outcome"], f["subjects"]) for f in last["findings"]] == [
        ("link-errors", "warn", [noisy_nic(guest)])
    ]
