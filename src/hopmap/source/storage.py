"""Writes a file whole, or not at all."""

import contextlib
import errno
import os
import stat

from hopmap.errors import InputError, UnavailableError

_WRONG_NAME = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP)


def write_atomically(path: str | os.PathLike[str], data: bytes, executable: bool = False) -> None:
    """Replace a file in one step, so that a full disk or a kill leaves the old one as it was."""
    try:
        _write(os.fspath(path), data, executable)
    except OSError as error:
        kind = InputError if error.errno in _WRONG_NAME else UnavailableError
        raise kind(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def _write(path: str, data: bytes, executable: bool) -> None:
    mode = os.stat(path).st_mode if os.path.exists(path) else None
    descriptor = path.startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"))
    if descriptor or not os.path.basename(path) or (mode is not None and not stat.S_ISREG(mode)):
        with open(path, "ab") as stream:  # a pipe, device or job log, which must not be replaced; or an error
            stream.write(data)
        return
    folder, name = os.path.split(os.path.realpath(path))
    scratch = os.path.join(folder, f".{name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        with open(
            os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666), "wb"
        ) as file:
            if mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode) | stat.S_IXUSR * executable)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # a network file system may report a full disk only now
        os.replace(scratch, os.path.join(folder, name))
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(scratch)
        raise
