"""Runs an engine, and yields each node's result or the reason for none, as soon as it is known."""

import contextlib
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Generator, Iterator, Sequence

from hopmap.cluster import wire
from hopmap.cluster.engines import Engine
from hopmap.errors import UnavailableError
from hopmap.model.unknown import Maybe, Unknown, Why

_LABELLED = re.compile(r"\s*([^\s:]+): ?(.*)", re.DOTALL)
_MAX_LINE = 1 << 16
_GRACE_S = 5


def _lines(command: Sequence[str], timeout_s: float | None) -> Generator[str | None, None, None]:
    """Yield a command's lines of both streams, and None if its time runs out."""
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1"}, start_new_session=True,
        )  # fmt: skip
    except OSError as error:
        raise UnavailableError(f"cannot run {command[0]}: {error.strerror}") from None
    end = None if timeout_s is None else time.monotonic() + timeout_s
    with process, selectors.DefaultSelector() as selector:
        for pipe in filter(None, (process.stdout, process.stderr)):
            selector.register(pipe, selectors.EVENT_READ, bytearray())
        try:
            while selector.get_map():
                if end is not None and time.monotonic() > end:
                    yield None
                    return
                for key, _ in selector.select(None if end is None else end - time.monotonic()):
                    chunk = os.read(key.fd, _MAX_LINE)
                    *whole, rest = (key.data + (chunk or b"\n")).split(b"\n")
                    key.data[:] = rest[:_MAX_LINE]
                    if not chunk:
                        selector.unregister(key.fileobj)
                    paused = time.monotonic()
                    yield from (line.decode(errors="replace").rstrip() for line in whole if line.strip())
                    end = end and end + time.monotonic() - paused  # our own work is not the nodes' time
        finally:
            _stop(process, at_once=bool(selector.get_map()))


def _stop(process: "subprocess.Popen[bytes]", at_once: bool) -> None:
    """srun cancels its step at SIGTERM, and flux run passes the signal on to its job."""
    for number in (signal.SIGTERM, signal.SIGKILL) if at_once else (0, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
            return


class _Task:
    def __init__(self, name: str | None) -> None:
        self.name, self.assembly, self.said = name, wire.Assembly(), ""
        self.status: str | None = None

    def take(self, text: str, pending: set[str]) -> None:
        word, _, rest = text.partition(" ")
        if word == wire.START:
            self.name = self.name or next((n for n in (rest, rest.partition(".")[0]) if n in pending), None)
        elif word == wire.END:
            self.status = rest
        elif not self.assembly.take(text) and text.strip() and "hopmap-part" not in text:
            self.said = text.strip()[:200]

    def failure(self) -> str:
        if self.assembly.begun or self.status == "0":
            return "it sent a broken result"
        killed = self.status and self.status.isdecimal() and 128 < int(self.status) < 160
        how = signal.strsignal(int(self.status or 0) - 128) if killed else f"exit status {self.status}"
        return f"hopmap failed there ({how})" + f": {self.said}" * bool(self.said)


def _round(
    engine: Engine, pending: set[str], line: str, timeout_s: float
) -> Generator[tuple[str, Maybe[bytes]], None, bool]:
    """Take the nodes that are settled out of `pending`. Return whether the rest deserve another try."""
    nodes = [name for name in engine.nodes if name in pending]
    tasks = {} if engine.own_name else {name: _Task(name) for name in nodes}
    notes: dict[str, str] = {}
    last, late, retry = "", False, False

    def settle(name: str, why: Why, detail: str) -> tuple[str, Unknown]:
        pending.discard(name)
        return name, Unknown(why, engine.program, detail)

    with contextlib.closing(
        _lines(engine.command(nodes, line, timeout_s), None if engine.times_out else timeout_s)
    ) as lines:
        for text in lines:
            late, match = text is None, _LABELLED.fullmatch(text or "")
            if match and (match[1] in tasks or (engine.own_name and match[1].isdecimal())):
                task = tasks.setdefault(match[1], _Task(None))
                task.take(match[2], pending)
                if (
                    task.name in pending
                    and task.name
                    and task.assembly.whole
                    and (data := task.assembly.data())
                ):
                    pending.discard(task.name)
                    task.assembly = wire.Assembly()
                    yield task.name, data
            elif text and (name := engine.unreachable(text)) in pending and name:
                retry = True  # one node that cannot be reached makes srun give up the step on all
                yield settle(name, Why.FAILED, f"it cannot be reached: {text.rpartition(': ')[2]}")
            elif text:
                last = text[:200]
                notes.update((word, text.rpartition(": ")[2]) for word in text.split(": ") if word in pending)
    if retry:
        return True
    if not tasks and not late:
        raise UnavailableError(f"{engine.program} started nothing: {last or 'it gave no reason'}")
    by_name = {task.name: task for task in tasks.values()}
    for name in (name for name in nodes if name in pending):
        own, note = by_name.get(name, _Task(name)), notes.get(name, "")
        if own.status is not None and own.status != str(128 + signal.SIGALRM):
            yield settle(name, Why.MALFORMED if own.assembly.begun else Why.FAILED, own.failure())
        elif (late and not note) or own.status or "timeout" in note:
            yield settle(name, Why.TIMED_OUT, f"it gave no result in {timeout_s:g} s")
        else:
            yield settle(
                name,
                Why.FAILED,
                f"it ended without a result: {note or own.said or last or 'no reason was given'}",
            )
    return False


def collect(
    engine: Engine, nodes: Sequence[str], line: str, timeout_s: float
) -> Iterator[tuple[str, Maybe[bytes]]]:
    for name in (name for name in nodes if name in engine.down):
        yield name, Unknown(Why.FAILED, engine.program, "the scheduler has it down or drained")
    pending = set(nodes) - engine.down
    while pending and (yield from _round(engine, pending, line, timeout_s)):
        pass
