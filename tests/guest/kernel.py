"""Debian's kernel package, unpacked and never installed. To fetch it: python3 tests/guest/kernel.py"""

import re
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".tools" / "guest-kernel"


def image():
    return next(CACHE.glob("boot/vmlinuz-*"), None)


def fetch():
    # The package's name changes with each security update.
    depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
    package = re.search(r"linux-image-\d\S+", depends)[0]
    CACHE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE.parent) as folder:
        subprocess.run(["apt-get", "-qq", "download", package], cwd=folder, check=True)
        (archive,) = Path(folder).glob("*.deb")
        subprocess.run(["dpkg-deb", "--extract", archive, f"{folder}/root"], check=True)
        Path(folder, "root").rename(CACHE)  # so that a broken download leaves no cache


if __name__ == "__main__" and not image():
    fetch()
