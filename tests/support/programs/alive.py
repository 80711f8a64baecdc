"""Asks in several ways whether a process is alive, and prints each answer. Usage: alive.py PID"""

import ctypes
import errno
import os
import platform
import signal
import sys
from collections.abc import Callable

LIBC = ctypes.CDLL(None, use_errno=True)
TGKILL = {"x86_64": 234, "aarch64": 131}[platform.machine()]


def checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


def as_go_does(pid: int) -> None:
    """Go's `os.FindProcess` and `Signal` use a pidfd, or else the id unless the process is known to be gone."""
    try:
        signal.pidfd_send_signal(os.pidfd_open(pid), 0)
    except OSError as error:
        # Without namespaces, `EPERM` from the signal would be final.
        if error.errno == errno.ESRCH or (error.errno == errno.EPERM and can_open(pid)):
            raise
        os.kill(pid, 0)


def can_open(pid: int) -> bool:
    try:
        os.close(os.pidfd_open(pid))
    except OSError:
        return False
    return True


WAYS: dict[str, Callable[[int], object]] = {
    "kill": lambda pid: os.kill(pid, 0),
    "killpg": lambda pid: os.killpg(pid, 0),
    "tgkill": lambda pid: checked(LIBC.syscall(TGKILL, pid, pid, 0)),
    "sigqueue": lambda pid: checked(LIBC.sigqueue(pid, 0, None)),
    "pidfd": as_go_does,
    "getpgid": os.getpgid,
    "getsid": os.getsid,
    "getpriority": lambda pid: os.getpriority(os.PRIO_PROCESS, pid),
}

for name, way in WAYS.items():
    try:
        print(name, way(int(sys.argv[1])))
    except OSError as error:
        print(name, errno.errorcode[error.errno or 0])
