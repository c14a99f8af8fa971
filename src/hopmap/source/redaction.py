"""Makes a snapshot safe for a public ticket.

Most identifiers are never captured: no serial number, MAC address, GUID or user name is on the list of
files. This replaces those that a map needs, or that hide inside the files that it needs.
"""

import hashlib
import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from hopmap.source import smbios
from hopmap.source.snapshot import Failure, Snapshot

_DIGITS = "0123456789abcdef"
_NOBODY = 65534
# A GPU's UUID or the start of one; any other UUID; and an interface that is named after its address.
_TOKEN = re.compile(
    r"(?<=GPU-)[0-9a-f][0-9a-f-]*|(?<=MIG-)[0-9a-f][0-9a-f-]*|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?<=[a-z]{2}x)[0-9a-f]{12,16}\b",
    re.IGNORECASE,
)
_USUAL_MOUNT = re.compile(r"(/sys/fs/cgroup|/cgroup|/dev)(/(unified|cpuset|memory))?")
_LONG_HEX = re.compile(r"[0-9a-f][0-9a-f-]{6,}[0-9a-f]", re.IGNORECASE)
_BOOT_KEYS = re.compile(
    r"((intel_|amd_)?iommu(\.\w+)?|pci|pcie_\w+|numa|numa_balancing|isolcpus|nohz_full|init_on_alloc|nosmt"
    r"|(default_)?hugepages(z)?|transparent_hugepage|(amdgpu|amdttm|ttm)\.\w+)(=|$)"
)
_CPU_KEYS = re.compile(r"(?im)^(?!(processor|vendor_id|cpu|model|flags|stepping|features|revision)\b).*\n?")


class _Pseudonyms:
    """One random key per snapshot: a plain hash of a host name or serial number could be guessed."""

    def __init__(self) -> None:
        self._key = os.urandom(32)
        self._shuffle = lru_cache(maxsize=None)(self._new_shuffle)

    def _digest(self, text: str) -> bytes:
        return hashlib.blake2s(text.encode(), key=self._key).digest()

    def _new_shuffle(self, prefix: str) -> str:
        return "".join(sorted(_DIGITS, key=lambda digit: self._digest(prefix + digit)))

    def hex(self, text: str) -> str:
        """Replace each digit depending on those before it, so that a UUID's prefix still selects its GPU."""
        if not text.strip("0-"):
            return text  # zero means "none"
        seen, result = "", ""
        for char in text.lower()[:64]:
            result += self._shuffle(seen)[int(char, 16)] if char in _DIGITS else char
            seen += char
        return result

    def decimal(self, text: str) -> str:
        """KFD spells in decimal the ids that amdgpu and ROCr spell in hexadecimal."""
        return str(int(self.hex(f"{int(text[:40]):016x}"), 16))

    def name(self, kind: str, text: str) -> str:
        return f"{kind}-{self._digest(text).hex()[:8]}"

    def tokens(self, text: str) -> str:
        return _TOKEN.sub(lambda match: self.hex(match[0]), text)

    def mount(self, point: str) -> str:
        return point if _USUAL_MOUNT.fullmatch(point) else self.group(point)

    def group(self, path: str) -> str:
        """Rename a cgroup, whose name can hold a user, a job and a scheduler's host."""
        return "/".join(part and self.name("group", part) for part in path.split("/"))


def trim(snapshot: Snapshot) -> Snapshot:
    """Cut some files down to the parts that are used. Even a snapshot that keeps identifiers gets this."""

    def cut(path: str, text: str) -> str:
        if path in ("/proc/mounts", "/proc/self/mounts"):
            rows = [row for row in map(str.split, text.splitlines()) if len(row) >= 4]
            kept = [row for row in rows if row[2] in ("cgroup", "cgroup2", "cpuset")]
            options = [
                ",".join(option for option in row[3].split(",") if "=" not in option) or "rw" for row in kept
            ]
            lines = "".join(
                f"none {row[1]} {row[2]} {own} 0 0\n" for row, own in zip(kept, options, strict=True)
            )
            if lines or not text:
                return lines
            return "\n" if rows or not text.strip() else "garbled\n"
        if path.startswith(smbios.FOLDER):
            return smbios.without_identifiers(text.encode("latin-1", errors="replace")).decode("latin-1")
        if path == "/proc/cmdline":
            return " ".join(word for word in text.split() if _BOOT_KEYS.match(word)) + "\n"
        if path.startswith("/proc/cpuinfo") and text:
            return _CPU_KEYS.sub("", text) or "garbled\n"
        return text

    files = {
        path: cut(path, text) if isinstance(text, str) else text for path, text in snapshot.files.items()
    }
    return replace(snapshot, files=files)


def redact(snapshot: Snapshot) -> Snapshot:
    """Replace host names, ids, UUIDs and cgroup names. Equal values stay equal, so join keys still join."""
    names = _Pseudonyms()
    mounts = " ".join(str(snapshot.files.get(path)) for path in ("/proc/mounts", "/proc/self/mounts"))
    points = sorted(re.findall(r"none (\S+) ", mounts), key=len, reverse=True)

    def rename(path: str) -> str:
        folder, _, file = path.rpartition("/")
        point = next((point for point in points if f"{folder}/".startswith(f"{point}/")), None)
        return (
            f"{names.mount(point)}{names.group(folder.removeprefix(point))}/{file}"
            if point
            else names.tokens(path)
        )

    def scrub(value: Any) -> Any:
        if isinstance(value, Failure):
            return replace(value, where=rename(value.where))
        if isinstance(value, dict):
            return {key: scrub(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return tuple(map(scrub, value))
        return names.tokens(value) if isinstance(value, str) else value

    files = {
        rename(path): _scrubber(names, path)(text) if isinstance(text, str) else scrub(text)
        for path, text in snapshot.files.items()
    }
    answers = scrub(snapshot.answers)
    if isinstance(variables := snapshot.answers.get("process:environment()"), dict):
        # A mistyped id is still an id, and a mistyped variable is why people file tickets.
        answers["process:environment()"] = {
            name: re.sub(
                f"{_TOKEN.pattern}|{_LONG_HEX.pattern}",
                lambda match: names.hex(match[0]),
                str(value),
                flags=re.I,
            )
            for name, value in variables.items()
        }
    if answers.get("process:uid()"):
        answers["process:uid()"] = _NOBODY  # all that matters is that it is not root
    return replace(
        snapshot,
        redacted=True,
        files=files,
        folders={rename(path): scrub(names_) for path, names_ in snapshot.folders.items()},
        links={rename(path): scrub(text) for path, text in snapshot.links.items()},
        answers=answers,
    )


def _scrubber(names: _Pseudonyms, path: str) -> Callable[[str], str]:
    """Return what replaces the identifiers in one file."""

    def each(pattern: str, rename: Callable[[str], str]) -> Callable[[str], str]:
        return lambda text: re.sub(
            pattern, lambda match: match[1] + rename(match[2]), text, flags=re.MULTILINE
        )

    file = path.rpartition("/")[2]
    if path == "/proc/sys/kernel/hostname":
        return each(r"()(\S.*)", lambda host: names.name("node", host))
    if path == "/proc/hwloc-nofile-info":
        host = each(r"^(HostName: *)(.+)", lambda host: names.name("node", host))
        return lambda text: host(re.sub(r"(?m)^(?!(HostName|Architecture|OSRelease):).*\n?", "", text))
    if path in ("/proc/self/cgroup", "/proc/self/cpuset"):
        groups = each(r"^((?:[^:/\n]*:){2}|)(.+)", names.group)
        return lambda text: groups(re.sub(r"name=[^:,]*", "name=other", text))
    if path in ("/proc/mounts", "/proc/self/mounts"):
        return each(r"^(none )(\S+)", names.mount)
    if file == "properties":
        return each(r"\b((?:unique|hive)_id\s+)(\d+)", names.decimal)
    if file in ("xgmi_hive_id", "xgmi_device_id"):
        return each(r"()(\d+)", names.decimal)
    if file == "unique_id":
        return each(r"(0x|)([0-9a-fA-F]+)", lambda digits: names.hex(digits.zfill(16)))
    return str if file == "gpu_metrics" or path.startswith(smbios.FOLDER) else names.tokens
