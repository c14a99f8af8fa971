"""Lets q end a full-screen view."""

import contextlib
import os
import signal
import termios
import threading
import tty
from collections.abc import Iterator


def _listen(main: int) -> None:
    with contextlib.suppress(OSError):
        while key := os.read(0, 1):
            if key in b"qQ":
                signal.pthread_kill(main, signal.SIGTERM)
                return


@contextlib.contextmanager
def q_stops() -> Iterator[None]:
    """Use inside `output.until_stopped`. A job in the background leaves the terminal alone."""
    try:
        before = termios.tcgetattr(0) if os.tcgetpgrp(0) == os.getpgrp() else None
    except (OSError, termios.error):
        before = None
    if before is not None:
        tty.setcbreak(0)
        threading.Thread(target=_listen, args=(threading.get_ident(),), daemon=True).start()
    try:
        yield
    finally:
        if before is not None:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, before)
