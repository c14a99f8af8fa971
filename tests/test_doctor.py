"""Each rule where it fires, where its look-alike does not, and where its evidence is missing.

F-numbers are public reports from the field, rebuilt as trees. test_rules.py and test_channels.py have the other rules.
"""

import errno
import re
import struct

import pytest

import hopmap
from hopmap.diagnosis.doctor import ELSEWHERE, RULES
from hopmap.diagnosis.rulebook import rulebook
from hopmap.loading.capture import capture as take
from hopmap.source.snapshot import encode
from tests.builder import machines
from tests.builder.amd import KFD, MI210, RADEON, Amd
from tests.builder.host import CPU, GIB, Machine
from tests.builder.nvidia import H100_PCIE, T4, Model, Nvidia
from tests.builder.settings import THP, acs, bridges, gpu_functions, iommu, process, tune, window
from tests.support import ROOT, alarms, capture, captures, findings, run, run_json

H100_NVL = Model(0x2321, "NVIDIA H100 NVL", (9, 0), 94 * GIB, 18)


def pcie_box(model=H100_PCIE, gpus=2, nic=False, switch=True):
    """GPUs on PCIe alone, under one switch or each on a root port."""
    machine = Machine(2, model="AMD EPYC 7763")
    count = gpus + nic
    ports = (
        machine.switch(machine.root_port(0, 0), 1, count)[1]
        if switch
        else [machine.root_port(0x10 * n, 0) for n in range(count)]
    )
    buses = [3 + n if switch else 0x10 * n + 1 for n in range(count)]
    if isinstance(model, Model):
        machine.nvidia = Nvidia(machine)
        for port, bus in list(zip(ports, buses, strict=True))[:gpus]:
            machine.nvidia.card(port, bus, model)
    else:
        machine.amd = Amd(machine)
        for port, bus in list(zip(ports, buses, strict=True))[:gpus]:
            machine.amd.card(port, bus, model)
        machine.amd.finish()
    if nic:
        machine.infiniband(ports[-1], buses[-1], 0)
    return machine


def rewired(change):
    machine = machines.mi300x(cores=2, finish=False)
    change(machine.amd)
    machine.amd.finish()
    return machine


def unwire(amd, a, b):
    del amd.wires[id(amd.cards[a]), id(amd.cards[b])], amd.wires[id(amd.cards[b]), id(amd.cards[a])]


def leave_hive(amd, card=7):
    amd.cards[card].hive = 0
    for other in range(8):
        if other != card:
            unwire(amd, card, other)


def mi210_hives():
    machine = Machine(2)
    machine.amd = amd = Amd(machine)
    for n in range(8):
        amd.card(machine.root_port(0x10 * n, n // 4), 0x10 * n + 1, MI210, hive=1 + n // 4)
    amd.mesh()
    amd.finish()
    return machine


BASES = {
    "mi300x": lambda: machines.mi300x(cores=2),
    "cpx": lambda: machines.mi300x("CPX", cores=2),
    "mi300a": machines.mi300a,
    "mi250x": machines.mi250x,
    "mi210 hives": mi210_hives,
    "h100": lambda: machines.h100(cores=2),
    "gh200": lambda: machines.gh200x4(cores=2),
    "nvidia pair": pcie_box,
    "one nvidia": lambda: pcie_box(gpus=1),
    "nvl pair": lambda: pcie_box(H100_NVL),
    "nvidia flat": lambda: pcie_box(gpus=2, nic=True, switch=False),
    "one flat": lambda: pcie_box(gpus=1, nic=True, switch=False),
    "gpu and nic": lambda: pcie_box(gpus=1, nic=True),
    "t4 pair": lambda: pcie_box(T4),
    "mi210 pair": lambda: pcie_box(MI210),
    "radeon pair": lambda: pcie_box(RADEON),
    "missing wire": lambda: rewired(lambda amd: unwire(amd, 0, 1)),
    "split hive": lambda: rewired(leave_hive),
}


def build(base, change=None):
    machine = tune(BASES[base]())
    process(machine, page_bytes=65536 if base == "gh200" else 4096)
    machine.cgroup(f"0-{machine.total - 1}", ",".join(map(str, machine.node_cpus)))
    if change:
        change(machine)
    return machine


def put(path, value):
    return lambda machine: machine.set(path, value)


def deny(*endings):
    def change(machine):
        for path in [path for path in machine.files if path.endswith(endings)]:
            machine.fail(path, errno.EACCES)

    return change


def both(*changes):
    return lambda machine: [change(machine) for change in changes]


def all_ports(control):
    return lambda machine: [acs(machine, folder, control) for folder in bridges(machine)]


def as_user(machine):
    for folder in bridges(machine):
        machine.set(f"{folder}/config", machine.files[f"{folder}/config"][:64])


def mode(kind):
    return lambda machine: iommu(machine, kind)


def run_as(environment=None, **options):
    return lambda machine: process(machine, environment, **options)


def saved(machine):
    del machine.answers["process"]
    machine.devices.clear()
    machine.remove("/sys/fs/cgroup")
    machine.remove("/proc/self")


def no_nvml(machine):
    del machine.answers["nvml"]


def nvml(*key, **answer):
    return lambda machine: machine.nvidia.set(*key, **answer)


def fabric(state, status):
    return nvml("GpuFabricInfo", "gpu0", value={"state": state, "status": status})


def links_down(gpu, links):
    return lambda machine: [machine.nvidia.set("Field", f"gpu{gpu}", 165, link, value=0) for link in links]


def first_gpu(name, value):
    return lambda machine: machine.put(gpu_functions(machine)[0].folder, **{name: value})


def first_window(start, size):
    return lambda machine: window(machine, gpu_functions(machine)[0], start, size)


def storm(name, step):
    """The counter rises between the doctor's two readings."""

    def change(machine):
        path = f"{gpu_functions(machine)[0].folder}/{name}"
        label = "" if "replay" in name else "TOTAL_ERR_FATAL "
        machine.set(path, f"{label}5000")
        machine.after = lambda seconds: (machine.set(path, f"{label}{5000 + step}"), machine)[1]

    return change


def link_status(*first):
    """gpu_metrics 1.7, with these states on the first GPU's ports."""

    def change(machine):
        for number, function in enumerate(gpu_functions(machine)):
            blob = bytearray(b"\xff" * 2208)
            struct.pack_into("<HBB", blob, 0, len(blob), 1, 7)
            struct.pack_into("<7H", blob, 264, *(first if number == 0 or not any(first) else [1] * 7))
            machine.put(function.folder, gpu_metrics=bytes(blob))

    return change


def unbind(driver):
    def change(machine):
        function = gpu_functions(machine)[0]
        machine.links.pop(f"{function.folder}/driver")
        machine.put(function.folder, uevent="PCI_ID=1002:740F" + f"\nDRIVER={driver}" * bool(driver))

    return change


def cached(percent):
    def change(machine):
        text = f"Node 1 MemTotal: 100000000 kB\nNode 1 MemFree: 1000 kB\nNode 1 FilePages: {percent}000000 kB"
        machine.set("/sys/devices/system/node/node1/meminfo", text)

    return change


def nics_down(*numbers):
    return lambda machine: [
        machine.set(machine.real(f"/sys/class/infiniband/mlx5_{n}/ports/1/state"), "1: DOWN") for n in numbers
    ]


def hide_all_but(kept):
    return lambda machine: [
        machine.amd.hide(card) for card in machine.amd.cards if card is not machine.amd.cards[kept]
    ]


GUEST = put("/proc/cpuinfo", "processor\t: 0\nmodel name\t: AMD EPYC\nflags\t\t: fpu lm hypervisor")
NO_KFD = lambda machine: (machine.remove(KFD), saved(machine))  # noqa: E731
PARANOID = put("/proc/sys/kernel/perf_event_paranoid", 2)
PROPRIETARY = put("/sys/module/nvidia/taint", "POE")

# The rule, the machine, what is changed on it, the rule's worst outcome, and words of that finding.
CASES = [
    ("link-errors", "mi210 pair", storm("pcie_replay_count", 40), "warn", "more than the 16 packets a minute"),
    ("link-errors", "mi210 pair", storm("aer_dev_fatal", 1), "fail", "new uncorrectable"),
    ("link-errors", "mi210 pair", storm("pcie_replay_count", 1), "note", "since boot"),  # F17
    ("link-errors", "mi210 pair", first_gpu("pcie_replay_count", 2**32 - 1), "pass", ""),  # F20
    ("link-errors", "nvidia pair", nvml("Field", "gpu1", 94, 0, value=7), "note", "NVML gpu1: 7"),
    ("link-errors", "nvidia pair", deny("fatal", "correctable"), "not-checked", ""),
    ("xgmi-links", "missing wire", None, "fail", "gpu0 and gpu1 have 0 of the 1 XGMI link"),
    ("xgmi-links", "split hive", None, "fail", "not in the XGMI hive of the other 7"),
    ("xgmi-links", "mi300x", link_status(0, 1, 1, 1, 1, 1, 1), "fail", "is down"),
    ("xgmi-links", "mi250x", None, "pass", ""),  # F01
    ("xgmi-links", "mi210 hives", None, "pass", ""),
    ("xgmi-links", "mi300x", both(GUEST, link_status(*[0] * 7)), "not-checked", "not supported"),  # F20
    ("xgmi-links", "mi300x", hide_all_but(2), "not-checked", ""),
    ("xgmi-links", "cpx", None, "not-checked", ""),
    ("nvlinks", "h100", links_down(3, [0, 1]), "warn", "16 NVLinks up, where its siblings have 18: 400 instead of 450"),
    ("nvlinks", "h100", links_down(3, range(18)), "fail", "no NVLink is up"),
    ("nvlinks", "h100", nvml("Field", "gpu3", 165, 0, value=2), "pass", ""),  # asleep
    ("nvlinks", "nvl pair", None, "note", "no NVLink; peer traffic uses PCIe"),  # F16
    ("nvlinks", "h100", no_nvml, "not-checked", ""),
    ("nvswitch-fabric", "h100", fabric(1, 0), "fail", "not ready"),
    ("nvswitch-fabric", "h100", fabric(3, 999), "fail", "not ready"),
    ("nvswitch-fabric", "h100", both(fabric(2, 0), put("/proc/uptime", "50.1 1")), "note", "yet"),
    ("nvswitch-fabric", "h100", nvml("GpuFabricInfo", "gpu0", status=3), "not-checked", ""),
    ("pcie-acs", "gpu and nic", all_ports(0x001D), "warn", "0000:02:00.0 0000:02:01.0. Devices"),  # F12
    ("pcie-acs", "gpu and nic", all_ports(0x0001), "pass", ""),
    ("pcie-acs", "gpu and nic", all_ports(None), "pass", "no ACS"),
    ("pcie-acs", "gpu and nic", both(all_ports(0x001D), as_user), "not-checked", "needs root"),
    ("pcie-acs", "gpu and nic", both(all_ports(0x001D), GUEST), "not-applicable", "needs ACS"),
    ("pcie-acs", "nvidia pair", all_ports(0x001D), "warn", "gpu0-gpu1"),
    ("pcie-acs", "nvl pair", both(all_ports(0x001D), lambda m: m.nvidia.wire(0, 1, 12)), "not-applicable", ""),
    ("pcie-acs", "nvidia flat", all_ports(0x001D), "not-applicable", ""),
    ("iommu", "nvidia pair", mode("DMA-FQ"), "warn", "wrong data"),  # F13
    ("iommu", "nvidia pair", both(mode("DMA"), put("/proc/cmdline", "iommu=pt")), "warn", "any memory"),
    ("iommu", "nvidia pair", mode(None), "pass", ""),
    ("iommu", "nvidia pair", both(mode("DMA"), GUEST), "not-applicable", ""),
    ("iommu", "nvidia pair", both(mode("DMA"), lambda m: m.nvidia.peer_access(0, 1, 1)), "not-applicable", ""),
    ("iommu", "one nvidia", mode("DMA-FQ"), "not-applicable", ""),
    ("iommu", "gh200", mode("DMA-FQ"), "not-applicable", ""),
    ("iommu", "mi300a", mode("DMA-FQ"), "warn", "off on the MI300A"),
    ("iommu", "mi300x", mode("DMA-FQ"), "warn", "iommu=pt"),
    ("iommu", "mi300x", mode(None), "note", "255 CPUs"),
    ("iommu", "radeon pair", mode("DMA-FQ"), "pass", ""),
    ("iommu", "radeon pair", None, "note", "translation"),
    ("iommu", "nvidia pair", deny("/type"), "not-checked", ""),
    ("peer-bar", "mi210 pair", first_window(GIB, 256 << 20), "warn", "256 MiB of 64 GiB"),
    ("peer-bar", "mi210 pair", first_window(1 << 45, 64 * GIB), "warn", "44-bit"),
    ("peer-bar", "radeon pair", both(first_window(1 << 45, 64 * GIB), mode("DMA")), "pass", ""),
    ("peer-bar", "mi300x", first_window(1 << 50, 256 << 20), "not-applicable", ""),
    ("peer-bar", "mi210 pair", deny("/resource"), "not-checked", ""),
    ("shared-uplink", "nvidia pair", None, "note", "31.51 GB/s each"),
    ("shared-uplink", "t4 pair", None, "pass", ""),
    ("shared-uplink", "mi300x", None, "not-applicable", ""),
    ("shared-uplink", "nvidia pair", deny("current_link_speed"), "not-checked", ""),
    ("virtual-topology", "nvidia flat", GUEST, "warn", "virtual topology; distances are unreliable"),  # F18
    ("virtual-topology", "nvidia flat", both(GUEST, run_as(has_topology_file=True)), "pass", ""),
    ("virtual-topology", "nvidia flat", both(GUEST, put("/var/run/nvidia-topologyd/virtualTopology.xml", "")), "pass", ""),
    ("virtual-topology", "h100", GUEST, "pass", ""),
    ("virtual-topology", "one flat", GUEST, "not-applicable", ""),
    ("virtual-topology", "nvidia flat", deny("cpuinfo"), "not-checked", ""),
    ("gpu-driver", "mi210 pair", unbind(None), "fail", "amdgpu does not drive it"),
    ("gpu-driver", "mi210 pair", lambda m: m.remove(f"{KFD}/nodes/3"), "fail", "no node"),
    ("gpu-driver", "nvidia pair", nvml("Init", status=18), "warn", "version mismatch"),
    ("gpu-driver", "mi210 pair", unbind("vfio-pci"), "pass", ""),
    ("gpu-driver", "mi210 pair", NO_KFD, "not-checked", ""),
    ("gpu-order", "mi300x", None, "note", "HIP device 2 is gpu3; SMI device 2 is gpu2"),  # F06
    ("gpu-order", "mi300x", run_as({"HIP_VISIBLE_DEVICES": "2"}), "warn", "HIP_VISIBLE_DEVICES=2 selects others"),
    ("gpu-order", "mi300x", run_as({"ROCR_VISIBLE_DEVICES": "0,1,2,3"}), "note", ""),
    ("gpu-order", "h100", None, "pass", ""),
    ("gpu-order", "mi300x", NO_KFD, "not-checked", ""),
    ("gpu-mask", "mi210 pair", run_as({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}), "warn", "only one"),  # F07
    ("gpu-mask", "mi300x", both(hide_all_but(7), run_as({"CUDA_VISIBLE_DEVICES": "7"})), "warn", "8 present, 1 usable"),  # F08
    ("gpu-mask", "h100", run_as({"CUDA_VISIBLE_DEVICES": "0-3"}), "warn", "no ranges"),
    ("gpu-mask", "mi210 pair", run_as({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"}), "pass", ""),
    ("gpu-mask", "h100", run_as({"CUDA_VISIBLE_DEVICES": ""}), "note", ""),
    ("gpu-mask", "h100", saved, "not-checked", ""),
    ("gpu-access", "mi210 pair", lambda m: m.devices.update({"/dev/kfd": False}), "warn", "/dev/kfd may not be opened"),
    ("gpu-access", "mi300x", hide_all_but(0), "note", "8 present, 1 usable by this process; gpu0 is index 0"),  # F08
    ("gpu-access", "mi300x", saved, "not-checked", ""),
    ("gpu-distance", "mi210 pair", run_as(affinity=[4, 5]), "warn", "another allocation"),  # F10
    ("gpu-distance", "mi300x", run_as(affinity=[0]), "pass", ""),
    ("gpu-distance", "mi300x", saved, "not-checked", ""),
    ("memory-binding", "gh200", lambda m: m.cgroup("0-1", "4"), "warn", "GPU memory"),
    ("memory-binding", "gh200", None, "pass", ""),  # F05
    ("memory-binding", "gh200", saved, "not-checked", ""),
    ("rdma-path", "h100", nics_down(2), "warn", "mlx5_2, is down"),
    ("rdma-path", "h100", nics_down(1, 2, 3, 5, 6, 7), "note", ""),
    ("rdma-path", "h100", PROPRIETARY, "warn", "nvidia_peermem"),
    ("rdma-path", "h100", both(PROPRIETARY, put("/sys/module/nvidia_peermem/initstate", "live")), "pass", ""),
    ("rdma-path", "h100", run_as(locked_bytes=65536), "warn", "64 KiB"),
    ("rdma-path", "h100", run_as(shared_memory_bytes=64 << 20), "note", "--shm-size"),
    ("rdma-path", "nvidia pair", run_as(locked_bytes=65536), "not-applicable", ""),
    ("rdma-path", "h100", saved, "not-checked", ""),
    ("partitions", "cpx", lambda m: m.remove(f"{KFD}/nodes/65"), "warn", "7 of the 8"),  # F09
    ("partitions", "mi300a", first_gpu("current_memory_partition", "NPS4"), "warn", "the others in SPX/NPS1"),
    ("partitions", "cpx", lambda m: m.amd.hide(m.amd.cards[0], [3, 4]), "pass", ""),
    ("partitions", "mi300x", both(NO_KFD, deny("_partition")), "not-checked", ""),
    ("apu-memory", "mi300a", cached(60), "warn", "60% of its memory"),  # F11
    ("apu-memory", "mi300a", cached(5), "pass", ""),
    ("apu-memory", "mi300a", put("/sys/module/amdttm/parameters/pages_limit", 96 << 20), "note", "384 GiB of the 512"),
    ("apu-memory", "mi300x", cached(60), "not-applicable", ""),
    ("apu-memory", "mi300a", deny("node1/meminfo"), "not-checked", ""),
    ("numa-balancing", "mi300x", put("/proc/sys/kernel/numa_balancing", 1), "warn", "numa_balancing=0"),
    ("numa-balancing", "gh200", put("/proc/sys/kernel/numa_balancing", 1), "warn", ""),
    ("numa-balancing", "h100", put("/proc/sys/kernel/numa_balancing", 1), "not-applicable", ""),
    ("numa-balancing", "mi300x", deny("numa_balancing"), "not-checked", ""),
    ("page-settings", "mi300a", put(f"{THP}/enabled", "always [madvise] never"), "warn", "set to madvise"),
    ("page-settings", "mi300a", put("/proc/sys/vm/compaction_proactiveness", 0), "warn", "proactiveness=20"),
    ("page-settings", "gh200", run_as(page_bytes=4096), "warn", "64 KiB pages"),
    ("page-settings", "gh200", put("/proc/cmdline", "init_on_alloc=1"), "note", "leak"),
    ("page-settings", "mi300x", put(f"{THP}/enabled", "always madvise [never]"), "not-applicable", ""),
    ("page-settings", "mi300a", deny("/enabled"), "not-checked", ""),
    ("cpu-power", "gh200", put(f"{CPU}/cpu0/cpufreq/scaling_governor", "ondemand"), "warn", "is ondemand"),
    ("cpu-power", "mi300x", put(f"{CPU}/cpu0/cpuidle/state2/disable", 0), "note", "C2"),
    ("cpu-power", "mi300a", put(f"{CPU}/cpu0/cpuidle/state2/disable", 0), "not-applicable", ""),
    ("cpu-power", "gh200", deny("governor"), "not-checked", ""),
    ("counters", "gh200", PARANOID, "note", "CAP_PERFMON"),
    ("counters", "gh200", both(PARANOID, run_as(may_count=True, page_bytes=65536)), "pass", ""),
    ("counters", "mi300x", link_status(*[1] * 7), "note", "not supported"),  # F20
    ("counters", "gh200", deny("paranoid"), "not-checked", ""),
    ("hip-last-error", "mi300a", put("/opt/rocm/.info/version", "6.4.1-83"), "note", "after each kernel launch"),
    ("hip-last-error", "mi300a", run_as(rocm_version="6.2.0"), "note", "ROCm 6.2.0"),
    ("hip-last-error", "mi300a", None, "pass", ""),
    ("hip-last-error", "mi300a", lambda m: m.remove("/opt"), "not-checked", ""),
]  # fmt: skip


@pytest.mark.parametrize(("rule", "base", "change", "outcome", "words"), CASES)
def test_rule(rule, base, change, outcome, words):
    node = build(base, change).node()
    worst = findings(node, rule)[0]
    assert worst.outcome == outcome, worst
    assert words in " ".join((worst.message, *worst.evidence, worst.remedy or ""))
    if outcome in ("warn", "fail"):
        assert worst.evidence and (worst.remedy or "blacklist" in worst.message)
    others = {finding.rule for finding in alarms(node)} - {rule}
    assert others <= ({"virtual-topology"} if node.system.virtual is True else set())


def test_every_rule_is_tested_three_ways_and_explained():
    for rule in RULES.keys() - {"device-lost", "pcie-width", "pcie-speed", "locality", "memory-channels"}:
        outcomes = [case[3] for case in CASES if case[0] == rule]
        assert "not-checked" in outcomes and len(set(outcomes)) >= 3, rule
    assert {*RULES, *ELSEWHERE} <= rulebook().keys()
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [rule for rule in rulebook() if f"`{rule}`" not in manual] == []


@pytest.mark.parametrize("base", ["mi300x", "mi300a", "mi250x", "h100", "gh200"])
def test_a_tuned_node_has_no_alarm_and_is_checked_whole(base):
    found = hopmap.doctor(build(base).node())
    assert {finding.rule for finding in found} == {*RULES, *ELSEWHERE}
    assert [
        f for f in found if f.outcome in ("warn", "fail", "not-checked") and f.rule != "memory-channels"
    ] == []


def test_one_setting_on_eight_gpus_is_one_finding():
    node = build("mi300x", both(all_ports(0x1D), mode("DMA-FQ"))).node()
    assert [(f.rule, len(f.subjects)) for f in alarms(node)] == [("pcie-acs", 16), ("iommu", 8)]


def test_the_doctor_reads_nothing_that_has_an_effect():
    machine = build("mi300x")
    sleeper = machine.amd.cards[0].function.folder
    machine.put(f"{sleeper}/power", runtime_status="suspended")
    hopmap.doctor(machine.node())
    read = {real for _, real in machine.reads}
    assert not [path for path in read if path.endswith(("xgmi_error", "_err_count", "pcie_bw", "vpd"))]
    assert not read & {f"{sleeper}/{name}" for name in ("gpu_metrics", "pcie_replay_count", "config")}


@pytest.mark.parametrize("name", captures("hwloc-xml", "kfd", "nccl-xml", "sysfs"))
def test_no_published_capture_draws_a_failure_or_a_new_warning(name):
    assert {(f.rule, f.outcome) for f in alarms(hopmap.load(capture(name)))} <= {("locality", "warn")}


def saved_as(tmp_path, name, machine):
    hopmap.snapshot(tmp_path / name, machine.write(tmp_path / f"{name}.tree"), keep_identifiers=True)
    return tmp_path / name


def raised(document):
    return [
        (f["rule"], f["outcome"], f["subjects"])
        for f in document["findings"]
        if f["outcome"] in ("warn", "fail")
    ]


def test_a_baseline_catches_a_gpu_that_is_gone_and_names_it_by_address(tmp_path):
    before = saved_as(tmp_path, "before", pcie_box(MI210, gpus=3))
    after = saved_as(tmp_path, "after", pcie_box(MI210, gpus=2))
    assert raised(run_json("doctor", "-i", after)) == []
    assert raised(run_json("doctor", "-i", after, "--baseline", before, status=1)) == [
        ("device-lost", "fail", ["0000:05:00.0"])
    ]
    assert raised(run_json("doctor", "-i", before, "--baseline", after)) == []


def test_f16_links_that_the_baseline_had_are_a_failure():
    bridged = build("nvl pair", lambda machine: machine.nvidia.wire(0, 1, 12)).node()
    (worst, *_) = hopmap.doctor(build("nvl pair").node(), baseline=bridged)
    assert (worst.rule, worst.outcome, worst.subjects) == ("nvlinks", "fail", ("gpu0", "gpu1"))


def test_a_baseline_repeats_no_fault_that_a_rule_has_found():
    assert raised(
        run_json("doctor", "-i", "example:faulty", "--baseline", "example:mi300x", status=1)
    ) == raised(run_json("doctor", "-i", "example:faulty", status=1))


def test_ignoring_and_exit_statuses():
    rest = ("--ignore", "device-lost,pcie-width", "--ignore", "PCIE-SPEED")
    run("doctor", "-i", "example:faulty", *rest, "--fail-on", "fail")
    assert (
        run("doctor", "-i", "example:faulty", *rest, "--brief", status=1).stdout == "WARN: locality mlx5_5\n"
    )
    found = run_json("check", "-i", "example:faulty", *rest, "--ignore", "locality")["findings"]
    assert any(f["rule"] == "device-lost" and f["message"].startswith("ignored") for f in found)
    assert "did you mean pcie-width" in run("doctor", "--ignore", "pcie-widht", status=2).stderr
    assert "this machine" in run("doctor", "--load", "-i", "example:h100", status=2).stderr


def test_explaining():
    assert "needs root" in run("doctor", "--explain", "pcie-acs").stdout
    assert (
        set(re.findall(r"^\S+", run("doctor", "--explain", "all").stdout, re.MULTILINE)) == rulebook().keys()
    )
    assert "no rule 'acs'" in run("doctor", "--explain", "acs", status=2).stderr


def test_a_snapshot_keeps_the_evidence(tmp_path):
    machine = build(
        "gpu and nic",
        both(all_ports(0x1D), mode("DMA-FQ"), storm("aer_dev_fatal", 2), run_as(locked_bytes=8 << 20)),
    )
    (tmp_path / "node").write_bytes(encode(take(machine, "a test", keep_identifiers=False)))
    assert [finding.rule for finding in alarms(hopmap.load(tmp_path / "node"))] == [
        "link-errors",
        "pcie-acs",
        "iommu",
        "rdma-path",
    ]
