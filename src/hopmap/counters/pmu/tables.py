"""The PMUs whose events hopmap can turn into traffic.

The codes are those of Linux: drivers/perf/arm_cspmu/nvidia_cspmu.c, arch/x86/events/intel/uncore_snbep.c, and
tools/perf/pmu-events/arch/x86/amdzen*. An SCF read beat is 32 bytes (likwid, groups/nvidia_grace/MEM.txt).
"""

import re
from collections.abc import Mapping

from msgspec import Struct

from hopmap.discovery.pmu import ROOT, parse_field
from hopmap.model.pmu import Pmu, PmuEvent, PmuField
from hopmap.model.unknown import Unknown, Why

READ, WRITE, BOTH = "read", "write", "both"
REQUESTS, OUTSTANDING, CYCLES = "requests", "outstanding", "cycles"
LOCAL, GPU, REMOTE = "local", "gpu", "remote"
MASKS = ("port", "rem_socket", "root_port")
"""Grace's filters. Before Linux 6.14 a PCIe or CNVLink event without its filter counts nothing."""

ELSEWHERE = Unknown(Why.ABSENT, ROOT, "only the machine that has this PMU knows")
_CACHE_LINE = 64


class Meaning(Struct, frozen=True):
    """What an event counts, and in whose memory. Events that differ only in `channel` add up."""

    place: str
    quantity: str
    bytes_per_count: float = 1
    channel: int = 0


class Family(Struct, frozen=True):
    """One kind of PMU. `meanings` is keyed by config, and each of `filters` is a word and its bits: none set is all."""

    key: str
    pattern: str
    sees: str
    counters: int
    fields: tuple[PmuField, ...]
    events: Mapping[str, str]
    meanings: Mapping[int, Meaning]
    filters: tuple[tuple[int, int], ...] = ()

    def describe(self, name: str) -> Pmu:
        """Return what a current kernel would say about this PMU."""
        events = tuple(PmuEvent(*pair) for pair in self.events.items())
        return Pmu(name, ELSEWHERE, ELSEWHERE, self.fields, events, self.sees)


class Unit(Struct, frozen=True):
    """One PMU of a family. None stands for all, as in a name without its number."""

    family: Family
    socket: int | None
    instance: int | None


def _fields(**formats: str) -> tuple[PmuField, ...]:
    return tuple(parse_field(*pair) for pair in formats.items())


def _nvidia(
    key: str,
    pattern: str,
    sees: str,
    codes: Mapping[str, int],
    meanings: Mapping[str, Meaning],
    filters: tuple[tuple[int, int], ...] = (),
    **formats: str,
) -> Family:
    codes = {**codes, "cycles": 1 << 32}
    by_code = {codes[name]: meaning for name, meaning in {**meanings, "cycles": Meaning("", CYCLES)}.items()}
    events = {name: f"event={code:#x}" for name, code in codes.items()}
    fields = _fields(event="config:0-32", **formats)
    return Family(
        key, pattern.replace("#", r"(?:_(?P<socket>\d{1,4}))?"), sees, 6, fields, events, by_code, filters
    )


def _link(key: str, name: str, sees: str, mask: str, width: int, far: str = REMOTE) -> Family:
    stems = {
        "rd_bytes": READ, "wr_bytes": WRITE, "total_bytes": BOTH, "rd_req": REQUESTS, "wr_req": None,
        "total_req": None, "rd_cum_outs": OUTSTANDING,
    }  # fmt: skip
    codes, meanings = {}, {}
    for n, (stem, quantity) in enumerate(stems.items()):
        for odd, (suffix, place) in enumerate((("loc", LOCAL), ("rem", far))):
            codes[f"{stem}_{suffix}"] = 2 * n + odd
            if quantity:
                meanings[f"{stem}_{suffix}"] = Meaning(place, quantity)
    formats = {mask: f"config1:0-{width - 1}"}
    return _nvidia(key, f"nvidia_{name}_pmu#", sees, codes, meanings, ((1, (1 << width) - 1),), **formats)


def _scf() -> Family:
    codes = {
        "bus_cycles": 0x1D,
        "scf_cache_allocate": 0xF0,
        "scf_cache_refill": 0xF1,
        "scf_cache": 0xF2,
        "scf_cache_wb": 0xF3,
    }
    # Local CPU memory, local GPU memory, any other socket, and socket 0, which the other three follow.
    for stem, (cmem, gmem, remote, first) in {
        "rd_data": (0x1A5, 0x16D, 0x1A2, 0x101),
        "rd_access": (0x1A6, 0x16E, 0x1A4, 0x12D),
        "rd_outstanding": (0x1A7, 0x16F, 0x1A3, 0x115),
        "wr_total_bytes": (0x1DB, 0x1A0, 0x1A1, None),
        "wb_data": (0x1AB, 0x173, None, 0x109),
        "wb_access": (0x1AC, 0x174, None, 0x135),
        "wr_data": (0x1B1, 0x179, None, 0x17C),
        "wr_access": (0x1CA, 0x17B, None, 0x139),
    }.items():
        codes |= {f"cmem_{stem}": cmem, f"gmem_{stem}": gmem}
        codes |= {f"remote_socket_{stem}": remote} if remote else {}
        codes |= {f"socket_{n}_{stem}": first + n for n in range(4)} if first else {}
    stems = (
        ("rd_data", READ, 32),
        ("wr_total_bytes", WRITE, 1),
        ("rd_access", REQUESTS, 1),
        ("rd_outstanding", OUTSTANDING, 1),
    )
    meanings = {
        f"{prefix}_{stem}": Meaning(place, quantity, size)
        for prefix, place in (("cmem", LOCAL), ("gmem", GPU), ("remote_socket", REMOTE))
        for stem, quantity, size in stems
    }
    return _nvidia(
        "scf", "nvidia_scf_pmu#", "CPUs, and other sockets' strongly ordered PCIe writes", codes, meanings
    )


SCF = _scf()
C2C0 = _link(
    "c2c0", "nvlink_c2c0", "a GPU's ATS-translated and EGM traffic, or the other Grace's PCIe", "port", 2
)
C2C1 = _link("c2c1", "nvlink_c2c1", "a GPU's traffic that is not ATS-translated", "port", 2)
CNVLINK = _link("cnvlink", "cnvlink", "other sockets' GPUs and PCIe devices", "rem_socket", 4, far=GPU)
PCIE = _link("pcie", "pcie", "reads and writes by PCIe devices", "root_port", 10)
GRACE = (SCF, C2C0, C2C1, CNVLINK, PCIE)

UCF = _nvidia(
    "ucf", "nvidia_ucf_pmu#", "memory traffic of every source",
    {
        "slc_access_rd": 0x111, "slc_access_wr": 0x112, "slc_bytes_rd": 0x113, "slc_bytes_wr": 0x114,
        "mem_access_rd": 0x121, "mem_access_wr": 0x122, "mem_bytes_rd": 0x123, "mem_bytes_wr": 0x124,
    },
    {"mem_bytes_rd": Meaning(LOCAL, READ), "mem_bytes_wr": Meaning(LOCAL, WRITE)},
    ((1, 0x7), (1, 0xF00)),
    src_loc_noncpu="config1:0", src_loc_cpu="config1:1", src_rem="config1:2",
    dst_loc_cmem="config1:8", dst_loc_gmem="config1:9", dst_loc_other="config1:10", dst_rem="config1:11",
)  # fmt: skip
ROOT_COMPLEX = _nvidia(
    "pcie-rc", r"nvidia_pcie_pmu_(?P<socket>\d{1,4})_rc(?:_(?P<instance>\d{1,4}))?", PCIE.sees,
    {"rd_bytes": 0, "wr_bytes": 1, "rd_req": 2, "wr_req": 3, "rd_cum_outs": 4},
    {
        "rd_bytes": Meaning(LOCAL, READ), "wr_bytes": Meaning(LOCAL, WRITE),
        "rd_req": Meaning(LOCAL, REQUESTS), "rd_cum_outs": Meaning(LOCAL, OUTSTANDING),
    },
    ((1, 0xFF), (2, 0x1F)),
    src_rp_mask="config1:0-7", src_bdf="config1:8-23", src_bdf_en="config1:24", dst_loc_cmem="config2:0",
    dst_loc_gmem="config2:1", dst_loc_pcie_p2p="config2:2", dst_loc_pcie_cxl="config2:3", dst_rem="config2:4",
)  # fmt: skip
TEGRA410 = (UCF, ROOT_COMPLEX)

_NUMBERED = r"(?:_(?P<instance>\d{1,4}))?"
_CONTROLLER = "one memory controller's reads and writes"
IMC = Family(
    "imc", f"(?:uncore_)?imc{_NUMBERED}", _CONTROLLER, 4, _fields(event="config:0-7", umask="config:8-15"),
    {
        "cas_count_read": "event=0x04,umask=0x03", "cas_count_write": "event=0x04,umask=0x0c",
        "cas_count_read_sch0": "event=0x05,umask=0xcf", "cas_count_write_sch0": "event=0x05,umask=0xf0",
        "cas_count_read_sch1": "event=0x06,umask=0xcf", "cas_count_write_sch1": "event=0x06,umask=0xf0",
    },
    {
        config: Meaning(LOCAL, quantity, _CACHE_LINE, channel)
        # Skylake, Ice Lake, Sapphire Rapids, and the second sub-channel of Granite Rapids.
        for read, write, channel in ((0x304, 0xC04, 0), (0xF04, 0x3004, 0), (0xCF05, 0xF005, 0), (0xCF06, 0xF006, 1))
        for config, quantity in ((read, READ), (write, WRITE))
    },
)  # fmt: skip
UMC = Family(
    "umc", f"amd_umc{_NUMBERED}", _CONTROLLER, 4, _fields(event="config:0-7", rdwrmask="config:8-9"), {},
    {0x10A: Meaning(LOCAL, READ, _CACHE_LINE), 0x20A: Meaning(LOCAL, WRITE, _CACHE_LINE)},
)  # fmt: skip

# The event and umask of each DRAM channel. Zen 4 counts this socket's and the other's requests apart.
ZEN2_CHANNELS = {(0x07 + 0x40 * n, 0x38): Meaning(LOCAL, BOTH, _CACHE_LINE, n) for n in range(8)}
ZEN4_CHANNELS = {
    (0x1F + 0x40 * n, umask): Meaning(LOCAL, WRITE if umask & 1 else READ, _CACHE_LINE, 2 * n + (umask >> 11))
    for n in range(12)
    for umask in (0x7FE, 0x7FF, 0xBFE, 0xBFF)
}
_EVENT, _UMASK = _fields(event="config:0-7,32-37", umask="config:8-15,24-27")
FABRIC = Family(
    "df", "amd_df", "the data fabric, with every DRAM channel", 4, (_EVENT, _UMASK), {},
    {_EVENT.place(e) | _UMASK.place(u): meaning for (e, u), meaning in (ZEN2_CHANNELS | ZEN4_CHANNELS).items()},
)  # fmt: skip
CONTROLLERS = (IMC, UMC, FABRIC)


def unit_of(name: str) -> Unit | None:
    """Tell a PMU by its whole name: Tegra410's PCIe PMU starts like Grace's, and has other codes."""
    for family in (*GRACE, *TEGRA410, *CONTROLLERS):
        if match := re.fullmatch(family.pattern, name):
            numbers = {key: int(text) for key, text in match.groupdict().items() if text}
            return Unit(family, numbers.get("socket"), numbers.get("instance"))
    return None
