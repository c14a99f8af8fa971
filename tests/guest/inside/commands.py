"""Runs a command and records its outcome as NAME.run in the current folder."""

import contextlib
import importlib
import json
import os
import pkgutil
import sys
import tempfile
import traceback
from pathlib import Path

import hopmap as package
from hopmap import cli

NOBODY = 65534


def preload():
    """Import once and fork for each command: under emulation, starting hopmap takes seconds."""
    for module in pkgutil.walk_packages(package.__path__, "hopmap."):
        if not module.name.endswith(".__main__"):
            with contextlib.suppress(ImportError):  # an optional extra
                importlib.import_module(module.name)


def become_user():
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def call(name, function, *steps):
    """Call a function in a child process, after `steps` such as `become_user`."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        if not (pid := os.fork()):
            status = 0
            try:
                os.dup2(stdout.fileno(), 1)
                os.dup2(stderr.fileno(), 2)
                for step in (*steps, function):
                    step()
            except SystemExit as stop:
                status = stop.code or 0
            except BaseException:
                traceback.print_exc()
                status = 70
            finally:
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        stdout.seek(0)
        stderr.seek(0)
        record = {"status": status, "stdout": stdout.read(), "stderr": stderr.read()}
    Path(f"{name}.run").write_text(json.dumps(record))


def program(name, line, *steps):
    words = line.split()
    call(name, lambda: os.execvp(words[0], words), *steps)


def hopmap(name, line, *steps):
    def main():
        sys.argv = ["hopmap", *line.split()]
        cli.main()

    call(name, main, *steps)
