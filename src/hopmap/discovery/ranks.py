"""Which processes are ranks, and of which job.

Every descendant of a rank inherits its variables. So a rank begins at the process whose variables differ from its
parent's, which also tells the innermost of nested launchers, and its program is one process from there down.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from hopmap.discovery.processes import Stat, parse_stat, read_environment, read_words
from hopmap.discovery.reader import Reader, natural
from hopmap.errors import InputError
from hopmap.model.unknown import Maybe, Unknown, Why, known

# Each launcher's variables: the local rank, the local size, the global rank, and those that name the job.
_LAUNCHERS: dict[str, tuple[str, str, str, tuple[str, ...]]] = {}
_SHELLS = frozenset(("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "ash"))
_WRAPPERS = frozenset(
    [
        "time",
        "timeout",
        "env",
        "nohup",
        "setsid",
        "stdbuf",
        "sudo",
        "strace",
        "ltrace",
        "perf",
        "gdb",
        "nsys",
        "ncu",
        "rocprof",
        "rocprofv3",
        "apptainer",
        "singularity",
        "starter",
        "starter-suid",
        "bwrap",
        "tini",
        "hopmap",
        "hopmap-exec",
        "watch",
        "tee",
        "cat",
        "less",
        "more",
        "grep",
        "sed",
        "awk",
        "head",
        "tail",
        "jq",
    ]
)
_DAEMONS = frozenset(
    [
        "mpirun",
        "mpiexec",
        "orterun",
        "orted",
        "prterun",
        "prted",
        "prte",
        "hydra_pmi_proxy",
        "srun",
        "slurmstepd",
        "flux",
        "flux-shell",
        "flux-broker",
        "flux-imp",
        "flux-job",
        "torchrun",
        "pt_elastic",
        "palsd",
        "aprun",
        "jsrun",
        "jsmd",
        "mpirun_rsh",
        "mpispawn",
    ]
)


class Member(Struct, frozen=True):
    """The process that stands for one rank."""

    pid: int
    stat: Stat
    rank: int | None


class Launch(Struct, frozen=True):
    """One job's processes. `size` is how many ranks it has on this node, as far as is known."""

    launcher: str | None
    members: tuple[Member, ...]
    size: int


class _Seen(Struct, frozen=True):
    stat: Stat
    command: tuple[str, ...]
    marks: Maybe[dict[str, tuple[str, ...]]]  # by launcher, the values of its variables


def _marks(environment: dict[str, str]) -> dict[str, tuple[str, ...]]:
    marks = {
        launcher: tuple(environment.get(name, "") for name in (local, size, world, *job))
        for launcher, (local, size, world, job) in _LAUNCHERS.items()
        if _number(environment.get(local, "")) is not None
    }
    # A batch script has SLURM_LOCALID too, but is in no step.
    if "SLURM_JOB_ID" in environment and not any(name.startswith("SLURM_STEP") for name in environment):
        marks.pop("slurm", None)
    return marks


def _number(text: str) -> int | None:
    try:
        return natural(text)
    except ValueError:
        return None


class ProcessTable:
    """All the visible processes. `unreadable` gives the reason for each whose variables are hidden."""

    def __init__(self, reader: Reader) -> None:
        self._seen: dict[int, _Seen] = {}
        self._stats: dict[int, Maybe[Stat]] = {}
        self.unreadable: list[Unknown] = []
        for pid in sorted(int(name) for name in reader.names("processes", "/proc") if name.isdecimal()):
            self._stats[pid] = stat = reader.peek(f"/proc/{pid}/stat", parse_stat)
            if isinstance(stat, Unknown):
                self.unreadable += [stat] * (stat.why == Why.DENIED)
            elif not stat.kernel and stat.state not in "ZX":
                environment = read_environment(reader, pid)
                if isinstance(environment, Unknown) and environment.why == Why.DENIED:
                    self.unreadable.append(environment)
                marks = environment if isinstance(environment, Unknown) else _marks(environment)
                self._seen[pid] = _Seen(stat, known(read_words(reader, f"/proc/{pid}/cmdline")) or (), marks)
        own = _number(known(reader.source.readlink("/proc/self")) or "")
        self._own = set(self._lineage(own or 0))

    def _lineage(self, pid: int) -> Iterator[int]:
        """Yield a process and its ancestors. Ids reused during the scan could make a loop."""
        for _ in self._seen:
            if pid not in self._seen:
                return
            yield pid
            pid = self._seen[pid].stat.parent

    def _is(self, pid: int, programs: frozenset[str]) -> bool:
        seen = self._seen[pid]
        names = (seen.stat.name, *(word.rpartition("/")[2].lstrip("-") for word in seen.command[:1]))
        if programs is _DAEMONS and {"torch.distributed.run", "torch.distributed.launch"} & {
            *seen.command[:4]
        }:
            return True
        return any(name.partition(".")[0] in programs for name in names)

    def _origin(self, pid: int) -> tuple[int, str] | None:
        """Return where a process's rank begins, and the launcher that began it."""
        marks = known(self._seen[pid].marks)
        for step in self._lineage(pid) if marks else ():
            parent = self._seen.get(self._seen[step].stat.parent)
            above = (known(parent.marks) if parent else None) or {}
            for launcher, values in (marks or {}).items():
                if above.get(launcher) != values:
                    return step, launcher
        return None

    def _program(self, family: Sequence[int]) -> int | None:
        """Choose a rank's program: what has worked most, other than wrappers and the program's own workers."""
        able = [pid for pid in family if not self._is(pid, _DAEMONS) and not self._is(pid, _WRAPPERS)]
        programs = [pid for pid in able if not self._is(pid, _SHELLS)]

        def worker(pid: int) -> bool:
            command = self._seen[pid].command
            above = [self._seen[up].command for up in self._lineage(pid) if up != pid and up in programs]
            return command in above or (bool(above) and "from multiprocessing" in " ".join(command))

        if not programs and len(able) == len(family):  # the rank is a script, unless it is someone's prompt
            programs = [pid for pid in able if any(word[:1] != "-" for word in self._seen[pid].command[1:])]
        chosen = [pid for pid in programs if pid not in self._own and not worker(pid)]
        return max(chosen, key=lambda p: (self._seen[p].stat.ticks, -len([*self._lineage(p)])), default=None)

    def _job_of(self, root: int, launcher: str) -> tuple[object, ...]:
        """Return what the ranks of one job have in common: its name, or else the process that started them."""
        _, _, _, *names = (known(self._seen[root].marks) or {})[launcher]
        if any(names):
            return launcher, *names
        above = [pid for pid in self._lineage(root) if pid != root]
        return launcher, next((p for p in above if not self._is(p, _SHELLS | _WRAPPERS)), None)

    def _launch(
        self, launcher: str | None, ranks: Sequence[tuple[int, tuple[str, ...]]], size: int
    ) -> Launch:
        members = [Member(pid, self._stat(pid), _number(marks[0])) for pid, marks in ranks]
        size = max(size, len(ranks), *(_number(marks[1]) or 0 for _, marks in ranks))
        return Launch(launcher, tuple(sorted(members, key=lambda m: (m.rank or 0, m.pid))), size)

    def _stat(self, pid: int) -> Stat:
        return known(self._stats[pid]) or Stat("?", "?", 0, False, 0, -1)

    def launches(self) -> list[Launch]:
        """Return every job that has a visible rank."""
        families: dict[tuple[int, str], list[int]] = {}
        for pid in self._seen:
            if origin := self._origin(pid):
                families.setdefault(origin, []).append(pid)
        launchers = {up for root, _ in families for up in self._lineage(root) if up != root}
        jobs: dict[tuple[object, ...], list[tuple[int, tuple[str, ...]]]] = {}
        repeats = Counter[tuple[object, ...]]()
        for (root, launcher), family in sorted(families.items(), key=lambda f: self._stat(f[0][0]).started):
            program = None if root in launchers else self._program(family)
            if program is None:
                continue
            job, marks = self._job_of(root, launcher), (known(self._seen[root].marks) or {})[launcher]
            repeats[job, marks] += 1
            # A rank seen twice is a helper that it left behind, or else belongs to a second job without a name.
            if repeats[job, marks] == 1 or not any(marks[3:]):
                jobs.setdefault((*job, repeats[job, marks]), []).append((program, marks))
        return [self._launch(str(job[0]), ranks, 0) for job, ranks in jobs.items()]

    def named(self, pids: Sequence[int]) -> list[Launch]:
        """Return the jobs of some processes. A launcher or a wrapper stands for the ranks below it."""
        found = self.launches()
        programs = {member.pid for launch in found for member in launch.members}
        wanted: set[int] = set()
        for pid in pids:
            if pid not in self._stats:
                raise InputError(
                    f"there is no visible process {pid}: give PIDs from ps on this node, or none to find the job"
                )
            wanted |= {program for program in programs if pid in self._lineage(program)} or {pid}
        launches = [
            Launch(launch.launcher, members, launch.size)
            for launch in found
            if (members := tuple(member for member in launch.members if member.pid in wanted))
        ]
        others = [(pid, ("", "")) for pid in sorted(wanted - programs)]
        return launches + ([self._launch(None, others, 0)] if others else [])
