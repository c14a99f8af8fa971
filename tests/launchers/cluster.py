"""A private network that has only loopback, and a three-node Slurm inside it."""

import contextlib
import os
import signal
import stat
import subprocess
import time

SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
CredType=cred/munge
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool.%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,sched_min_interval=0
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=n[1-3] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[26821-26823] {hardware} Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""

# The daemons cannot resolve "localhost" while 127.0.0.1 is the only address. `read` returns when the tests
# close the pipe or die, and the kernel then ends every process of the PID namespace.
FIRST_PROCESS = """
ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost && echo ready && read -r line
"""


class Network:
    """Network, host-name, PID and mount namespaces. Nothing started in them outlives them."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_oob_tcp_if_include": "lo",
        }
        self.daemons = []
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child", "sh", "-c", FIRST_PROCESS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.ready = self.holder.stdout.readline() == b"ready\n"
        spaces = f"/proc/{self.holder.pid}/ns"
        self.enter = [
            *("nsenter", f"--net={spaces}/net", f"--uts={spaces}/uts", f"--mount={spaces}/mnt"),
            *(f"--pid={spaces}/pid_for_children", f"--wdns={folder}", "--"),
        ]

    def run(self, *command, env=None):
        with subprocess.Popen(
            [*self.enter, *map(str, command)],
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=90)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def start(self, *command):
        with open(self.folder / "daemons.log", "a") as log:
            self.daemons.append(
                subprocess.Popen(
                    [*self.enter, *command], env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
            )

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            alive = all(daemon.poll() is None for daemon in self.daemons)
            assert alive and time.monotonic() < deadline, (self.folder / "daemons.log").read_text()
            time.sleep(0.1)

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self.holder.communicate(timeout=30)
        for daemon in self.daemons:
            daemon.wait(timeout=30)


def start_slurm(network):
    """Start three nodes that each claim this machine's CPUs and two GPUs, which are harmless character devices."""
    folder = network.folder
    (folder / "state").mkdir()
    for index, minor in enumerate((3, 5)):
        os.mknod(folder / f"gpu{index}", stat.S_IFCHR | 0o666, os.makedev(1, minor))
    found = network.run("slurmd", "-C").stdout.splitlines()[0].split()
    hardware = " ".join(
        word for word in found if word.startswith(("CPUs", "Boards", "Sockets", "Cores", "Threads"))
    )
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, hardware=hardware))
    (folder / "gres.conf").write_text(f"NodeName=n[1-3] Name=gpu File={folder}/gpu[0-1]\n")
    network.env["SLURM_CONF"] = str(folder / "slurm.conf")
    network.run("mungekey", "--create", f"--keyfile={folder}/munge.key").check_returncode()
    network.start(
        *("munged", "--foreground", f"--key-file={folder}/munge.key", f"--socket={folder}/munge.sock"),
        *(f"--pid-file={folder}/munge.pid", f"--seed-file={folder}/munge.seed"),
    )
    network.wait_until((folder / "munge.sock").exists)
    network.start("slurmctld", "-D", "-c")
    for name in ("n1", "n2", "n3"):
        network.start("slurmd", "-D", "-N", name)
    network.wait_until(lambda: network.run("sinfo", "-h", "-t", "idle", "-o", "%D").stdout.strip() == "3")
