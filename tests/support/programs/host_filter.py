"""Executes a program under a seccomp filter that imitates a host: `docker`, `no-auxv` or `listener`."""

import ctypes
import errno
import os
import platform
import struct
import sys

NUMBERS = {
    "x86_64": {"clone": 56, "unshare": 272, "setns": 308, "mount": 165, "seccomp": 317, "acct": 163, "prctl": 157},
    "aarch64": {"clone": 220, "unshare": 97, "setns": 268, "mount": 40, "seccomp": 277, "acct": 89, "prctl": 167},
}[platform.machine()]
CLONE3, PIDFD_GETFD, NEW_MOUNT_CALLS = 435, 438, [428, 429, 430, 442]
LOAD, EQUAL, ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL, NOTIFY, KILL = 0x7FFF0000, 0x50000, 0x7FC00000, 0x80000000
NAMESPACE_FLAGS, NEW_LISTENER, NO_NEW_PRIVS, GET_AUXV = 0x7E020000, 8, 38, 0x41555856


def answer(number: int, verdict: int) -> list[tuple[int, int, int, int]]:
    return [(EQUAL, 0, 1, number), (RETURN, 0, 0, verdict)]


kind, *command = sys.argv[1:]
code = [(LOAD, 0, 0, 0)]
if kind == "docker":
    for refused in [NUMBERS["unshare"], NUMBERS["setns"], NUMBERS["mount"], PIDFD_GETFD, *NEW_MOUNT_CALLS]:
        code += answer(refused, FAIL | errno.EPERM)
    code += answer(CLONE3, FAIL | errno.ENOSYS)
    code += [(EQUAL, 0, 3, NUMBERS["clone"]), (LOAD, 0, 0, 16), (ANY_BIT, 0, 1, NAMESPACE_FLAGS)]
    code += [(RETURN, 0, 0, FAIL | errno.EPERM)]
elif kind == "no-auxv":
    code += [(EQUAL, 0, 3, NUMBERS["prctl"]), (LOAD, 0, 0, 16), *answer(GET_AUXV, KILL)]
else:
    code += answer(NUMBERS["acct"], NOTIFY)
code += [(RETURN, 0, 0, ALLOW)]

libc = ctypes.CDLL(None, use_errno=True)
instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
program = struct.pack("HP", len(code), ctypes.addressof(instructions))
assert libc.prctl(NO_NEW_PRIVS, 1, 0, 0, 0) == 0
result = libc.syscall(NUMBERS["seccomp"], 1, NEW_LISTENER if kind == "listener" else 0, program)
assert result >= 0, os.strerror(ctypes.get_errno())
if kind == "listener":
    os.set_inheritable(result, True)
os.execv(command[0], command)
