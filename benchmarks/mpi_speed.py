"""hopmap bench mpi against a plain C ping-pong on the same MPI. Needs root, for a private network."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from peers import HOPMAP, need, verdict

from tests.launchers.cluster import Network
from tests.mpi_libraries import LAUNCHERS

TARGET, ROUNDS, SIZE = 0.95, 9, 16 << 20


def compare(network, mpi):
    program, source = network.folder / mpi, Path(__file__).with_name("mpi_ping_pong.c")
    subprocess.run([need(f"mpicc.{mpi}", f"lib{mpi}-dev"), "-O2", source, "-o", program], check=True)

    def output(*command):
        done = network.run(*LAUNCHERS[mpi], "-bind-to", "hwthread", "-n", 2, *command)
        return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.stderr)

    def one_round():
        ours = output(HOPMAP, "bench", "mpi", "--buffer", "host", "--size", SIZE, "--passes", 15, "--json")
        return *(result["seconds"] for result in ours["results"]), output(program, SIZE, 4)

    rounds = [one_round() for _ in range(ROUNDS)]
    ratio = statistics.median(theirs / ours for _, ours, theirs in rounds)
    latency, ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{mpi}: {SIZE / ours / 1e9:.2f} GB/s against {SIZE / theirs / 1e9:.2f} GB/s, ratio {ratio:.2f} "
        f"({verdict(ratio >= TARGET)} {TARGET}); latency {latency * 1e6:.2f} us against {output(program, 8, 5000) * 1e6:.2f} us"
    )
    return ratio >= TARGET


def main():
    with tempfile.TemporaryDirectory(prefix="hopmap-") as folder:
        network = Network(Path(folder))
        try:
            if not network.ready:
                sys.exit("this user may not make network namespaces: run as root")
            met = [compare(network, mpi) for mpi in LAUNCHERS]
        finally:
            network.close()
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
